/* cffi owns the module's initialisation, so the native parts are added by a call through it. */
#include "native.h"

#include "module.h"

PyTypeObject *memory_type, *handle_type, *flag_type, *lease_type;
PyObject *small_zero, *small_one;

/* adopt(cls, native_base): the interpreter's shortcut for native methods needs the instance's exact
 * type to own them, so a subclass gets descriptors of its own for those it does not override. */
static PyObject *adopt(PyObject *module, PyObject *args) {
    PyObject *cls, *base;
    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &cls, &PyType_Type, &base))
        return NULL;
    PyMethodDef *method = PyType_GetSlot((PyTypeObject *)base, Py_tp_methods);
    for (; method && method->ml_name && !PyErr_Occurred(); method++) {
        PyObject *found = PyObject_GetAttrString(cls, method->ml_name), *own = NULL;
        if (found && Py_IS_TYPE(found, &PyMethodDescr_Type) &&
            (own = PyDescr_NewMethod((PyTypeObject *)cls, method)))
            PyObject_SetAttrString(cls, method->ml_name, own);
        Py_XDECREF(found);
        Py_XDECREF(own);
    }
    return PyErr_Occurred() ? NULL : NONE();
}

/* A bytearray that is about to be filled, without the cost of zeroing it. */
static PyObject *blank(PyObject *module, PyObject *size_object) {
    Py_ssize_t size = PyLong_AsSsize_t(size_object);
    return PyErr_Occurred() ? NULL : PyByteArray_FromStringAndSize(NULL, size);
}

static PyMethodDef functions[] = {
    METHOD("adopt", adopt, METH_VARARGS, NULL),
    METHOD("blank", blank, METH_O, NULL),
    {0},
};

/* The reference is kept for good. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec, PyTypeObject *base) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpecWithBases(spec, (PyObject *)base);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

static bool install(PyObject *module) {
    PyTypeObject *end_type;
    return (small_zero = PyLong_FromLong(0)) && (small_one = PyLong_FromLong(1)) &&
           PyModule_AddFunctions(module, functions) == 0 &&
           PyModule_AddFunctions(module, sleep_functions) == 0 &&
           PyModule_AddFunctions(module, plain_functions) == 0 &&
           PyModule_AddFunctions(module, number_functions) == 0 &&
           (memory_type = add_type(module, &memory_spec, NULL)) &&
           (lease_type = add_type(module, &lease_spec, NULL)) &&
           (handle_type = add_type(module, &handle_spec, NULL)) &&
           (flag_type = add_type(module, &flag_spec, handle_type)) &&
           (end_type = add_type(module, &end_spec, handle_type)) &&
           add_type(module, &producer_spec, end_type) &&
           add_type(module, &consumer_spec, end_type) &&
           add_type(module, &cell_spec, handle_type) &&
           add_type(module, &cells_spec, handle_type) &&
           add_type(module, &counter_spec, handle_type) &&
           add_type(module, &lock_spec, handle_type) && add_type(module, &queue_spec, handle_type);
}

int at_install_natives(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("atomics._core");
    bool installed = module && (PyObject_HasAttrString(module, "Queue") || install(module));
    if (!installed)
        PyErr_WriteUnraisable(module);
    Py_XDECREF(module);
    PyGILState_Release(gil);
    return installed ? 0 : -1;
}
