/* The links that lead to a segment, and coming to hold it. reclaim.c has the other half. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "../../os/files.h"
#include "api.h"

const char at_name_prefix[] = "atomics.name.", at_segment_prefix[] = "atomics.seg.";

bool at_is_name(const char *name, size_t bytes) {
    return bytes > 0 && bytes <= AT_MAX_NAME_BYTES && !memchr(name, '/', bytes) &&
           !memchr(name, '\0', bytes);
}

void at_segment_id(char *out, uint64_t nonce, uint64_t inode) {
    snprintf(out, AT_SEGMENT_ID_BYTES, "%016" PRIx64 "%" PRIx64, nonce, inode);
}

int at_hold(int fd, const char *path, const char *segment) {
    int result = at_os_lock_byte(fd, AT_HOLD_BYTE, AT_SHARED, true);
    if (result < 0)
        return result;
    if (!at_os_is_at(fd, path)) { /* It went between the caller's open and our lock. */
        at_os_lock_byte(fd, AT_HOLD_BYTE, AT_UNLOCKED, false);
        return -ENOENT;
    }
    if (at_os_exists(segment))
        return 0;
    result = at_os_link(path, segment); /* A named file has been restored from a copy. */
    return result == -EEXIST ? 0 : result;
}
