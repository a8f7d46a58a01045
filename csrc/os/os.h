/* The system calls of the C code, with those of os_api.h. Failure is a negated errno. */
#pragma once

#include "os_api.h"

/* A word, and the value for which it is worth sleeping. The kernel compares only 32 bits, so for a
 * `wide` word of 64 bits the caller has to check the high half. */
typedef struct {
    const void *word;
    uint32_t expected;
    bool wide;
    uint32_t expected_high;
} at_watch;

#define AT_OS_MAX_WATCHES 128 /* the kernel's limit for one futex_waitv */

uint64_t at_os_now_ns(void);

/* Sleeps while every word holds its expected value. Returns the index of a word that was woken,
 * or -EAGAIN (one differed), -ETIMEDOUT or -EINTR. With more than one watch, any other error means
 * that the system cannot wait on several words. */
int at_os_wait(const at_watch *watches, size_t count, uint64_t deadline_ns);

int at_os_map(int fd, size_t bytes, bool writable, void **address);
void at_os_unmap(void *address, size_t bytes);

/* Opens a regular file of this user's, to read and write. Any other file gives -EACCES. */
int at_os_open_own(const char *path, bool create);
int at_os_open(const char *path, int flags);
int at_os_link_count(int fd);
int at_os_remove(const char *path);
void at_os_close(int fd);

/* Keeps the descriptor's locks after it is closed, until `page` is unmapped. */
int at_os_keep_locks(int fd, void **page);

const char *at_os_folder(void);
/* Writes the path of this user's file on which processes show that they live. */
#define AT_OS_PATH_BYTES (4096 + 32)
void at_os_roster_path(char *out);
int at_os_open_folder(void);
/* A number that is the same wherever the folder is mounted, and differs between folders. */
uint64_t at_os_folder_identity(void);

int at_os_random(uint64_t *out);

/* Lets another thread have this CPU, if one wants it. */
void at_os_yield(void);

/* Tells the processor that this is a spin loop. */
static inline void at_os_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb" ::: "memory"); /* yield does nothing on most ARM cores */
#endif
}
