#pragma once

#include <errno.h>

/* Turns the result of a system call into its value or a negated errno. */
static inline int or_errno(long result) { return result < 0 ? -errno : (int)result; }
