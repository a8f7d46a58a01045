#include "sleep.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../../os/events.h"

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

static int sleep_alone(const at_watch *watches, size_t count, uint64_t duration_ns) {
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

/* The words that one thread sleeps on. The first is the one by which all learn that one has woken.
 */
typedef struct {
    at_watch watches[AT_OS_MAX_WATCHES];
    size_t count;
    _Atomic uint32_t *is_over;
    uint64_t duration_ns;
    int woken;
    pthread_t thread;
} Share;

#define WORDS_PER_SHARE (AT_OS_MAX_WATCHES - 1)

static void *sleep_on_share(void *argument) {
    Share *share = argument;
    share->woken = sleep_alone(share->watches, share->count, share->duration_ns);
    if (!atomic_exchange_explicit(share->is_over, 1, memory_order_seq_cst))
        at_os_wake(share->is_over, INT_MAX);
    return NULL;
}

/* A thread for each further share lasts for this sleep only. Starting one costs less than the
 * caller has spent on looking at that many objects. False if the threads could not be had. */
static bool sleep_in_shares(const at_watch *watches, size_t count, uint64_t duration_ns,
                            int *woken) {
    size_t wanted = (count + WORDS_PER_SHARE - 1) / WORDS_PER_SHARE, started = 1;
    Share *shares = malloc(wanted * sizeof *shares);
    if (!shares)
        return false;
    _Atomic uint32_t is_over = 0;
    for (size_t i = 0; i < wanted; i++) {
        size_t own = i + 1 < wanted ? WORDS_PER_SHARE : count - i * WORDS_PER_SHARE;
        shares[i] = (Share){{{.word = &is_over}}, own + 1, &is_over, duration_ns, AT_NOT_WOKEN, 0};
        memcpy(shares[i].watches + 1, watches + i * WORDS_PER_SHARE, own * sizeof *watches);
    }
    while (started < wanted &&
           at_os_start_thread(&shares[started].thread, sleep_on_share, &shares[started]) == 0)
        started++;
    if (started < wanted)
        shares->duration_ns = 0;
    sleep_on_share(shares);
    *woken = AT_NOT_WOKEN;
    for (size_t i = 0; i < started; i++) {
        if (i)
            pthread_join(shares[i].thread, NULL);
        if (shares[i].woken > 0)
            *woken = (int)(i * WORDS_PER_SHARE) + shares[i].woken - 1;
    }
    free(shares);
    return started == wanted || *woken != AT_NOT_WOKEN;
}

int at_sleep(const at_watch *watches, size_t count, uint64_t duration_ns) {
    int woken;
    bool shares =
        count > AT_OS_MAX_WATCHES && !atomic_load_explicit(&one_word_only, memory_order_relaxed);
    if (shares && sleep_in_shares(watches, count, duration_ns, &woken))
        return woken;
    return sleep_alone(watches, count, duration_ns);
}
