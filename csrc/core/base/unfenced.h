/* The handshake of bell.h for a waker that publishes too often to afford its fence.
 *
 * Without the fence, the waker can read the bell while its store is still on its way. A sleeper
 * that arms and rechecks in that instant misses the store, and the waker misses the sleeper. The
 * sleeper makes up for it by looking once more, AT_SETTLE_NS after it armed. That needs no system
 * call of its own, so a sandbox has nothing to refuse or kill for, and a fork has nothing to redo.
 *
 * Invariant: a waker leaves out the fence only while its `mark` is set. It sets the mark after a
 * long run of stores that nobody slept for, and clears it when it finds a sleeper. So the extra
 * look is paid once after a burst, and never by a slow or idle stream.
 *
 *   waker:   set the mark; read the bell; { release store; relaxed read of the bell }; clear it
 *   sleeper: arm the bell; read the mark; recheck; sleep, but if it was set, only until settled
 *
 * All accesses outside the braces are sequentially consistent. Take a store whose read of the bell
 * missed the arming. The mark was set before that arming, or else the waker's first read would have
 * seen it, and by coherence so would every later one. So the sleeper reads the mark either cleared,
 * which acquires the store, or set. In that case it looks again when the bell has been armed for
 * AT_SETTLE_NS. The store was issued before the read, and so before the arming.
 *
 * The one assumption is that an issued store becomes visible within AT_SETTLE_NS. C11 asks for "a
 * reasonable amount of time". A processor drains its store buffer in about a microsecond, whether
 * or not the thread goes on running. Were it slower, the cost would be a wait for the periodic
 * recheck, and never a lost message. tests/models/unfenced.pml checks the argument.
 *
 * A mark has one waker at a time. One that dies leaves it set, which only costs extra looks. */
#pragma once

#include "../../os/os.h"
#include "bell.h"

#define AT_SETTLE_NS UINT64_C(1000000)
/* The fences of this many stores cost about as much as a sleeper's extra look. */
#define AT_UNFENCED_AFTER 256

typedef _Atomic uint32_t at_mark;

/* The waker's private count of its stores since it last found a sleeper. It starts at 0. */
typedef uint32_t at_streak;

static inline void at_resume_fences(at_mark *mark, at_streak *streak) {
    if (*streak == AT_UNFENCED_AFTER)
        atomic_store_explicit(mark, 0, memory_order_seq_cst);
    *streak = 0;
}

/* Stores the value, with release order at least, and rings the bell if it is armed. */
static inline void at_store_and_ring(_Atomic uint64_t *word, uint64_t value, at_bell *bell,
                                     at_mark *mark, at_streak *streak) {
    uint32_t seen;
    if (__builtin_expect(*streak == AT_UNFENCED_AFTER, 1)) {
        atomic_store_explicit(word, value, memory_order_release);
        atomic_signal_fence(memory_order_seq_cst); /* The compiler must issue the store first. */
        seen = atomic_load_explicit(bell, memory_order_relaxed);
    } else {
        atomic_store_explicit(word, value, memory_order_seq_cst);
        if (++*streak == AT_UNFENCED_AFTER)
            atomic_store_explicit(mark, 1, memory_order_seq_cst);
        seen = atomic_load_explicit(bell, memory_order_seq_cst);
    }
    if (__builtin_expect(seen & AT_BELL_ARMED, 0)) {
        at_resume_fences(mark, streak);
        at_bell_ring(bell);
    }
}

/* A sleeper's private note of since when a bell has had its armed value. It starts as zeroes. */
typedef struct {
    const at_bell *bell;
    uint32_t armed;
    uint64_t settled_at;
} at_arming;

/* Arms the bell; sleep on arming->armed. Returns the longest that the next sleep may last, in
 * nanoseconds, or 0 for no limit. A NULL mark counts as set, for a bell with several wakers. */
static inline uint64_t at_arm_unfenced(at_bell *bell, at_mark *mark, at_arming *arming) {
    uint32_t armed = at_bell_arm(bell, AT_BELL_ALL);
    if (arming->bell != bell || arming->armed != armed)
        *arming = (at_arming){bell, armed, 0};
    if (mark && !atomic_load_explicit(mark, memory_order_seq_cst))
        return 0;
    uint64_t now = at_os_now_ns();
    if (!arming->settled_at)
        arming->settled_at = now + AT_SETTLE_NS;
    return now < arming->settled_at ? arming->settled_at - now : 0;
}
