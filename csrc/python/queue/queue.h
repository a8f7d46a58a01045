/* The native half of Queue. No Python code runs while one of the queue's locks is held, and nobody
 * waits for the GIL with one, so a signal handler or a finalizer cannot deadlock on them.
 *
 * A record crosses to and from Python as (kind, content). Going in, the content is bytes or a tuple
 * of buffers. Coming out, it is bytes or a parcel's list of sections, and a pickle is bare bytes.
 */
#pragma once

#include "../../core/queue/queue.h"
#include "../base/native.h"

typedef struct {
    Handle handle;
    at_queue_user user;
    at_pacer put_pacer; /* Gets use the handle's. */
    PyObject *folders;
    int users;      /* These calls without the GIL, hands and claims need its mappings. */
    char lingering; /* This handle has left memory with an empty queue, and will give it back. */
    /* If it counts tasks, each message that it is done with is one, and `claim` stands for them. */
    char counts_tasks;
    uint64_t tasks;
    at_held claim;
} Queue;

/* hand.c describes it. */
typedef struct {
    PyObject ob_base;
    Queue *queue;
    uint64_t limit;
    at_held *held, first;
    size_t count, room;
    PyObject *memory, *files; /* It has these while it holds anything. */
    PyObject *timeout, *abort;
    char was_entered, has_failed, may_shrink, is_ending;
} Hand;

extern PyTypeObject *queue_type, *hand_type;
extern PyType_Spec hand_spec;

/* hand_add needs the room. False with an exception. */
bool hand_make_room(Hand *self);
void hand_add(Hand *self, const at_queue_op *op, PyObject *memory);
bool hand_is_ours(const Hand *self);
/* Forgets its slots, which have been ended. */
void hand_empty(Hand *self);

/* These messages are done. The queue's memory has to be kept meanwhile. */
void finish_held(Queue *self, const at_held *held, uint64_t messages);

void end_use(Queue *self);

/* Gives back a drained queue's memory. True if that is put off, and Python has to see to it. */
bool shrink_or_linger(Queue *self);

/* Takes the next message, in hand unless that is NULL, and loads it. */
PyObject *receive(Queue *self, Hand *hand, PyObject *timeout, PyObject *abort);

/* Keeps the queue's memory mapped while the GIL is released, even if the handle is closed. */
typedef struct {
    PyObject *memory;
    PyThreadState *thread;
} ReleasedGil;
ReleasedGil release_gil(Queue *self);
void restore_gil(Queue *self, ReleasedGil released);

/* The handle must be open, and have been given its shape. */
static inline bool queue_is_usable(Queue *self) {
    return shared_or_raise(self) && (self->folders || raise_closed(self));
}

/* An outcome that Python acts on becomes an int, which is a negated errno if an extent could not be
 * made. Any other becomes an exception. */
PyObject *queue_outcome(Queue *self, const at_queue_op *op, at_queue_status status);

/* Reads `block` and `timeout` as one timeout. NULL with an exception. */
PyObject *effective_timeout(PyObject *block, PyObject *timeout);

/* For the methods that Python calls: reads the two arguments that say which extent to make. */
bool read_growth(PyObject *const *args, at_growth *growth);

PyObject *queue_put(Queue *self, ARGS), *queue_get(Queue *self, ARGS),
    *queue_borrow(Queue *self, ARGS);
PyObject *queue_try_put(Queue *self, PyObject *const *args, Py_ssize_t nargs),
    *queue_offer(Queue *self, PyObject *const *args, Py_ssize_t nargs),
    *queue_peek(Queue *self, PyObject *where),
    *queue_take(Queue *self, PyObject *const *args, Py_ssize_t nargs),
    *queue_take_into(Queue *self, PyObject *const *args, Py_ssize_t nargs);
