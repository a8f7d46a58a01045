/* The sleep and wake handshake.
 *
 *   sleeper: arm the bell; recheck the condition; sleep while the bell keeps its armed value
 *   waker:   change the condition; if the bell is armed, ring it
 *
 * Each side writes one word and then reads the other's, all sequentially consistent, so either the
 * sleeper sees the change or the waker sees the bell armed. Ringing changes the bell's value, so a
 * sleeper still on its way into the kernel does not stay there.
 *
 * Ringing disarms. Sleepers who compete for one thing arm with AT_BELL_ONE and only one is woken;
 * that one must either arm again and find nothing, or wake the next as it leaves (at_bell_pass_on).
 *
 * Deaths: a dead sleeper costs one needless ring. A waker that dies before its wake-up, or a woken
 * sleeper that dies before passing it on, is made good because no sleep is unbounded. */
#pragma once

#include <limits.h>

#include "layout.h"

#define AT_BELL_ARMED (AT_BELL_ONE | AT_BELL_ALL)

/* Returns the value to sleep on. */
static inline uint32_t at_bell_arm(at_bell *bell, uint32_t mode) {
    return atomic_fetch_or_explicit(bell, mode, memory_order_seq_cst) | mode;
}

/* The change of condition before this call must be a sequentially consistent write. */
static inline void at_bell_ring(at_bell *bell) {
    uint32_t seen = atomic_load_explicit(bell, memory_order_seq_cst);
    while (__builtin_expect(seen & AT_BELL_ARMED, 0)) {
        if (atomic_compare_exchange_weak_explicit(bell, &seen, (seen | AT_BELL_ARMED) + 1,
                                                  memory_order_seq_cst, memory_order_seq_cst)) {
            at_os_wake(bell, seen & AT_BELL_ALL ? INT_MAX : 1);
            return;
        }
    }
}

static inline void at_bell_ring_all(at_bell *bell) {
    at_bell_arm(bell, AT_BELL_ALL);
    at_bell_ring(bell);
}

static inline void at_bell_pass_on(at_bell *bell) { at_os_wake(bell, 1); }
