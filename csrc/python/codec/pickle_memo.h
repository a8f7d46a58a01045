/* The objects that a pickle has so far, by number. It keeps them, so that no address is reused. */
#pragma once

#include "pickle_support.h"

/* Up to here, going through them all is quicker than setting up an index. */
#define MEMO_MOST_SCANNED 16
#define MEMO_FIRST_SLOTS 256

typedef struct {
    Objects objects;
    uint32_t *index; /* A slot has an object's number plus one, or 0. At most half are used. */
    size_t slots;
    uint32_t first_index[MEMO_FIRST_SLOTS];
} Memo;

static inline void start_memo(Memo *memo) {
    start_objects(&memo->objects);
    memo->index = NULL;
    memo->slots = 2 * MEMO_MOST_SCANNED;
}

static inline void release_index(Memo *memo) {
    if (memo->index && memo->index != memo->first_index)
        PyMem_Free(memo->index);
}

static inline void release_memo(Memo *memo) {
    release_objects(&memo->objects);
    release_index(memo);
}

/* The object's slot, or the empty one where it belongs. */
static inline uint32_t *memo_slot(const Memo *memo, PyObject *object) {
    for (size_t at = (uintptr_t)object * UINT64_C(0x9e3779b97f4a7c15) >> 32;; at++) {
        uint32_t *slot = &memo->index[at & (memo->slots - 1)];
        if (!*slot || memo->objects.items[*slot - 1] == object)
            return slot;
    }
}

/* The object's number, or -1. */
static inline int64_t memo_find(const Memo *memo, PyObject *object) {
    if (memo->index)
        return (int64_t)*memo_slot(memo, object) - 1;
    for (size_t i = 0; i < memo->objects.count; i++)
        if (memo->objects.items[i] == object)
            return (int64_t)i;
    return -1;
}

static bool grow_index(Memo *memo) {
    size_t slots = memo->index ? 8 * memo->slots : MEMO_FIRST_SLOTS;
    uint32_t *index = !memo->index  ? memset(memo->first_index, 0, sizeof memo->first_index)
                      : slots >> 33 ? NULL
                                    : PyMem_Calloc(slots, sizeof *index);
    if (!index)
        return PyErr_NoMemory();
    release_index(memo);
    memo->index = index;
    memo->slots = slots;
    for (size_t i = 0; i < memo->objects.count; i++)
        *memo_slot(memo, memo->objects.items[i]) = (uint32_t)i + 1;
    return true;
}

static inline bool memo_add(Memo *memo, PyObject *object) {
    if ((2 * memo->objects.count == memo->slots && !grow_index(memo)) ||
        !keep(&memo->objects, object))
        return false;
    if (memo->index)
        *memo_slot(memo, object) = (uint32_t)memo->objects.count;
    return true;
}
