#include "ndarray.h"

PyTypeObject *ndarray_type(void) {
    static PyObject *_Atomic known;
    PyObject *type = atomic_load_explicit(&known, memory_order_acquire);
    if (!type) {
        PyObject *numpy = PyImport_ImportModule("numpy");
        type = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
        Py_XDECREF(numpy);
        atomic_store_explicit(&known, type, memory_order_release);
    }
    return (PyTypeObject *)type;
}

/* The array shows a copy from now on, and still keeps its memory mapped. */
static bool detach_array(PyObject *object) {
    NdArray *array = (NdArray *)object;
    if (!array->base)
        return true;
    PyObject *copy = PyObject_CallMethod(object, "copy", NULL);
    PyObject *owners = copy ? PyTuple_Pack(2, array->base, copy) : NULL;
    if (owners) {
        Py_DECREF(array->base);
        array->base = owners;
        array->data = ((NdArray *)copy)->data;
    }
    Py_XDECREF(copy);
    return owners != NULL;
}

/* NumPy's own way to empty an array, __setstate__, frees what iterators and exports still use. */
bool retire_array(PyObject *object) {
    NdArray *array = (NdArray *)object;
    array->flags &= ~ND_WRITABLE;
    if (array->ndim == 0)
        return detach_array(object);
    array->shape[0] = 0;
    array->flags |= ND_C_ORDER | ND_F_ORDER;
    return true;
}

static PyObject *retire(PyObject *module, PyObject *array) {
    PyTypeObject *type = ndarray_type();
    if (type && !PyObject_TypeCheck(array, type))
        return PyErr_Format(PyExc_TypeError, "only an ndarray can be retired");
    return type && retire_array(array) ? NONE() : NULL;
}

PyMethodDef ndarray_functions[] = {METHOD("retire_array", retire, METH_O, NULL), {0}};
