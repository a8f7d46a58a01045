/* The system calls that Python reaches through cffi. Failure is a negated errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Sets the folder of the liveness locks, before their first use. */
int at_os_use_folder(const char *path);

typedef enum { AT_UNLOCKED, AT_SHARED, AT_EXCLUSIVE } at_byte_lock;
int at_os_lock_byte(int fd, int64_t offset, at_byte_lock mode, bool wait);

/* Whether another open file description locks the byte. */
typedef enum { AT_NO_LOCK, AT_LOCK_ON_BYTE, AT_LOCK_ON_RANGE } at_found_lock;
int at_os_byte_is_locked(int fd, int64_t offset);

int at_os_allocate(int fd, int64_t bytes);
int at_os_remap(void *address, size_t bytes, int fd);
int at_os_wake(const void *word, int count);
