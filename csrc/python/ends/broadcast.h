/* A publisher or a subscriber. Each native call is one whole step on the channel and runs no Python
 * code inside it, so no interrupt can split it and threads may share an end. */
#pragma once

#include "../base/native.h"

#include "../../core/broadcast/latest.h"

typedef struct {
    Handle handle;
    bool is_publisher, is_attached;
    /* While either is set, someone is working on a record, so closing must not let go of it yet. */
    bool is_copying, is_lent;
    bool closed_on_purpose;
    uint8_t sleeps_to_skip;
    union {
        at_publisher publisher;
        at_subscriber subscriber;
    };
} BroadcastEnd;

extern PyType_Spec publisher_spec, subscriber_spec, loan_spec;
extern PyMethodDef spin_functions[];
extern PyTypeObject *subscriber_type;

bool await_usable_slowly(BroadcastEnd *self);

static inline bool end_is_ours(BroadcastEnd *self) {
    return self->is_publisher ? at_publisher_is_ours(&self->publisher)
                              : at_subscriber_is_ours(&self->subscriber);
}

/* Waits for any other thread's copy. False, with an exception, if the end is closed or inherited.
 */
static inline bool await_usable(BroadcastEnd *self) {
    return (self->handle.shared && self->is_attached && !self->is_copying && end_is_ours(self)) ||
           await_usable_slowly(self);
}

/* These go around a copy, which lets other threads run if it is long. */
static inline PyThreadState *begin_copy(BroadcastEnd *self, uint64_t length) {
    if (length < LARGE_COPY_BYTES)
        return NULL;
    self->is_copying = true;
    return PyEval_SaveThread();
}

static inline void end_copy(BroadcastEnd *self, PyThreadState *thread) {
    if (thread) {
        PyEval_RestoreThread(thread);
        self->is_copying = false;
    }
}

/* Completes a close, once nobody is working on a record. */
void detach_if_closed(BroadcastEnd *self);

/* Ends an attempt to claim or join. */
PyObject *finish_attaching(BroadcastEnd *self, at_status status);

/* For a subscriber: 1 if there is a message, 0 to wait, -1 with an exception. Only the attempts
 * that Python makes between its sleeps report a publisher that is gone. */
int find_message(BroadcastEnd *self, at_message *message, FastPath path, bool may_sleep);

/* Only such a call may sleep natively, since that watches neither the clock nor a flag. */
static inline bool is_unbounded(PyObject *timeout, PyObject *abort) {
    return timeout == Py_None && abort == Py_None;
}
