/* The fields of a synchronized ctypes object: `with wrapper._lock:` around an attribute of
 * `wrapper._obj`. */
#include "sync.h"

static PyObject *lock_name, *object_name;

/* Any other object with `acquire` and `release` may be the lock too. */
static bool call(PyObject *lock, PyCFunction native, const char *method) {
    PyObject *result = PyObject_TypeCheck(lock, lock_type)
                           ? native(lock, NULL)
                           : PyObject_CallMethod(lock, method, NULL);
    Py_XDECREF(result);
    return result != NULL;
}

static PyObject *access_field(PyObject *object, PyObject *name, PyObject *value) {
    if (!value)
        return PyObject_GetAttr(object, name);
    return PyObject_SetAttr(object, name, value) < 0 ? NULL : NONE();
}

/* under_lock(name, wrapper) gets the field, and under_lock(name, wrapper, value) sets it. */
static PyObject *under_lock(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    if (nargs != 2 && nargs != 3)
        return PyErr_Format(PyExc_TypeError, "expected a name, a wrapper and perhaps a value");
    PyObject *result = NULL, *lock = PyObject_GetAttr(args[1], lock_name);
    PyObject *object = lock ? PyObject_GetAttr(args[1], object_name) : NULL;
    if (object && call(lock, enter_lock, "acquire")) {
        PyObject *type = NULL, *error = NULL, *traceback = NULL;
        if (!(result = access_field(object, args[0], nargs == 3 ? args[2] : NULL)))
            PyErr_Fetch(&type, &error, &traceback);
        if (!call(lock, release_lock, "release"))
            Py_CLEAR(result);
        if (type)
            PyErr_Restore(type, error, traceback);
    }
    Py_XDECREF(lock);
    Py_XDECREF(object);
    return result;
}

static PyMethodDef functions[] = {METHOD("under_lock", under_lock, METH_FASTCALL, NULL), {0}};

bool install_synchronized(PyObject *module) {
    return (lock_name = PyUnicode_InternFromString("_lock")) &&
           (object_name = PyUnicode_InternFromString("_obj")) &&
           PyModule_AddFunctions(module, functions) == 0;
}
