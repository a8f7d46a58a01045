#include "sync.h"

PyTypeObject *lock_type;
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

bool install_sync(PyObject *module) {
    PyTypeObject *finished_type = add_type(module, &finished_spec, NULL);
    return finished_type && (finished = PyType_GenericAlloc(finished_type, 0)) &&
           (lock_type = add_type(module, &lock_spec, handle_type)) && install_caller() &&
           install_synchronized(module) && add_type(module, &semaphore_spec, handle_type) &&
           add_type(module, &condition_spec, handle_type) &&
           add_type(module, &barrier_spec, handle_type);
}
