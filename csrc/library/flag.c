#include "flag.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "waiting.h"

static atomics_status configure(void *handle) {
    atomics_flag *flag = handle;
    flag->references = 1;
    return at_object_require(&flag->object, sizeof(at_flag));
}

atomics_status atomics_flag_open(const char *name, double seconds, atomics_flag **flag) {
    AT_REQUIRE_POINTER(flag);
    atomics_status status;
    *flag =
        at_object_open(&(at_kind){"AbortFlag", sizeof **flag, configure}, name, seconds, &status);
    return status;
}

void atomics_flag_close(atomics_flag *flag) {
    if (flag && --flag->references == 0)
        at_object_close(flag);
}

bool atomics_flag_is_set(atomics_flag *flag) {
    if (!flag)
        at_fail(ATOMICS_INVALID, "%s was given a null pointer as `flag`", __func__);
    return !flag || at_flag_is_set(at_flag_of(flag));
}

atomics_status atomics_flag_set(atomics_flag *flag, const char *reason) {
    AT_REQUIRE_POINTER(flag);
    AT_REQUIRE_POINTER(reason);
    int number = errno; /* A signal handler has to leave it as it was. */
    at_flag_set(at_flag_of(flag), reason, strlen(reason));
    errno = number;
    return ATOMICS_OK;
}

atomics_status atomics_flag_reason(atomics_flag *flag, char *buffer, size_t capacity) {
    AT_REQUIRE_POINTER(flag);
    AT_REQUIRE_POINTER(buffer);
    char reason[AT_REASON_BYTES] = "";
    size_t bytes = atomics_flag_is_set(flag) ? at_flag_reason(at_flag_of(flag), reason) : 0;
    if (bytes > sizeof reason)
        return at_fail(ATOMICS_CORRUPT, "the reason of flag '%s' is damaged", flag->object.name);
    snprintf(buffer, capacity, "%.*s", (int)bytes, reason);
    return ATOMICS_OK;
}

atomics_status atomics_flag_wait(atomics_flag *flag, double seconds) {
    AT_REQUIRE_POINTER(flag);
    at_waiting waiting;
    at_watch clear = {.word = &at_flag_of(flag)->state, .expected = AT_FLAG_CLEAR};
    atomics_status status = at_waiting_begin(&waiting, seconds, NULL);
    while (status == ATOMICS_OK && !atomics_flag_is_set(flag))
        if ((status = at_waiting_check(&waiting, "flag", flag->object.name)) == ATOMICS_OK)
            at_waiting_sleep(&waiting, clear, 0);
    return status;
}
