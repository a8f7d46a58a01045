/* One claimed end of a ring. Small messages that go at once are in ring.c. Anything that may wait,
 * run Python code or expose the ring's bytes opens a block, which keeps other callers out. */
#pragma once

#include "end.h"

#include "../../core/ring/role.h"

/* A dtype with its text in array records. The members are NULL, or strong references. */
typedef struct {
    PyObject *dtype, *text;
    Py_ssize_t itemsize;
} SpelledDtype;

typedef struct {
    End base;
    at_end core;
    uint64_t max_message;
    SpelledDtype last_dtype; /* Only an open block uses it, and only for an immutable dtype. */
} RingEnd;
