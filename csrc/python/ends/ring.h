/* One claimed end of a ring. Small messages that go at once are in end.c. Anything that may wait,
 * run Python code or expose the ring's bytes takes a Lease, which keeps other callers out. */
#pragma once

#include "../base/native.h"

#include "../../core/ring/role.h"

/* A dtype with its text in array records. The members are NULL, or strong references. */
typedef struct {
    PyObject *dtype, *text;
    Py_ssize_t itemsize;
} SpelledDtype;

typedef struct {
    Handle handle;
    at_end end;
    uint64_t max_message;
    bool leased;
    /* Someone is working on a record's bytes, so closing must not hand the role on yet. */
    bool in_record;
    bool closed_on_purpose;
    SpelledDtype last_dtype; /* Only a lease's holder uses it, and only for an immutable dtype. */
} End;

extern PyTypeObject *end_type;

/* False, with an exception, if the end is closed or inherited. */
bool end_is_open(End *self);

/* Completes a close that had to wait for the record. */
void end_leave_record(End *self);
