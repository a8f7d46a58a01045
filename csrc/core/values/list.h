/* A list of byte strings, which nobody changes once it is made.
 *
 *   list  | the items, end to end | pad to 8 | count + 1 offsets | count |
 *
 * An item lies between its offset and the next. The count comes last, so that a list can be written
 * as its items come. Each number is checked after it has been copied. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint64_t count;
    uint64_t offsets; /* where they start, and the items end */
} at_list_shape;

/* False if it is damaged. */
static inline bool at_list_measure(const char *list, uint64_t size, at_list_shape *shape) {
    const uint64_t word = sizeof(uint64_t);
    if (size < 2 * word)
        return false;
    memcpy(&shape->count, list + size - word, word);
    shape->offsets = size - (shape->count + 2) * word;
    return shape->count <= size / word - 2;
}

/* The index must be below the count. NULL if the list is damaged. */
static inline const char *at_list_item(const char *list, at_list_shape shape, uint64_t index,
                                       uint64_t *length) {
    uint64_t ends[2];
    memcpy(ends, list + shape.offsets + index * sizeof *ends, sizeof ends);
    *length = ends[1] - ends[0];
    return ends[0] <= ends[1] && ends[1] <= shape.offsets ? list + ends[0] : NULL;
}
