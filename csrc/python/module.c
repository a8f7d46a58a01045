/* cffi owns the module's initialisation, so the native parts are added by a call through it. */
#include "base/native.h"

#include "module.h"

PyTypeObject *memory_type, *handle_type, *flag_type;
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

PyObject *blank_bytearray(Py_ssize_t size) {
    /* Given a size that it has no memory for, CPython's constructor may print a SystemError. */
    PyObject *made = PyByteArray_FromStringAndSize(NULL, 0);
    if (made && PyByteArray_Resize(made, size) < 0)
        Py_CLEAR(made);
    return made;
}

static PyObject *blank(PyObject *module, PyObject *size_object) {
    Py_ssize_t size = PyLong_AsSsize_t(size_object);
    return PyErr_Occurred() ? NULL : blank_bytearray(size);
}

static PyMethodDef functions[] = {
    METHOD("adopt", adopt, METH_VARARGS, NULL),
    METHOD("blank", blank, METH_O, NULL),
    {0},
};

PyTypeObject *add_type(PyObject *module, PyType_Spec *spec, PyTypeObject *base) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpecWithBases(spec, (PyObject *)base);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

static bool install(PyObject *module) {
    return (small_zero = PyLong_FromLong(0)) && (small_one = PyLong_FromLong(1)) &&
           PyModule_AddFunctions(module, functions) == 0 &&
           PyModule_AddFunctions(module, sleep_functions) == 0 &&
           PyModule_AddFunctions(module, spin_functions) == 0 &&
           PyModule_AddFunctions(module, option_functions) == 0 && install_awaitable(module) &&
           add_type(module, &descriptor_spec, NULL) &&
           (memory_type = add_type(module, &memory_spec, NULL)) &&
           (handle_type = add_type(module, &handle_spec, NULL)) &&
           (flag_type = add_type(module, &flag_spec, handle_type)) && install_values(module) &&
           install_sync(module) && install_ends(module) && install_codec(module) &&
           install_queue(module) && install_dict(module) && install_list(module) &&
           install_pool(module);
}

/* A second import, after sys.modules has been cleared, gets the types that objects already have. */
static bool install_once(PyObject *module) {
    static PyObject *contents;
    if (contents)
        return PyDict_Merge(PyModule_GetDict(module), contents, false) == 0;
    return install(module) && (contents = PyDict_Copy(PyModule_GetDict(module)));
}

int at_install_natives(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("atomics._core");
    bool installed = module && install_once(module);
    if (!installed)
        PyErr_WriteUnraisable(module);
    Py_XDECREF(module);
    PyGILState_Release(gil);
    return installed ? 0 : -1;
}
