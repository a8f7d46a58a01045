/* What the tests of the core share. Concurrency is by threads, which ThreadSanitizer can see, and
 * the data that they hand over is plain memory, so that a missing ordering is a reported race.
 * Deaths are of forked children. */
#pragma once

#include <sys/types.h>

#include "../../csrc/core/ring/ring.h"

#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void enlist_##name(void) { enlist(#name, name); }          \
    static void name(void)
/* A test that hands plain memory between threads, and so must race once the orderings are gone. */
#define ORDERING_TEST TEST
void enlist(const char *name, void (*test)(void));

#ifdef __has_feature
#define UNDER_THREAD_SANITIZER __has_feature(thread_sanitizer)
#else
#define UNDER_THREAD_SANITIZER 0
#endif

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
_Noreturn void fail(const char *file, int line, const char *condition);

/* Multiplies how much work a test does. */
extern uint64_t scale;

/* The same number always gives the same bits. */
uint64_t scramble(uint64_t number);

/* Zeroes with AddressSanitizer's guards around them. Free the result. */
void *private_memory(size_t bytes);
/* Zeroes that forked children share, until the test ends. */
void *shared_memory(size_t bytes);

/* Calls `work` in `count` threads at once, with each thread's index, and waits for them. */
void in_threads(unsigned count, void (*work)(void *context, unsigned index), void *context);

/* As fork, but the child cannot outlive the test. */
pid_t start_child(void);
/* The child and the parent's side of "stop here", so that a death falls on a chosen line. */
void stop_here(void);
void await_stop(pid_t child);
void await_success(pid_t child);
void kill_child(pid_t child);

/* A child that is about to make the call, or 0 if this system cannot step one. */
pid_t start_stepping(void (*call)(void *context), void *context);
/* False when the call has returned, and then the child is gone. */
bool step(pid_t child);
/* Lets the call run to its end, after which the child is gone. */
void finish_stepping(pid_t child);

/* Sleeps on an armed bell. There is no periodic recheck to hide a lost wake-up: it fails. */
void doze(at_bell *bell, uint32_t armed);

/* The sleeper's side of bell.h. */
#define AWAIT(bell, mode, attempt)                                                                 \
    do {                                                                                           \
        bool slept = false;                                                                        \
        while (!(attempt)) {                                                                       \
            uint32_t armed = at_bell_arm(bell, mode);                                              \
            if (attempt)                                                                           \
                break;                                                                             \
            doze(bell, armed);                                                                     \
            slept = true;                                                                          \
        }                                                                                          \
        if (slept && (mode) == AT_BELL_ONE)                                                        \
            at_bell_pass_on(bell);                                                                 \
    } while (0)

/* A message starts with its number, from which its length and every other byte follow. */
at_record message_for(uint64_t number, uint64_t capacity);
void write_message(const at_record *record, uint64_t number);
/* Checks that the message is whole, and returns its number. */
uint64_t read_message(const at_record *record, uint64_t capacity);
