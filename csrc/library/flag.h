#pragma once

#include "../core/values/flag.h"
#include "object.h"

struct atomics_flag {
    at_object object;
    _Atomic unsigned references; /* the program's, and one for each end that watches it */
};

static inline at_flag *at_flag_of(atomics_flag *flag) { return (at_flag *)flag->object.payload; }
