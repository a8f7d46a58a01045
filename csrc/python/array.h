/* The base of SharedArray and AtomicArray: a handle with an ndarray of its own on its memory. */
#pragma once

#include "native.h"

typedef struct {
    Handle handle;
    PyObject *view; /* NULL when closed */
    PyObject *lent; /* the view, once someone relies on the handle alone to keep it */
    bool is_part;   /* It was made by indexing, so its origin's traits are those of the whole. */
    bool is_readonly;
    bool has_format; /* A buffer's format is known to say all there is to the dtype. */
} Array;

extern PyTypeObject *array_type;
extern PyType_Spec array_spec;

void array_dealloc(Array *self);
