/* Removing names, and files that nobody needs: those that have no other link and no holder.
 *
 * Every holder has a shared lock on AT_HOLD_BYTE, and only holders add links. So whoever gets that
 * lock exclusively, and then counts one link, knows that the count cannot rise. Someone who opens
 * the file meanwhile waits for the lock, and then finds that it has no link left.
 *
 * This is in C because it runs when an object is freed, where Python would ignore a Ctrl-C, and so
 * that no signal handler runs while a lock is taken. Nothing here waits for a lock. */
#include <errno.h>

#include "../../os/files.h"
#include "api.h"

/* A named segment that nothing else keeps has its name and its id. */
#define LINKS_WHEN_NAMED 2

static bool try_lock(int fd, int64_t offset, at_byte_lock mode) {
    return at_os_lock_byte(fd, offset, mode, false) >= 0;
}

static bool reclaim_open(int fd, const char *path) {
    /* The loop stands in for someone who removed a link meanwhile and then found the lock taken. */
    while (at_os_link_count(fd) == 1 && try_lock(fd, AT_HOLD_BYTE, AT_EXCLUSIVE)) {
        if (at_os_link_count(fd) == 1)
            return at_os_is_at(fd, path) && at_os_remove(path) == 0;
        try_lock(fd, AT_HOLD_BYTE, AT_UNLOCKED);
    }
    return false;
}

/* A child of vfork shares the description until it execs, so closing alone may not unlock it. */
static void finish(int fd) {
    if (fd >= 0) {
        at_os_unlock_all(fd);
        at_os_close(fd);
    }
    at_os_allow_forks();
}

bool at_reclaim(const char *path) {
    at_os_block_forks();
    int fd = at_os_open_regular(path); /* Root may be the last to hold what its child has made. */
    bool removed = fd >= 0 && reclaim_open(fd, path);
    finish(fd);
    return removed;
}

static int remove_open_name(int fd, const char *path, const char *segment, bool only_if_unused) {
    /* Otherwise a rival could remove the name, and a third create it, after our check. */
    if (!try_lock(fd, AT_CHANGE_BYTE, AT_EXCLUSIVE))
        return AT_NAME_BUSY;
    if (!at_os_is_at(fd, path) || (segment && !at_os_is_at(fd, segment)))
        return AT_NAME_GONE;
    if (only_if_unused) {
        /* While we have the shared lock no sweep has the other, so only a holder can refuse us. */
        if (!try_lock(fd, AT_HOLD_BYTE, AT_SHARED))
            return AT_NAME_BUSY;
        if (!try_lock(fd, AT_HOLD_BYTE, AT_EXCLUSIVE))
            return AT_NAME_HELD;
        if (at_os_link_count(fd) > LINKS_WHEN_NAMED)
            return AT_NAME_PINNED;
    }
    int result = at_os_remove(path);
    return result < 0 ? result : AT_NAME_REMOVED;
}

int at_remove_name(const char *path, const char *segment, bool only_if_unused) {
    at_os_block_forks();
    int fd = at_os_open_own(path, false);
    int outcome = fd < 0 ? fd : remove_open_name(fd, path, segment, only_if_unused);
    finish(fd);
    return outcome == -ENOENT ? AT_NAME_GONE : outcome;
}
