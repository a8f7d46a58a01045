#include "waiting.h"

#include <math.h>

/* A longer timeout, of over thirty years, never ends. */
#define LONGEST_SECONDS 1e9

static atomics_status check_abort(at_flag *abort) {
    if (!abort || !at_flag_is_set(abort))
        return ATOMICS_OK;
    char reason[AT_REASON_BYTES];
    size_t bytes = at_flag_reason(abort, reason);
    return at_fail(ATOMICS_ABORTED, "aborted: %.*s", bytes > sizeof reason ? 0 : (int)bytes,
                   reason);
}

atomics_status at_waiting_begin(at_waiting *waiting, double seconds, at_flag *abort) {
    if (isnan(seconds))
        return at_fail(ATOMICS_INVALID, "`seconds` is not a number");
    bool ends = seconds >= 0 && seconds < LONGEST_SECONDS;
    *waiting = (at_waiting){ends ? at_os_now_ns() + (uint64_t)(seconds * 1e9) : UINT64_MAX, abort};
    return check_abort(abort);
}

atomics_status at_waiting_check(const at_waiting *waiting, const char *awaited, const char *name) {
    atomics_status status = check_abort(waiting->abort);
    if (status == ATOMICS_OK && at_os_now_ns() >= waiting->deadline_ns)
        return at_fail(ATOMICS_TIMED_OUT, "timed out waiting for %s '%s'", awaited, name);
    return status;
}

bool at_waiting_sleep(const at_waiting *waiting, at_watch watch, uint64_t longest_ns) {
    uint64_t now = at_os_now_ns(), recheck_ns = AT_RECHECK_MS * UINT64_C(1000000);
    uint64_t left = waiting->deadline_ns - at_min(now, waiting->deadline_ns);
    at_watch watches[] = {watch, {.word = waiting->abort, .expected = AT_FLAG_CLEAR}};
    return at_sleep(watches, waiting->abort ? 2 : 1,
                    at_min(left, longest_ns ? longest_ns : recheck_ns)) == 0;
}
