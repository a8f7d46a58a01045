/* An array as the payload of a ring's record.
 *
 *   payload     | description's length, 4 bytes | description | pad | data | pad |
 *   description | [DTYPE, [3, 4], "C"] |
 *
 * The description is JSON, spaced exactly so. DTYPE is opaque here, and the order is "C" or "F".
 * The data starts at the next address that is a multiple of 64, and the pads make 63 bytes
 * together. Mappings start at a page, so every process finds the same place. */
#pragma once

#include "../base/layout.h"

#define AT_ARRAY_ALIGNMENT 64 /* This is the widest vector register, and a cache line. */

typedef struct {
    const char *dtype;
    size_t dtype_bytes;
    int ndim;
    bool fortran;
    int64_t shape[AT_MAX_AXES];
} at_array;

/* The prefix is the description with its length. */
size_t at_array_prefix_bytes(const at_array *array);
void at_array_write_prefix(const at_array *array, char *out);

/* Returns the bytes of the payload's prefix, or 0 if it is damaged. array->dtype points into it. */
size_t at_array_read_prefix(at_array *array, const char *payload, uint64_t length);

/* Returns -1 where NumPy would call the array too big. */
int64_t at_array_data_bytes(const at_array *array, int64_t itemsize);

static inline uint64_t at_array_payload_bytes(size_t prefix_bytes, int64_t data_bytes) {
    return prefix_bytes + AT_ARRAY_ALIGNMENT - 1 + (uint64_t)data_bytes;
}

static inline char *at_array_data(char *payload, size_t prefix_bytes) {
    char *after = payload + prefix_bytes;
    return after + -(uintptr_t)after % AT_ARRAY_ALIGNMENT;
}
