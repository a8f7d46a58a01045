#include "shared_folder.h"

#include <inttypes.h>
#include <stdio.h>

#include "../../os/files.h"

uint64_t at_folder_word(void *names, int word) {
    return atomic_load_explicit((_Atomic uint64_t *)names + word, memory_order_seq_cst);
}

bool at_folder_swap(void *names, int word, uint64_t from, uint64_t to) {
    return atomic_compare_exchange_strong_explicit((_Atomic uint64_t *)names + word, &from, to,
                                                   memory_order_seq_cst, memory_order_seq_cst);
}

void at_folder_path(char *out, const char *stem, at_folder_names *names, int on_disk) {
    uint64_t tag = at_folder_word(names, AT_FOLDER_TAG + on_disk);
    snprintf(out, AT_OS_PATH_BYTES, "%s.%" PRIx64 "/%" PRIx64, stem, tag,
             at_folder_word(names, AT_FOLDER_SECRET));
}
