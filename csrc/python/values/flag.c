#include "../base/native.h"

#include "../../core/values/flag.h"

static int flag_bool(Handle *self) {
    CRITICAL_SECTION(self);
    at_flag *flag = shared_or_raise(self);
    return flag ? at_flag_is_set(flag) : -1;
}

static PyObject *is_set(Handle *self, PyObject *const *args, Py_ssize_t nargs) {
    if (nargs)
        return PyErr_Format(PyExc_TypeError, "is_set() takes no arguments");
    int set = flag_bool(self);
    return set < 0 ? NULL : BOOL(set);
}

static PyMethodDef methods[] = {
    /* Not METH_NOARGS: the interpreter has a shortcut for bound METH_FASTCALL methods too. */
    METHOD("is_set", is_set, METH_FASTCALL, "is_set($self)\n--\n\nWhether anyone has set it."),
    {0},
};

static PyType_Slot slots[] = {{Py_nb_bool, flag_bool}, {Py_tp_methods, methods}, {0}};

PyType_Spec flag_spec = NATIVE_SPEC("Flag", Handle, slots);
