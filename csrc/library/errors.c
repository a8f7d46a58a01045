#define _POSIX_C_SOURCE 200809L
#include "errors.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* This holds a name, an abort flag's reason and a sentence. */
static _Thread_local char last_error[1024];

const char *atomics_error(void) { return last_error; }

atomics_status at_fail(atomics_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return status;
}

atomics_status at_fail_system(int number, const char *action, const char *subject) {
    at_fail(ATOMICS_SYSTEM, "cannot %s '%s': %s", action, subject, strerror(number));
    errno = number;
    return ATOMICS_SYSTEM;
}
