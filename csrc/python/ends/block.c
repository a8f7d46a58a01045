#include "block.h"

#include "../base/ndarray.h"

#include <structmember.h>

Block *block_new(PyTypeObject *type, const BlockSteps *steps, End *end, PyObject *timeout,
                 PyObject *abort) {
    Block *self = (Block *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->steps = steps;
        self->end = (End *)Py_NewRef((PyObject *)end);
        self->timeout = Py_XNewRef(timeout);
        self->abort = Py_XNewRef(abort);
    }
    return self;
}

static bool mark_open(Block *self) {
    CRITICAL_SECTION(self);
    if (self->is_open)
        return PyErr_Format(PyExc_RuntimeError, "this block is in use, and has to end first");
    return self->is_open = true;
}

bool block_begin(Block *self) {
    if (!mark_open(self))
        return false;
    if (self->steps->begin(self))
        return true;
    block_abandon(self);
    return false;
}

bool block_wait(Block *self, PyObject *timeout, PyObject *abort) {
    FastPath path = fast_path_for(timeout, abort);
    /* Python does the longer spin between large records, since it lets go of the GIL for that. */
    if (path == TRY_PATIENTLY && self->end->handle.pacer.extra_ns)
        path = TRY_ONCE;
    int found = path == LEAVE_TO_PYTHON ? 0 : self->steps->find(self, path);
    if (found)
        return found > 0;
    return has_succeeded(PyObject_CallMethod((PyObject *)self->end, "_await_record", "OOOO", self,
                                             path == TRY_PATIENTLY ? Py_False : Py_True, timeout,
                                             abort));
}

Memory *block_window(Block *self, const char *start, uint64_t length) {
    Memory *memory = self->end->handle.memory;
    return (Memory *)PyObject_CallFunction((PyObject *)memory_type, "Onn", memory,
                                           start - memory->start, (Py_ssize_t)length);
}

static bool release_bytes(PyObject *view) {
    PyObject *released = PyObject_CallMethod(view, "release", NULL);
    Py_XDECREF(released);
    if (!released && PyErr_ExceptionMatches(PyExc_BufferError))
        PyErr_Clear(); /* It is still exported, which keeps the memory mapped. */
    return !PyErr_Occurred();
}

/* A view that is kept must neither show nor change a record that is no longer its own. */
static bool retire(PyObject *view) {
    if (PyMemoryView_Check(view))
        return release_bytes(view);
    if (!PyList_CheckExact(view))
        return retire_array(view);
    bool retired = true;
    for (Py_ssize_t i = 0; retired && i < PyList_Size(view); i++)
        retired = retire_array(PyList_GetItem(view, i));
    return retired;
}

static void give_end_back(Block *self) {
    CRITICAL_SECTION(self->end);
    self->has_end = self->end->in_block = false;
    end_leave_record(self->end);
}

bool block_leave(Block *self, bool commits) {
    CRITICAL_SECTION(self);
    PyObject *view = self->view;
    self->view = NULL;
    bool done = !view || (retire(view) && (!commits || self->steps->commit(self)));
    if (self->has_end)
        give_end_back(self);
    self->is_open = false;
    Py_XDECREF(view);
    return done;
}

void block_leave_keeping_error(Block *self, bool commits) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    block_leave(self, commits);
    PyErr_Restore(type, value, traceback);
}

void block_dealloc(Block *self) {
    block_abandon(self);
    Py_XDECREF((PyObject *)self->end);
    Py_XDECREF(self->timeout);
    Py_XDECREF(self->abort);
    free_instance((PyObject *)self);
}

static PyObject *enter(Block *self, PyObject *unused) {
    if (!block_begin(self))
        return NULL;
    if (!self->timeout)
        return Py_NewRef((PyObject *)self);
    PyObject *shown = block_wait(self, self->timeout, self->abort) ? self->steps->show(self) : NULL;
    if (!shown)
        block_abandon(self);
    return shown;
}

static PyObject *leave(Block *self, PyObject *const *args, Py_ssize_t nargs) {
    return block_leave(self, nargs && args[0] == Py_None) ? NONE() : NULL;
}

static PyObject *enter_awaited(Block *self, PyObject *unused) {
    return PyObject_CallMethod((PyObject *)self->end, "_enter_async", "(O)", self);
}

static PyObject *leave_awaited(Block *self, PyObject *const *args, Py_ssize_t nargs) {
    return awaitable(leave(self, args, nargs));
}

static PyObject *begin(Block *self, PyObject *unused) { return block_begin(self) ? NONE() : NULL; }

bool block_check_open(Block *self) {
    return self->is_open || PyErr_Format(PyExc_ValueError, "the block has ended");
}

static PyObject *find(Block *self, PyObject *unused) {
    int found = block_check_open(self) ? self->steps->find(self, LEAVE_TO_PYTHON) : -1;
    return found < 0 ? NULL : BOOL(found);
}

static PyObject *show(Block *self, PyObject *unused) {
    return block_check_open(self) ? self->steps->show(self) : NULL;
}

static PyMethodDef methods[] = {
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    METHOD("__aenter__", enter_awaited, METH_NOARGS, NULL),
    METHOD("__aexit__", leave_awaited, METH_FASTCALL, NULL),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    METHOD("_begin", begin, METH_NOARGS, NULL),
    METHOD("_find", find, METH_NOARGS, NULL),
    METHOD("_show", show, METH_NOARGS, NULL),
    {0},
};

static PyMemberDef members[] = {
    {"_is_open", T_BOOL, offsetof(Block, is_open), READONLY, NULL},
    {"_timeout", T_OBJECT, offsetof(Block, timeout), READONLY, NULL},
    {"_abort", T_OBJECT, offsetof(Block, abort), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, block_dealloc}, {Py_tp_methods, methods}, {Py_tp_members, members}, {0}};

PyType_Spec block_spec = BLOCK_SPEC("Block", Block, slots);
