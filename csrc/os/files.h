/* The system calls behind the lifetime of segments and tokens. Failure is a negated errno. */
#pragma once

#include "os.h"

/* A child that is forked while a file is open shares that file's locks, and keeps them if its
 * parent dies. So forks wait while any thread is between these two calls. They do not nest. */
void at_os_hold_forks(void);
void at_os_release_forks(void);

void at_os_unlock_all(int fd);

/* Whether the path leads to the open file. */
bool at_os_is_at(int fd, const char *path);

/* A descriptor that stays open. Programs close descriptors in bulk, and the number is then reused.
 */
typedef struct {
    int fd;
    uint64_t device, inode;
} at_os_kept;
at_os_kept at_os_keep(int fd);
bool at_os_is_still_ours(at_os_kept kept);
