/* What a publisher and a subscriber share: being open, and closing. */
#include "broadcast.h"

#include "../../core/base/sleep.h"

/* How often a thread looks whether another has finished its long copy. */
#define COPY_POLL_NS 50000

bool await_usable_slowly(BroadcastEnd *self) {
    while (shared_or_raise(self)) {
        if (!self->is_attached || !end_is_ours(self)) {
            PyErr_SetString(PyExc_RuntimeError,
                            "this end was inherited by fork and belongs to the "
                            "parent: get one from the Broadcast in this process");
            return false;
        }
        if (!self->is_copying)
            return true;
        PyThreadState *thread = PyEval_SaveThread();
        at_sleep(&(at_watch){.word = &(_Atomic uint32_t){0}}, 1, COPY_POLL_NS);
        PyEval_RestoreThread(thread);
    }
    return false;
}

PyObject *finish_attaching(BroadcastEnd *self, at_status status) {
    self->is_attached = status == AT_OK;
    if (self->is_attached)
        return NONE();
    handle_drop_memory(&self->handle);
    return raise_status(self, status);
}

/* The extra rings tell any call that waits in another thread that its end is closed. */
static void detach(BroadcastEnd *self) {
    if (self->is_attached && end_is_ours(self)) {
        if (self->is_publisher) {
            at_broadcast *shared = self->publisher.shared;
            at_publisher_release(&self->publisher, self->closed_on_purpose);
            at_bell_ring(&shared->slots[self->publisher.slowest].moved);
            at_bell_ring(&shared->joined);
        } else {
            at_subscriber_leave(&self->subscriber);
            at_bell_ring(&self->subscriber.shared->published);
        }
    }
    self->is_attached = false;
    handle_drop_memory(&self->handle);
}

void detach_if_closed(BroadcastEnd *self) {
    if (!self->handle.shared && !self->is_copying && !self->is_lent)
        detach(self);
}

static void shut(BroadcastEnd *self, bool on_purpose) {
    HOLD(self);
    if (self->handle.shared) {
        self->handle.shared = NULL;
        self->closed_on_purpose = on_purpose;
        detach_if_closed(self);
    }
}

static PyObject *end_exit(BroadcastEnd *self, PyObject *const *args, Py_ssize_t nargs) {
    shut(self, nargs == 0 || args[0] == Py_None);
    return PyObject_CallMethod((PyObject *)self, "_after_close", NULL);
}

static PyObject *end_close(BroadcastEnd *self, PyObject *unused) { return end_exit(self, NULL, 0); }

static PyObject *end_enter(BroadcastEnd *self, PyObject *unused) {
    HOLD(self);
    return await_usable(self) ? Py_NewRef((PyObject *)self) : NULL;
}

static void end_dealloc(BroadcastEnd *self) {
    detach(self);
    handle_dealloc((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", end_enter, METH_NOARGS, NULL),
    METHOD("__exit__", end_exit, METH_FASTCALL, NULL),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    METHOD("close", end_close, METH_NOARGS,
           "close($self)\n--\n\n"
           "Leave the channel. After a publisher, subscribers get what it sent and then Closed."),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, end_dealloc}, {0}};
static PyType_Spec end_spec = NATIVE_SPEC("BroadcastEnd", BroadcastEnd, slots);

PyTypeObject *subscriber_type;

bool install_broadcast(PyObject *module) {
    PyTypeObject *end_type = add_type(module, &end_spec, handle_type);
    return end_type && PyModule_AddFunctions(module, spin_functions) == 0 &&
           add_type(module, &publisher_spec, end_type) &&
           (subscriber_type = add_type(module, &subscriber_spec, end_type)) &&
           add_type(module, &loan_spec, NULL);
}
