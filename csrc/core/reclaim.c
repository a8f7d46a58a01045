/* Removing a file that nobody needs: one that has no other link and no holder.
 *
 * Every holder has a shared lock on AT_HOLD_BYTE, and only holders add links. So whoever gets that
 * lock exclusively, and then counts one link, knows that the count cannot rise. Someone who opens
 * the file meanwhile waits for the lock, and then finds that it has no link left.
 *
 * This is in C because it runs when an object is freed, where Python would ignore a Ctrl-C. */
#include "../os/os.h"
#include "segment_api.h"

bool at_reclaim(const char *path) {
    int fd = at_os_open_own(path, false);
    if (fd < 0)
        return false;
    bool removed = false, only_link = false;
    /* The loop stands in for someone who removed a link meanwhile and then found the lock taken. */
    while (!only_link && at_os_link_count(fd) == 1 &&
           at_os_lock_byte(fd, AT_HOLD_BYTE, AT_EXCLUSIVE, false) >= 0) {
        only_link = at_os_link_count(fd) == 1;
        removed = only_link && at_os_remove(path) == 0;
        /* Closing would not unlock it if another thread has just forked. */
        at_os_lock_byte(fd, AT_HOLD_BYTE, AT_UNLOCKED, false);
    }
    at_os_close(fd);
    return removed;
}
