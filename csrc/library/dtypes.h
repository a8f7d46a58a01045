/* The dtypes that C programs name, and those that they are told. */
#pragma once

#include "../core/ring/array_record.h"
#include "../core/segment/json.h"
#include "../core/values/api.h"

typedef struct {
    const char *spelling; /* its name as JSON */
    int64_t itemsize;
} at_dtype;

/* Those that an Atomic can have come first, in the order of at_type. */
extern const at_dtype at_dtypes[];

/* NULL unless it is the name of a plain number. */
const at_dtype *at_dtype_named(at_json name);

/* Gives what a program is told of a spelling, in memory that replaces *text. False without memory.
 */
bool at_dtype_tell(at_json spelling, char **text);

/* Whether an array of this dtype and shape takes these bytes, as far as the dtype is known. */
bool at_dtype_agrees(at_json spelling, const at_array *array, uint64_t bytes);
