/* The base of SharedArray and AtomicArray: a handle with an ndarray of its own on its memory. */
#pragma once

#include "../base/native.h"

/* Whether a buffer's format says all there is to the dtype. For a plain dtype it always does; with
 * fields, that also depends on the strides. */
typedef enum { FORMAT_UNTRIED, FORMAT_PLAIN, FORMAT_EXACT_HERE, FORMAT_INEXACT } Format;

typedef struct {
    Handle handle;
    PyObject *view; /* NULL when closed */
    PyObject *lent; /* the view, once someone relies on the handle alone to keep it */
    bool is_part;   /* It was made by indexing, so its origin's traits are those of the whole. */
    bool is_readonly;
    _Atomic Format format;
} Array;

extern PyTypeObject *array_type;
extern PyType_Spec array_spec;

void array_dealloc(Array *self);
