/* A block on a subscriber. It takes the end only with a message, since threads may share one. */
#include "broadcast.h"

typedef struct {
    Block base;
    at_message message;
} SubscriberBlock;

PyTypeObject *subscriber_block_type;

static bool begin(Block *self) { return true; }

static int find(Block *self, FastPath path) {
    BroadcastEnd *end = (BroadcastEnd *)self->end;
    CRITICAL_SECTION(end);
    bool may_sleep = path != LEAVE_TO_PYTHON && is_unbounded(self->timeout, self->abort);
    int found = find_message(end, &((SubscriberBlock *)self)->message, path, may_sleep);
    if (found > 0) {
        block_take_end(self);
        end->base.in_record = true;
    }
    return found;
}

static PyObject *show(Block *self) {
    const at_message *message = &((SubscriberBlock *)self)->message;
    Memory *window = block_window(self, message->payload, message->length);
    if (!window || !(self->view = PyList_New(0))) {
        Py_XDECREF((PyObject *)window);
        return NULL;
    }
    PyObject *loaded = PyObject_CallMethod((PyObject *)self->end, "_load_in_place", "iNO",
                                           (int)message->kind, window, self->view);
    /* A message that cannot be loaded is consumed, or it would fail every later call too. */
    if (!loaded && PyErr_ExceptionMatches(PyExc_Exception))
        block_leave_keeping_error(self, true);
    return loaded;
}

static bool commit(Block *self) {
    BroadcastEnd *end = (BroadcastEnd *)self->end;
    CRITICAL_SECTION(end);
    if (end_is_ours(&end->base)) /* A child may have been forked inside the block. */
        at_subscriber_advance(&end->subscriber, &((SubscriberBlock *)self)->message);
    return true;
}

PyObject *subscriber_block_new(BroadcastEnd *self, PyObject *const *args, Py_ssize_t nargs) {
    static const BlockSteps steps = {begin, find, show, commit};
    if (!expect_arguments(nargs, 2))
        return NULL;
    if (self->subscriber.is_latest)
        return PyErr_Format(PyExc_TypeError,
                            "a subscriber with latest=True cannot borrow, because the publisher "
                            "never waits for it and could write over the message: use get()");
    return (PyObject *)block_new(subscriber_block_type, &steps, &self->base, args[0], args[1]);
}

static PyType_Slot slots[] = {{Py_tp_dealloc, block_dealloc}, {0}};

PyType_Spec subscriber_block_spec = BLOCK_SPEC("SubscriberBlock", SubscriberBlock, slots);
