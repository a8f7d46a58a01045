/* A 64-bit counter that wakes those who wait for it to reach a value.
 *
 * Sleepers leave the lowest of their targets in `lowest_target`, so an increment below it makes no
 * system call. A sleeper arms the bell, enters its target, then rechecks the value. A writer
 * changes the value, then reads the lowest target; if that is met, the writer clears it and then
 * rings. So a target that the clearing erases belongs to a sleeper who armed before the ring, and
 * who enters it again. */
#pragma once

#include "../base/bell.h"
#include "layout.h"

/* Lower values give higher codes, so that zeroed memory means that nobody waits. */
static inline uint64_t at_encode_target(int64_t value) {
    return (uint64_t)INT64_MAX - (uint64_t)value;
}

/* The functions that take `bytes` are given the size of the counter's memory. */
static inline at_target *at_lowest_target(at_counter *counter, size_t bytes) {
    return bytes < sizeof(at_wide_counter) ? &counter->lowest_target
                                           : &((at_wide_counter *)counter)->lowest_target;
}

void at_counter_wake(at_counter *counter, at_target *lowest);

static inline void at_counter_announce(at_counter *counter, size_t bytes, int64_t value) {
    at_target *lowest = at_lowest_target(counter, bytes);
    if (at_encode_target(value) < atomic_load_explicit(lowest, memory_order_seq_cst))
        at_counter_wake(counter, lowest);
}

static inline int64_t at_counter_load(at_counter *counter) {
    return atomic_load_explicit(&counter->value, memory_order_seq_cst);
}

/* Returns the new value. The amount is unsigned because it wraps. */
static inline int64_t at_counter_add(at_counter *counter, size_t bytes, uint64_t amount) {
    int64_t old = atomic_fetch_add_explicit(&counter->value, (int64_t)amount, memory_order_seq_cst);
    int64_t value = (int64_t)((uint64_t)old + amount);
    at_counter_announce(counter, bytes, value);
    return value;
}

static inline bool at_counter_add_within(at_counter *counter, size_t bytes, int64_t amount,
                                         int64_t limit) {
    int64_t value, old = at_counter_load(counter);
    do {
        if (__builtin_add_overflow(old, amount, &value) || value > limit)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&counter->value, &old, value,
                                                    memory_order_seq_cst, memory_order_seq_cst));
    at_counter_announce(counter, bytes, value);
    return true;
}

static inline int64_t at_counter_exchange(at_counter *counter, size_t bytes, int64_t value) {
    int64_t old = atomic_exchange_explicit(&counter->value, value, memory_order_seq_cst);
    at_counter_announce(counter, bytes, value);
    return old;
}
