/* The native half of Queue. No Python code runs while one of the queue's locks is held, and nobody
 * waits for the GIL with one, so a signal handler or a finalizer cannot deadlock on them.
 *
 * A record crosses to and from Python as (kind, content). Going in, the content is bytes or a tuple
 * of buffers. Coming out, it is bytes or a parcel's list of sections, and a pickle is bare bytes.
 */
#pragma once

#include "../core/queue.h"
#include "native.h"

typedef struct {
    Handle handle;
    at_queue_user user;
    at_pacer put_pacer; /* Gets use the handle's. */
    PyObject *folders;
    int calls_without_gil;
    char lingering; /* This handle has left memory with an empty queue, and will give it back. */
} Queue;

/* Keeps the queue's memory mapped while the GIL is released, even if the handle is closed. */
typedef struct {
    PyObject *memory;
    PyThreadState *thread;
} Absence;
Absence release_gil(Queue *self);
void restore_gil(Queue *self, Absence absence);

/* The handle must be open, and have been given its shape. */
static inline bool queue_is_usable(Queue *self) {
    return shared_or_raise(self) && (self->folders || raise_closed(self));
}

/* An outcome that Python acts on becomes an int, which is a negated errno if a chunk could not be
 * made. Any other becomes an exception. */
PyObject *queue_outcome(Queue *self, const at_turn *turn, at_queue_status status);

/* Reads `block` and `timeout` as one timeout. NULL with an exception. */
PyObject *effective_timeout(PyObject *block, PyObject *timeout);

/* For the methods that Python calls: reads the two arguments that say which chunk to make. */
bool read_growth(PyObject *const *args, at_growth *growth);

PyObject *queue_put(Queue *self, ARGS), *queue_get(Queue *self, ARGS);
PyObject *queue_try_put(Queue *self, PyObject *const *args, Py_ssize_t nargs),
    *queue_offer(Queue *self, PyObject *const *args, Py_ssize_t nargs),
    *queue_prepend(Queue *self, PyObject *const *args, Py_ssize_t nargs),
    *queue_take(Queue *self, PyObject *const *args, Py_ssize_t nargs),
    *queue_take_into(Queue *self, PyObject *const *args, Py_ssize_t nargs);
