/* The system calls that Python reaches through cffi. Failure is a negated errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Sets the folder of the liveness locks, before their first use. */
int at_os_use_folder(const char *path);

/* Tries out what the folder can do, and learns whether mappings keep locks there. A fault comes
 * with errno. */
typedef enum {
    AT_FOLDER_FINE,
    AT_FOLDER_NO_FILES,
    AT_FOLDER_NO_LINKS,
    AT_FOLDER_NO_LOCKS,
    AT_FOLDER_NO_MAPPINGS,
    AT_FOLDER_COPIES_ON_WRITE,
} at_folder_fault;
at_folder_fault at_os_examine_folder(void);
bool at_os_is_in_memory(const char *path);

/* Whether this process, or one that it was forked from, could change its user on loading this. */
bool at_os_was_root(void);

typedef enum { AT_UNLOCKED, AT_SHARED, AT_EXCLUSIVE } at_byte_lock;
int at_os_lock_byte(int fd, int64_t offset, at_byte_lock mode, bool wait);

/* Whether another open file description locks the byte. */
enum { AT_NO_LOCK, AT_LOCK_ON_BYTE, AT_LOCK_ON_RANGE };
int at_os_byte_is_locked(int fd, int64_t offset);

/* Opens a new file in memory. Some builds of Python, such as conda's, lack os.memfd_create. */
int at_os_open_spare(void);

int at_os_allocate(int fd, int64_t start, int64_t end);
int at_os_wake(const void *word, int count);
