#pragma once

#include "dtypes.h"
#include "object.h"

struct atomics_array {
    at_object object;
    at_array layout;
    char *dtype;
};

/* Reads the dtype and shape from the traits of the handle's object. */
atomics_status at_array_configure(void *handle);
