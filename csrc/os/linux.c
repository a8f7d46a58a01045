/* Time, futexes, scheduling and stacks on Linux. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os.h"
#include "result.h"

#define NS_PER_SECOND UINT64_C(1000000000)
/* This leaves room for whatever the deepest level of a recursion calls. */
#define STACK_RESERVE_BYTES (256 * 1024)

/* The futex interface is spelled out, so that building needs no kernel headers. */
#define FUTEX_WAKE 1
#define FUTEX_WAIT_BITSET 9
#define FUTEX_BITSET_MATCH_ANY UINT32_MAX
#define WAITV_SYSCALL 449
#define WAITV_32_BITS 2
typedef struct {
    uint64_t expected, address;
    uint32_t flags, reserved;
} waitv_entry;

uint64_t at_os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

int at_os_wait(const at_watch *watches, size_t count, uint64_t deadline_ns) {
    struct timespec deadline = {.tv_sec = (time_t)(deadline_ns / NS_PER_SECOND),
                                .tv_nsec = (long)(deadline_ns % NS_PER_SECOND)};
    if (count == 1)
        return or_errno(syscall(SYS_futex, watches->word, FUTEX_WAIT_BITSET, watches->expected,
                                &deadline, NULL, FUTEX_BITSET_MATCH_ANY));
    waitv_entry entries[AT_OS_MAX_WATCHES];
    for (size_t i = 0; i < count; i++)
        entries[i] =
            (waitv_entry){watches[i].expected, (uintptr_t)watches[i].word, WAITV_32_BITS, 0};
    return or_errno(syscall(WAITV_SYSCALL, entries, count, 0, &deadline, CLOCK_MONOTONIC));
}

int at_os_wake(const void *word, int count) {
    /* The kernel would wake one sleeper for a count of 0. */
    return count ? or_errno(syscall(SYS_futex, word, FUTEX_WAKE, count, NULL, NULL, 0)) : 0;
}

void at_os_yield(void) { sched_yield(); }

int at_os_random(uint64_t *out) { return or_errno(syscall(SYS_getrandom, out, sizeof *out, 0)); }

/* Where the system does not say how large the stack is, it is never low. */
bool at_os_stack_is_low(void) {
    static _Thread_local struct {
        bool has_asked;
        void *end;
        size_t size;
    } stack;
    pthread_attr_t attributes;
    if (!stack.has_asked && !pthread_getattr_np(pthread_self(), &attributes)) {
        pthread_attr_getstack(&attributes, &stack.end, &stack.size);
        pthread_attr_destroy(&attributes);
    }
    stack.has_asked = true;
    uintptr_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack.end;
    return left < stack.size / 4 && left < STACK_RESERVE_BYTES;
}
