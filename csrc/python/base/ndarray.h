/* NumPy's arrays, without its headers, so that neither building nor importing needs NumPy. */
#pragma once

#include "native.h"

/* The start of PyArrayObject, which is part of the ABI of NumPy 1 and 2. */
typedef struct {
    PyObject ob_base;
    char *data;
    int ndim;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} NdArray;

#define ND_C_ORDER 0x1
#define ND_F_ORDER 0x2
#define ND_WRITABLE 0x400

/* numpy.ndarray, which the first call imports; or NULL with an exception. */
PyTypeObject *ndarray_type(void);

/* Makes an ndarray stop showing its memory: it becomes read-only and empty or, if it has no axes,
 * a copy. Whatever was made from it keeps the memory mapped. False with an exception. */
bool retire_array(PyObject *array);

extern PyMethodDef ndarray_functions[];
