/* Block(end, kind, size, dtype, timeout, abort) is a `with` block on a record where it lies. For a
 * producer, `size` is a number of bytes or a shape. Entering takes the lease. Leaving retires the
 * view and, unless there is an exception, publishes or consumes the record. */
#include "lease.h"

#include "../base/ndarray.h"

#include <structmember.h>

typedef struct {
    Lease lease;
    End *end;
    int kind;
    PyObject *size, *dtype, *timeout, *abort;
    PyObject *view;
} Block;

static PyObject *block_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Block *self = (Block *)PyType_GenericAlloc(type, 0);
    PyObject *end, *size, *dtype, *timeout, *abort;
    if (!self || !PyArg_ParseTuple(args, "O!iOOOO", end_type, &end, &self->kind, &size, &dtype,
                                   &timeout, &abort)) {
        Py_XDECREF((PyObject *)self);
        return NULL;
    }
    self->end = (End *)Py_NewRef(end);
    self->size = Py_NewRef(size);
    self->dtype = Py_NewRef(dtype);
    self->timeout = Py_NewRef(timeout);
    self->abort = Py_NewRef(abort);
    return (PyObject *)self;
}

static bool plan(Block *self) {
    if (self->end->end.cursor.side == AT_CONSUMER)
        return true;
    if (self->kind == AT_RECORD_ARRAY)
        return lease_plan_array(&self->lease, self->size, self->dtype);
    self->lease.record =
        (at_record){.kind = AT_RECORD_BYTES, .length = PyLong_AsUnsignedLongLong(self->size)};
    return !PyErr_Occurred();
}

static PyObject *begin(Block *self, PyObject *unused) {
    if (!lease_take(&self->lease, self->end))
        return NULL;
    if (plan(self))
        return NONE();
    lease_give_back(&self->lease);
    return NULL;
}

static PyObject *view_bytes(Lease *lease) {
    Memory *window = lease_has(lease, AT_RECORD_BYTES) ? lease_window(lease) : NULL;
    PyObject *view = window ? PyMemoryView_FromObject((PyObject *)window) : NULL;
    Py_XDECREF((PyObject *)window);
    return view;
}

static PyObject *open_view(Block *self, PyObject *unused) {
    Lease *lease = &self->lease;
    self->view = self->kind == AT_RECORD_ARRAY ? lease_view_array(lease) : view_bytes(lease);
    return Py_XNewRef(self->view);
}

static PyObject *enter(Block *self, PyObject *unused) {
    PyObject *begun = begin(self, NULL);
    if (!begun)
        return NULL;
    Py_DECREF(begun);
    bool found = lease_wait(&self->lease, self->timeout, self->abort);
    PyObject *view = found ? open_view(self, NULL) : NULL;
    if (!view)
        lease_give_back(&self->lease);
    return view;
}

static bool release_bytes(PyObject *view) {
    PyObject *released = PyObject_CallMethod(view, "release", NULL);
    Py_XDECREF(released);
    if (!released && PyErr_ExceptionMatches(PyExc_BufferError))
        PyErr_Clear(); /* It is still exported, which keeps the memory mapped. */
    return !PyErr_Occurred();
}

/* A view that is kept must neither show nor change a record that is no longer its own. */
static bool retire_view(Block *self) {
    PyObject *view = self->view;
    self->view = NULL;
    bool retired =
        !view || (self->kind == AT_RECORD_ARRAY ? retire_array(view) : release_bytes(view));
    Py_XDECREF(view);
    return retired;
}

static PyObject *leave(Block *self, PyObject *const *args, Py_ssize_t nargs) {
    HOLD(self);
    bool commits = self->view && nargs && args[0] == Py_None;
    bool done = retire_view(self) && (!commits || lease_commit(&self->lease));
    lease_give_back(&self->lease);
    return done ? NONE() : NULL;
}

/* A coroutine could be interrupted before it had left, so this gives one that has nothing to do. */
static PyObject *leave_awaited(Block *self, PyObject *const *args, Py_ssize_t nargs) {
    PyObject *left = leave(self, args, nargs);
    Py_XDECREF(left);
    return left ? PyObject_GetAttrString((PyObject *)self, "_finished") : NULL;
}

static void block_dealloc(Block *self) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    retire_view(self);
    PyErr_Restore(type, value, traceback);
    Py_XDECREF((PyObject *)self->end);
    Py_XDECREF(self->size);
    Py_XDECREF(self->dtype);
    Py_XDECREF(self->timeout);
    Py_XDECREF(self->abort);
    lease_dealloc(&self->lease);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    METHOD("__aexit__", leave_awaited, METH_FASTCALL, NULL),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    METHOD("_begin", begin, METH_NOARGS, NULL),
    METHOD("_find", lease_find, METH_NOARGS, NULL),
    METHOD("_open_view", open_view, METH_NOARGS, NULL),
    {0},
};

static PyMemberDef members[] = {
    {"_end", T_OBJECT, offsetof(Block, end), READONLY, NULL},
    {"_leased_end", T_OBJECT, offsetof(Block, lease.end), READONLY, NULL},
    {"_timeout", T_OBJECT, offsetof(Block, timeout), READONLY, NULL},
    {"_abort", T_OBJECT, offsetof(Block, abort), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, block_new},
    {Py_tp_dealloc, block_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {0},
};

PyType_Spec block_spec = NATIVE_SPEC("Block", Block, slots);
