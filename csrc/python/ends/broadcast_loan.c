/* Loan(subscriber, timeout, abort) is a `with` block on a message where it lies. Leaving it is
 * native, so that no Ctrl-C can keep the message lent or its arrays alive. */
#include "broadcast.h"
#include "../base/ndarray.h"

#include <structmember.h>

typedef struct {
    PyObject ob_base;
    BroadcastEnd *subscriber;
    PyObject *timeout, *abort;
    PyObject *views; /* a list of the arrays on the message */
    bool is_open;
    at_message message;
} Loan;

static PyObject *loan_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *subscriber, *timeout, *abort;
    if (!PyArg_ParseTuple(args, "O!OO", subscriber_type, &subscriber, &timeout, &abort))
        return NULL;
    if (((BroadcastEnd *)subscriber)->subscriber.is_latest)
        return PyErr_Format(PyExc_TypeError,
                            "a subscriber with latest=True cannot borrow, because the publisher "
                            "never waits for it and could write over the message: use get()");
    Loan *self = (Loan *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->subscriber = (BroadcastEnd *)Py_NewRef(subscriber);
    self->timeout = Py_NewRef(timeout);
    self->abort = Py_NewRef(abort);
    if (!(self->views = PyList_New(0)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* _open(at_once) -> (kind, a Memory of the payload) or None. At once, it may spin and raises
 * neither Closed nor PeerLost. */
static PyObject *loan_open(Loan *self, PyObject *at_once) {
    FastPath path = LEAVE_TO_PYTHON;
    if (at_once == Py_True && (path = fast_path_for(self->timeout, self->abort)) == LEAVE_TO_PYTHON)
        return NONE();
    BroadcastEnd *end = self->subscriber;
    HOLD(end);
    int found = find_message(end, &self->message, path,
                             at_once == Py_True && is_unbounded(self->timeout, self->abort));
    if (found <= 0)
        return found < 0 ? NULL : NONE();
    self->is_open = end->is_lent = true;
    Memory *memory = end->handle.memory;
    PyObject *window = PyObject_CallFunction((PyObject *)memory_type, "Onn", memory,
                                             (Py_ssize_t)(self->message.payload - memory->start),
                                             (Py_ssize_t)self->message.length);
    return window ? Py_BuildValue("iN", (int)self->message.kind, window) : NULL;
}

static bool retire_all(PyObject *arrays) {
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < PyList_Size(arrays); i++)
        ok = retire_array(PyList_GetItem(arrays, i));
    return PyList_SetSlice(arrays, 0, PY_SSIZE_T_MAX, NULL) == 0 && ok;
}

static bool give_back(Loan *self, bool consumes) {
    if (!self->is_open)
        return true;
    self->is_open = false;
    bool ok = retire_all(self->views);
    BroadcastEnd *end = self->subscriber;
    HOLD(end);
    if (consumes && end_is_ours(end)) /* A child may have been forked inside the block. */
        at_subscriber_advance(&end->subscriber, &self->message);
    end->is_lent = false;
    detach_if_closed(end);
    return ok;
}

static PyObject *loan_exit(Loan *self, PyObject *const *args, Py_ssize_t nargs) {
    return give_back(self, nargs && args[0] == Py_None) ? NONE() : NULL;
}

static void loan_dealloc(Loan *self) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    give_back(self, false);
    PyErr_Restore(type, value, traceback);
    Py_XDECREF((PyObject *)self->subscriber);
    Py_XDECREF(self->timeout);
    Py_XDECREF(self->abort);
    Py_XDECREF(self->views);
    free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("_open", loan_open, METH_O, NULL),
    METHOD("__exit__", loan_exit, METH_FASTCALL, NULL),
    {0},
};

#define MEMBER(field) {"_" #field, T_OBJECT, offsetof(Loan, field), READONLY, NULL}

static PyMemberDef members[] = {
    MEMBER(subscriber), MEMBER(timeout), MEMBER(abort), MEMBER(views), {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, loan_new},
    {Py_tp_dealloc, loan_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {0},
};

PyType_Spec loan_spec = NATIVE_SPEC("Loan", Loan, slots);
