/* A block on a ring's end. It plans its record if it sends one, finds the record or room for it,
 * and then moves the message. A function that returns false or NULL has set an exception. */
#pragma once

#include "block.h"
#include "ring.h"

typedef struct {
    Block base;
    at_record record;
    Py_ssize_t sent;
    struct {
        at_record_kind kind;
        PyObject *size, *dtype; /* For a producer, the size is a number of bytes or a shape. */
    } wanted;                   /* what a user's block is to show */
    PyObject *prefix, *source;  /* of a planned array; see csrc/core/ring/array_record.h */
    struct {
        PyObject *dtype;
        Py_ssize_t elements;
        int order;
    } planned; /* what the source was like when it was planned for */
} RingBlock;

static inline RingEnd *end_of(RingBlock *self) { return (RingEnd *)self->base.end; }

extern PyType_Spec ring_block_spec;
extern PyTypeObject *ring_block_type;

/* ring_block.c */
RingBlock *ring_block_new(RingEnd *end, PyObject *timeout, PyObject *abort);
/* Checks that a record has been found, and that it is of this kind. */
bool ring_block_has(RingBlock *self, at_record_kind kind);
/* The found record's payload, which is read-only for a consumer. */
Memory *ring_block_window(RingBlock *self);
/* Publishes or consumes the record. */
bool ring_block_commit(RingBlock *self);
/* Lets other threads run during a large copy. */
void copy_bytes(void *to, const void *from, size_t bytes);

/* ring_array.c */
bool ring_plan_array(RingBlock *self, PyObject *shape, PyObject *dtype);
bool ring_plan_copy(RingBlock *self, PyObject *array);
bool ring_put_array(RingBlock *self);
PyObject *ring_get_array(RingBlock *self, PyObject *out);
/* The found record's array, where it lies. For a producer, this first writes the prefix. */
PyObject *ring_view_array(RingBlock *self);
void forget_dtype(SpelledDtype *spelled);
