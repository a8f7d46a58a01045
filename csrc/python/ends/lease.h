/* The sole use of a ring's end for one call or block. It is native so that no Ctrl-C can fall
 * between taking it and arranging to give it back.
 *
 * A call takes a lease, plans its record if it sends one, finds the record or room for it, and then
 * moves the message. Every function here that returns false or NULL has set an exception. */
#pragma once

#include "ring.h"

typedef struct {
    PyObject ob_base;
    End *end; /* NULL unless the lease is held */
    at_record record;
    Py_ssize_t sent;
    PyObject *prefix, *source; /* of a planned array; see csrc/core/ring/array_record.h */
    struct {
        PyObject *dtype;
        Py_ssize_t elements;
        int order;
    } planned; /* what the source was like when it was planned for */
} Lease;

extern PyType_Spec lease_spec, block_spec;
extern PyTypeObject *lease_type;

/* lease.c */
Lease *lease_new(End *end);
bool lease_take(Lease *self, End *end);
void lease_give_back(Lease *self);
void lease_dealloc(Lease *self);
End *lease_end(Lease *self);
/* A method: whether the record can be found without waiting. */
PyObject *lease_find(Lease *self, PyObject *unused);
/* Finds the record, and waits for it as the options say. */
bool lease_wait(Lease *self, PyObject *timeout, PyObject *abort);
/* Checks that a record has been found, and that it is of this kind. */
bool lease_has(Lease *self, at_record_kind kind);
/* The found record's payload, which is read-only for a consumer. */
Memory *lease_window(Lease *self);
/* Publishes or consumes the record. */
bool lease_commit(Lease *self);
/* Lets other threads run during a large copy. */
void copy_bytes(void *to, const void *from, size_t bytes);

/* lease_array.c */
bool lease_plan_array(Lease *self, PyObject *shape, PyObject *dtype);
bool lease_plan_copy(Lease *self, PyObject *array);
bool lease_put_array(Lease *self);
PyObject *lease_get_array(Lease *self, PyObject *out);
/* The found record's array, where it lies. For a producer, this first writes the prefix. */
PyObject *lease_view_array(Lease *self);
void forget_dtype(SpelledDtype *spelled);
