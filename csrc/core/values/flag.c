#include "flag.h"

#include <limits.h>
#include <string.h>

#include "../../os/os.h"

/* How long a reader waits for the reason: enough for a setter that lost its CPU, and paid once if
 * the setter was killed. */
#define REASON_PATIENCE_NS UINT64_C(200000000)

static void finish_setting(at_flag *flag) {
    atomic_store_explicit(&flag->state, AT_FLAG_SET, memory_order_seq_cst);
    at_os_wake(&flag->state, INT_MAX);
}

bool at_flag_set(void *shared, const char *reason, size_t reason_bytes) {
    at_flag *flag = shared;
    uint32_t clear = AT_FLAG_CLEAR;
    if (!atomic_compare_exchange_strong_explicit(&flag->state, &clear, AT_FLAG_WRITING,
                                                 memory_order_seq_cst, memory_order_seq_cst))
        return false;
    uint32_t kept = reason_bytes < AT_REASON_BYTES ? (uint32_t)reason_bytes : AT_REASON_BYTES;
    memcpy(flag->reason, reason, kept);
    /* pairs with the acquire in at_flag_reason */
    atomic_store_explicit(&flag->reason_bytes, kept, memory_order_release);
    finish_setting(flag);
    return true;
}

/* Copies the reason of a set flag into AT_REASON_BYTES at `out`. A longer result is corrupt. */
size_t at_flag_reason(void *shared, char *out) {
    at_flag *flag = shared;
    uint64_t deadline = at_os_now_ns() + REASON_PATIENCE_NS;
    while (atomic_load_explicit(&flag->state, memory_order_seq_cst) == AT_FLAG_WRITING) {
        if (at_os_now_ns() < deadline)
            at_os_wait(&(at_watch){.word = &flag->state, .expected = AT_FLAG_WRITING}, 1, deadline);
        else
            finish_setting(flag);
    }
    size_t bytes = atomic_load_explicit(&flag->reason_bytes, memory_order_acquire);
    if (bytes <= AT_REASON_BYTES)
        memcpy(out, flag->reason, bytes);
    return bytes;
}

void at_flag_note_signal(void *shared, uint32_t number) {
    uint32_t none = 0;
    atomic_compare_exchange_strong_explicit(&((at_flag *)shared)->signal, &none, number,
                                            memory_order_seq_cst, memory_order_seq_cst);
}

uint32_t at_flag_signal(void *shared) {
    return atomic_load_explicit(&((at_flag *)shared)->signal, memory_order_seq_cst);
}
