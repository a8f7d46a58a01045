/* The timeout and the abort flag of one call. A call tries, checks that it may go on waiting, arms,
 * tries again and sleeps. */
#pragma once

#include "../core/base/sleep.h"
#include "../core/values/flag.h"
#include "errors.h"

typedef struct {
    uint64_t deadline_ns;
    at_flag *abort; /* This may be NULL. */
} at_waiting;

atomics_status at_waiting_begin(at_waiting *waiting, double seconds, at_flag *abort);

/* ATOMICS_OK, ATOMICS_ABORTED, or ATOMICS_TIMED_OUT with a message of what was awaited. */
atomics_status at_waiting_check(const at_waiting *waiting, const char *awaited, const char *name);

/* Sleeps once, for at most `longest_ns` unless that is 0. True if the word was woken. */
bool at_waiting_sleep(const at_waiting *waiting, at_watch watch, uint64_t longest_ns);
