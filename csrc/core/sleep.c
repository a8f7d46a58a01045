#include "sleep.h"

#include <errno.h>
#include <stdatomic.h>

/* Words that the kernel is not watching are read at an interval that grows by half each time, so
 * the delay is a fraction of the time waited. At the longest it costs far below 1% of a core. */
#define SHORTEST_POLL_NS UINT64_C(20000)
#define LONGEST_POLL_NS UINT64_C(20000000)

/* The kernel misses a change to a wide word's high half that comes, with its notify, just as we go
 * to sleep. So such a sleep looks again after this long, and then at growing intervals. */
#define FIRST_WIDE_NS UINT64_C(1000000)
#define WIDE_GROWTH 8

static atomic_bool one_word_only;

/* It carries over from a sleep that ran out, since an idle wait is a long series of those. */
static _Thread_local uint64_t poll_ns = SHORTEST_POLL_NS;

static uint64_t next_poll_ns(void) {
    uint64_t now = poll_ns, next = now + now / 2;
    poll_ns = next < LONGEST_POLL_NS ? next : LONGEST_POLL_NS;
    return now;
}

bool at_watch_is_stale(const at_watch *watch) {
    if (watch->wide) {
        const _Atomic uint64_t *word = watch->word;
        uint64_t expected = (uint64_t)watch->expected_high << 32 | watch->expected;
        return atomic_load_explicit(word, memory_order_seq_cst) != expected;
    }
    const _Atomic uint32_t *word = watch->word;
    return atomic_load_explicit(word, memory_order_seq_cst) != watch->expected;
}

static bool any_is_wide(const at_watch *watches, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (watches[i].wide)
            return true;
    return false;
}

static bool any_differs(const at_watch *watches, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (at_watch_is_stale(&watches[i]))
            return true;
    return false;
}

int at_sleep(const at_watch *watches, size_t count, uint64_t duration_ns) {
    uint64_t now = at_os_now_ns(), deadline = now + duration_ns;
    uint64_t slice = any_is_wide(watches, count) ? FIRST_WIDE_NS : duration_ns;
    int result = AT_NOT_WOKEN;
    for (; !any_differs(watches, count); now = at_os_now_ns()) {
        if (now >= deadline)
            return AT_NOT_WOKEN;
        size_t most =
            atomic_load_explicit(&one_word_only, memory_order_relaxed) ? 1 : AT_OS_MAX_WATCHES;
        size_t watched = count < most ? count : most;
        uint64_t span = watched < count ? next_poll_ns() : slice;
        if (span >= slice) {
            span = slice;
            slice *= slice < duration_ns ? WIDE_GROWTH : 1;
        }
        result = at_os_wait(watches, watched, span < deadline - now ? now + span : deadline);
        if (result == -ETIMEDOUT)
            continue;
        if (result >= 0 || result == -EAGAIN || result == -EINTR || result == -ENOMEM ||
            watched == 1)
            break;
        atomic_store_explicit(&one_word_only, true, memory_order_relaxed);
    }
    poll_ns = SHORTEST_POLL_NS;
    return result >= 0 ? result : AT_NOT_WOKEN;
}
