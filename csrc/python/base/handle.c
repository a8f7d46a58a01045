/* The base of every shared object: a pointer into a Memory, which closing drops. */
#include "native.h"

#include <structmember.h>

#include "../../core/base/bell.h"

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

void handle_drop_memory(Handle *self) {
    self->shared = NULL;
    Py_CLEAR(self->memory);
}

void handle_dealloc(PyObject *self) {
    handle_drop_memory((Handle *)self);
    Py_CLEAR(((Handle *)self)->origin);
    Py_CLEAR(((Handle *)self)->rules);
    free_instance(self);
}

void *raise_closed(void *handle) {
    PyObject *name = PyType_GetName(Py_TYPE(handle));
    if (name)
        PyErr_Format(PyExc_ValueError, "this %U is closed", name);
    Py_XDECREF(name);
    return NULL;
}

/* The Python class words the error. */
void *raise_status(void *handle, at_status status) {
    if (status == AT_NO_TOKEN)
        return PyErr_SetFromErrnoWithFilename(PyExc_OSError, at_os_folder());
    PyObject *error = PyObject_CallMethod(handle, "_error", "i", (int)status);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

void *raise_too_long(uint64_t length, uint64_t limit) {
    return PyErr_Format(PyExc_ValueError, "message of %llu bytes exceeds this ring's limit of %llu",
                        (unsigned long long)length, (unsigned long long)limit);
}

static PyObject *handle_bind(Handle *self, PyObject *memory) {
    CRITICAL_SECTION(self);
    if (self->memory || self->origin || !PyObject_TypeCheck(memory, memory_type))
        return PyErr_Format(PyExc_TypeError, "a handle is bound once, to a Memory");
    self->memory = (Memory *)Py_NewRef(memory);
    self->shared = self->memory->start;
    return NONE();
}

static PyObject *handle_unbind(Handle *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    handle_drop_memory(self);
    return NONE();
}

static PyObject *get_memory(Handle *self, void *unused) {
    CRITICAL_SECTION(self);
    return shared_or_raise(self) ? Py_NewRef((PyObject *)self->memory) : NULL;
}

static PyObject *get_closed(Handle *self, void *unused) {
    CRITICAL_SECTION(self);
    return BOOL(!self->shared);
}

/* Spins, without the GIL, until an armed bell rings (True) or spinning stops paying. */
static PyObject *handle_spin(Handle *self, PyObject *args) {
    PyObject *memory, *offset;
    unsigned int armed;
    at_bell *bell;
    if (!PyArg_ParseTuple(args, "OOI", &memory, &offset, &armed) ||
        !(bell = memory_word(memory, offset)))
        return NULL;
    CRITICAL_SECTION(self);
    at_pacer pacer = self->pacer;
    uint64_t deadline = 0;
    bool rung = false;
    if (at_spin(&pacer, &deadline)) {
        PyThreadState *thread = PyEval_SaveThread();
        do
            rung = atomic_load_explicit(bell, memory_order_relaxed) != armed;
        while (!rung && at_spin(&pacer, &deadline));
        PyEval_RestoreThread(thread);
    }
    if (rung)
        at_spin_paid(&pacer);
    self->pacer = pacer;
    return BOOL(rung);
}

/* _arm_unfenced(memory, bell's offset, mark's offset or None) -> (armed, longest sleep) */
static PyObject *handle_arm_unfenced(Handle *self, PyObject *const *args, Py_ssize_t nargs) {
    if (nargs != 3)
        return PyErr_Format(PyExc_TypeError, "expected 3 arguments");
    at_bell *bell = memory_word(args[0], args[1]);
    at_mark *mark = NULL;
    if (!bell || (args[2] != Py_None && !(mark = memory_word(args[0], args[2]))))
        return NULL;
    CRITICAL_SECTION(self);
    uint64_t longest = at_arm_unfenced(bell, mark, &self->arming);
    return Py_BuildValue("Id", self->arming.armed, longest ? (double)longest / 1e9 : INFINITY);
}

static PyMethodDef methods[] = {
    METHOD("_arm_unfenced", handle_arm_unfenced, METH_FASTCALL, NULL),
    METHOD("_bind", handle_bind, METH_O, NULL),
    METHOD("_unbind", handle_unbind, METH_NOARGS, NULL),
    METHOD("_spin", handle_spin, METH_VARARGS, NULL),
    {0},
};

static PyGetSetDef getters[] = {
    {"_memory", (getter)get_memory, NULL, NULL, NULL},
    {"closed", (getter)get_closed, NULL, "Whether this handle has been closed.", NULL},
    {0},
};

static PyMemberDef members[] = {
    {"_origin", T_OBJECT_EX, offsetof(Handle, origin), 0, NULL},
    {"_rules", T_OBJECT_EX, offsetof(Handle, rules), 0, NULL},
    {"_extra_spin_ns", T_UINT, offsetof(Handle, pacer.extra_ns), 0, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, PyType_GenericNew}, {Py_tp_dealloc, handle_dealloc}, {Py_tp_methods, methods},
    {Py_tp_getset, getters},        {Py_tp_members, members},        {0},
};

PyType_Spec handle_spec = NATIVE_SPEC("Handle", Handle, slots);
