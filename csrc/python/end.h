/* One claimed end of a ring. Calls that finish at once are in end.c; anything that may wait or
 * expose the ring's bytes takes a Lease (lease.c), which keeps other threads out meanwhile. */
#pragma once

#include "native.h"

#include "../core/role.h"

typedef struct {
    Handle handle;
    at_end end;
    uint64_t max_message;
    bool leased;
    /* Someone is working on a record's bytes, so closing must not hand the role on yet. */
    bool in_record;
    bool closed_on_purpose;
} End;

extern PyType_Spec lease_spec;
extern PyTypeObject *lease_type;

/* False, with an exception, if the end is closed or inherited. */
bool end_is_open(End *self);

/* Completes a close that had to wait for the record. */
void end_leave_record(End *self);

PyObject *end_lease(End *self, PyObject *unused);
