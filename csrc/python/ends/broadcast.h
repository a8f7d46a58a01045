/* A publisher or a subscriber. Each native call is one whole step on the channel and runs no Python
 * code inside it, so no interrupt can split it and threads may share an end. */
#pragma once

#include "block.h"

#include "../../core/broadcast/latest.h"

typedef struct {
    End base;
    uint8_t sleeps_to_skip;
    union {
        at_publisher publisher;
        at_subscriber subscriber;
    };
} BroadcastEnd;

extern PyType_Spec publisher_spec, subscriber_spec, subscriber_block_spec;
extern PyTypeObject *subscriber_block_type;

static inline bool is_copying(const BroadcastEnd *self) {
    return self->base.in_record && !self->base.in_block;
}

bool await_usable_slowly(BroadcastEnd *self);

/* Waits for any other thread's copy. A closed or inherited end gives false, with an exception. */
static inline bool await_usable(BroadcastEnd *self) {
    return (end_is_open(&self->base) && !is_copying(self)) || await_usable_slowly(self);
}

/* This lets other threads run during a long copy. The end may be closed meanwhile, so the caller
 * calls end_leave_record once it is done with the record. */
static inline PyThreadState *begin_copy(BroadcastEnd *self, uint64_t length) {
    if (length < LARGE_COPY_BYTES)
        return NULL;
    self->base.in_record = true;
    return PyEval_SaveThread();
}

static inline void end_copy(BroadcastEnd *self, PyThreadState *thread) {
    if (thread) {
        PyEval_RestoreThread(thread);
        self->base.in_record = false;
    }
}

/* For a subscriber: 1 if there is a message, 0 to wait, -1 with an exception. Only the attempts
 * that Python makes between its sleeps report a publisher that is gone. */
int find_message(BroadcastEnd *self, at_message *message, FastPath path, bool may_sleep);

/* _in_place(timeout, abort) -> a subscriber's block */
PyObject *subscriber_block_new(BroadcastEnd *self, PyObject *const *args, Py_ssize_t nargs);

/* Only such a call may sleep natively, since that watches neither the clock nor a flag. */
static inline bool is_unbounded(PyObject *timeout, PyObject *abort) {
    return timeout == Py_None && abort == Py_None;
}
