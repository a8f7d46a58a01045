/* Keyword arguments, and the options of blocking calls. */
#include "native.h"

#include "../../core/values/flag.h"

static int parameter_named(const Signature *signature, PyObject *name) {
    for (int i = 0; i < MAX_PARAMETERS && signature->names[i]; i++)
        if (PyUnicode_CompareWithASCIIString(name, signature->names[i]) == 0)
            return i;
    return -1;
}

bool bind_keywords(const Signature *signature, ARGS, PyObject **out) {
    if (nargs > signature->positional) {
        PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional argument(s), not %zd",
                     signature->function, signature->positional, nargs);
        return false;
    }
    bool given[MAX_PARAMETERS] = {false};
    Py_ssize_t count = nargs + (kwnames ? PyTuple_Size(kwnames) : 0);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *name = i < nargs ? NULL : PyTuple_GetItem(kwnames, i - nargs);
        Py_ssize_t place = name ? parameter_named(signature, name) : i;
        if (place < 0 || given[place]) {
            PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", signature->function,
                         place < 0 ? "an unexpected keyword" : "multiple values for", name);
            return false;
        }
        given[place] = true;
        out[place] = args[i];
    }
    for (int i = 0; i < signature->required; i++) {
        if (!given[i]) {
            PyErr_Format(PyExc_TypeError, "%s() is missing its argument '%s'", signature->function,
                         signature->names[i]);
            return false;
        }
    }
    return true;
}

static bool is_clear_flag(PyObject *abort) {
    if (!PyObject_TypeCheck(abort, flag_type))
        return false;
    CRITICAL_SECTION(abort);
    at_flag *flag = ((Handle *)abort)->shared;
    return flag && !at_flag_is_set(flag);
}

/* Reads a duration, where None is for ever. */
static bool read_seconds(PyObject *duration, const char *what, double *seconds) {
    *seconds = duration == Py_None ? INFINITY : PyFloat_AsDouble(duration);
    if (*seconds == -1 && PyErr_Occurred()) {
        if (PyErr_ExceptionMatches(PyExc_TypeError)) {
            PyErr_Clear();
            PyObject *name = PyType_GetName(Py_TYPE(duration));
            if (name)
                PyErr_Format(PyExc_TypeError, "%s must be a number or None, not %U", what, name);
            Py_XDECREF(name);
        }
        return false;
    }
    if (isnan(*seconds))
        PyErr_Format(PyExc_ValueError, "%s must not be NaN", what);
    return !isnan(*seconds);
}

FastPath examine_options(PyObject *timeout, PyObject *abort) {
    /* Converting any other type could run Python code. */
    bool plain = timeout == Py_None || PyFloat_CheckExact(timeout) || PyLong_CheckExact(timeout);
    if (!plain || (abort != Py_None && !is_clear_flag(abort)))
        return LEAVE_TO_PYTHON;
    double seconds;
    if (read_seconds(timeout, "timeout", &seconds))
        return seconds > 0 ? TRY_PATIENTLY : TRY_ONCE;
    PyErr_Clear();
    return LEAVE_TO_PYTHON;
}

/* seconds(duration, what="timeout") -> float */
static PyObject *seconds_of(PyObject *module, PyObject *args) {
    PyObject *duration;
    const char *what = "timeout";
    double seconds;
    if (!PyArg_ParseTuple(args, "O|s", &duration, &what) || !read_seconds(duration, what, &seconds))
        return NULL;
    return PyFloat_FromDouble(seconds);
}

PyMethodDef option_functions[] = {METHOD("seconds", seconds_of, METH_VARARGS, NULL), {0}};
