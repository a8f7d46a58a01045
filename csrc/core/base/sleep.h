/* One bounded sleep on any number of words. */
#pragma once

#include <stdatomic.h>

#include "../../os/os.h"

#define AT_NOT_WOKEN (-1)

bool at_watch_is_stale(const at_watch *watch);

/* Sleeps until a word is woken, whose index is returned; or until a word differs from its expected
 * value, a signal arrives or the time is up. */
int at_sleep(const at_watch *watches, size_t count, uint64_t duration_ns);

/* Nobody wakes this, so a sleep on it ends only with its time or a signal. */
static inline at_watch at_watch_nothing(void) {
    static _Atomic uint32_t word;
    return (at_watch){.word = &word};
}

static inline void at_sleep_for(uint64_t duration_ns) {
    at_watch nothing = at_watch_nothing();
    at_sleep(&nothing, 1, duration_ns);
}
