/* How the library's calls fail. */
#pragma once

/* The library is compiled with hidden visibility, so only these names stay global. */
#pragma GCC visibility push(default)
#include "atomics.h"
#pragma GCC visibility pop

/* Notes the message for atomics_error, and returns the status. */
__attribute__((cold, format(printf, 2, 3))) atomics_status at_fail(atomics_status status,
                                                                   const char *format, ...);

/* The system has refused to do the action to the subject. This sets errno too. */
atomics_status at_fail_system(int number, const char *action, const char *subject);

#define AT_REQUIRE_POINTER(pointer)                                                                \
    if (!(pointer))                                                                                \
    return at_fail(ATOMICS_INVALID, "%s was given a null pointer as `%s`", __func__, #pointer)
