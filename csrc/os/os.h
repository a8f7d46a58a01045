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
int at_os_remap(void *address, size_t bytes, int fd);
void at_os_unmap(void *address, size_t bytes);

int at_os_random(uint64_t *out);

/* Whether the calling thread has used so much of its stack that it should not recurse further. */
bool at_os_stack_is_low(void);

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
