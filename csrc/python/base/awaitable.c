/* A coroutine could be interrupted before it had left a block, so __aexit__ does its work at once,
 * and gives this, which has nothing to do. */
#include "native.h"

static PyObject *finished;

static PyObject *await_nothing(PyObject *self) {
    PyObject *empty = PyTuple_New(0), *iterator = empty ? PyObject_GetIter(empty) : NULL;
    Py_XDECREF(empty);
    return iterator;
}

static PyType_Slot finished_slots[] = {{Py_am_await, await_nothing}, {0}};
static PyType_Spec finished_spec = NATIVE_SPEC("Finished", PyObject, finished_slots);

PyObject *awaitable(PyObject *none) {
    Py_XDECREF(none);
    return none ? Py_NewRef(finished) : NULL;
}

bool install_awaitable(PyObject *module) {
    PyTypeObject *type = add_type(module, &finished_spec, NULL);
    return type && (finished = PyType_GenericAlloc(type, 0));
}
