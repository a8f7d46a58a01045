#include "sleep.h"

#include <errno.h>
#include <stdatomic.h>

/* How often words that the kernel is not watching are read: prompt, yet far below 1% of a core. */
#define POLL_NS UINT64_C(20000000)

static atomic_bool one_word_only;

bool at_watch_is_stale(const at_watch *watch) {
    const _Atomic uint32_t *word = watch->word;
    return atomic_load_explicit(word, memory_order_relaxed) != watch->expected;
}

static bool any_differs(const at_watch *watches, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (at_watch_is_stale(&watches[i]))
            return true;
    return false;
}

int at_sleep(const at_watch *watches, size_t count, uint64_t duration_ns) {
    uint64_t now = at_os_now_ns(), deadline = now + duration_ns;
    for (; now < deadline; now = at_os_now_ns()) {
        size_t most =
            atomic_load_explicit(&one_word_only, memory_order_relaxed) ? 1 : AT_OS_MAX_WATCHES;
        size_t watched = count < most ? count : most;
        if (any_differs(watches + watched, count - watched))
            break;
        uint64_t until = watched < count && now + POLL_NS < deadline ? now + POLL_NS : deadline;
        int result = at_os_wait(watches, watched, until);
        if (result >= 0)
            return result;
        if (result == -ETIMEDOUT)
            continue;
        if (result == -EAGAIN || result == -EINTR || result == -ENOMEM || watched == 1)
            break;
        atomic_store_explicit(&one_word_only, true, memory_order_relaxed);
    }
    return AT_NOT_WOKEN;
}
