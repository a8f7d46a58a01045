/* Who calls: a thread, or under gevent and eventlet a greenlet. */
#include "sync.h"

_Atomic Py_ssize_t modules_without_greenlets = -1;
PyObject *all_modules;

static PyObject *_Atomic getcurrent;
static PyObject *number_attribute;

bool install_caller(void) {
    all_modules = Py_NewRef(PyImport_GetModuleDict());
    return (number_attribute = PyUnicode_InternFromString("_atomics_number"));
}

/* NULL, with no exception, if neither library has been imported. */
static PyObject *find_getcurrent(void) {
    PyObject *found = getcurrent;
    if (found)
        return found;
    Py_ssize_t count = PyDict_Size(all_modules);
    PyObject *module = PyDict_GetItemString(all_modules, "greenlet");
    if (!module || !(PyDict_GetItemString(all_modules, "gevent") ||
                     PyDict_GetItemString(all_modules, "eventlet")))
        modules_without_greenlets = count;
    else if ((found = PyObject_GetAttrString(module, "getcurrent"))) {
        getcurrent = found;
        modules_without_greenlets = -1;
    } else
        PyErr_Clear(); /* It is still being imported. */
    return found;
}

/* Only a greenlet's first call runs Python code, so no signal handler can keep it from releasing.
 */
uint64_t caller_among_greenlets(PyObject *lock) {
    PyObject *function = find_getcurrent();
    if (!function)
        return at_this_thread();
    PyObject *greenlet = PyObject_CallNoArgs(function);
    PyObject *object = greenlet ? PyObject_GenericGetAttr(greenlet, number_attribute) : NULL;
    Py_XDECREF(greenlet);
    if (!object) {
        PyErr_Clear();
        if (!(object = PyObject_CallMethod(lock, "_greenlet_number", NULL)))
            return 0;
    }
    uint64_t number = PyLong_AsUnsignedLongLongMask(object);
    Py_DECREF(object);
    return number ? number : at_this_thread();
}
