/* A reentrant lock: a lock of lock.h, and beside it which thread of the owner has it, and how
 * often.
 *
 * Only the holder writes those, and it clears `thread` before it lets go. What is stored
 * includes the process's token, so what a dead holder left there matches no living thread. */
#pragma once

#include "layout.h"
#include "lock.h"

/* A `caller` is this number, or one that stands for a greenlet. Unlike a pthread_t, it is not
 * reused when a thread ends. It is never 0. */
uint64_t at_this_thread(void);

static inline uint64_t at_rlock_thread_id(uint64_t caller) {
    return (at_token_if_taken() << (64 - AT_TOKEN_BITS)) + caller;
}

static inline uint64_t at_rlock_read(_Atomic uint64_t *field) {
    return atomic_load_explicit(field, memory_order_relaxed);
}

static inline bool at_rlock_is_mine(at_rlock *rlock, uint64_t caller) {
    return at_lock_is_ours(&rlock->lock) &&
           at_rlock_read(&rlock->thread) == at_rlock_thread_id(caller);
}

/* Call this on taking the inner lock. */
static inline void at_rlock_own(at_rlock *rlock, uint64_t caller, uint64_t task, uint64_t depth) {
    atomic_store_explicit(&rlock->thread, at_rlock_thread_id(caller), memory_order_relaxed);
    atomic_store_explicit(&rlock->task, task, memory_order_relaxed);
    atomic_store_explicit(&rlock->depth, depth, memory_order_relaxed);
}

/* For the thread that holds it. False if it belongs to another of that thread's tasks. */
static inline bool at_rlock_reenter(at_rlock *rlock, uint64_t task) {
    uint64_t owner = at_rlock_read(&rlock->task);
    if (owner && owner != task)
        return false;
    atomic_store_explicit(&rlock->depth, at_rlock_read(&rlock->depth) + 1, memory_order_relaxed);
    return true;
}

/* For the thread that holds it. True if no level is left, and the inner lock is to be released. */
static inline bool at_rlock_unwind(at_rlock *rlock, uint64_t levels) {
    uint64_t depth = at_rlock_read(&rlock->depth);
    atomic_store_explicit(&rlock->depth, depth > levels ? depth - levels : 0, memory_order_relaxed);
    if (depth <= levels)
        atomic_store_explicit(&rlock->thread, 0, memory_order_relaxed);
    return depth <= levels;
}
