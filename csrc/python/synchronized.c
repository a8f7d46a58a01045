/* A field of a synchronized ctypes object: `with wrapper._lock:` around an attribute of
 * `wrapper._obj`. */
#include "sync.h"

typedef struct {
    PyObject ob_base;
    PyObject *name;
} Field;

static PyObject *lock_name, *object_name;

/* Any other object with `acquire` and `release` may be the lock too. */
static bool call(PyObject *lock, bool is_native, PyCFunction native, const char *method) {
    PyObject *result = is_native ? native(lock, NULL) : PyObject_CallMethod(lock, method, NULL);
    Py_XDECREF(result);
    return result != NULL;
}

static PyObject *get_or_set(PyObject *object, PyObject *name, PyObject *value) {
    if (!value)
        return PyObject_GetAttr(object, name);
    return PyObject_SetAttr(object, name, value) < 0 ? NULL : NONE();
}

static PyObject *under_lock(Field *self, PyObject *wrapper, PyObject *value) {
    PyObject *result = NULL, *lock = PyObject_GetAttr(wrapper, lock_name);
    PyObject *object = lock ? PyObject_GetAttr(wrapper, object_name) : NULL;
    bool is_native = object && PyObject_TypeCheck(lock, lock_type);
    if (object && call(lock, is_native, enter_lock, "acquire")) {
        PyObject *type = NULL, *error = NULL, *traceback = NULL;
        if (!(result = get_or_set(object, self->name, value)))
            PyErr_Fetch(&type, &error, &traceback);
        if (!call(lock, is_native, release_lock, "release"))
            Py_CLEAR(result);
        if (type)
            PyErr_Restore(type, error, traceback);
    }
    Py_XDECREF(lock);
    Py_XDECREF(object);
    return result;
}

static PyObject *get(Field *self, PyObject *wrapper, PyObject *type) {
    return wrapper ? under_lock(self, wrapper, NULL) : Py_NewRef((PyObject *)self);
}

static int set(Field *self, PyObject *wrapper, PyObject *value) {
    PyObject *result = value ? under_lock(self, wrapper, value)
                             : PyErr_Format(PyExc_AttributeError, "cannot delete %R", self->name);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *new_field(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *name;
    Field *self = PyArg_ParseTuple(args, "U", &name) ? (Field *)PyType_GenericAlloc(type, 0) : NULL;
    if (self)
        self->name = Py_NewRef(name);
    return (PyObject *)self;
}

static void dealloc(PyObject *self) {
    Py_CLEAR(((Field *)self)->name);
    free_instance(self);
}

static PyType_Slot slots[] = {
    {Py_tp_new, new_field}, {Py_tp_dealloc, dealloc}, {Py_tp_descr_get, get}, {Py_tp_descr_set, set}, {0},
};

static PyType_Spec field_spec = NATIVE_SPEC("LockedField", Field, slots);

bool install_synchronized(PyObject *module) {
    return (lock_name = PyUnicode_InternFromString("_lock")) &&
           (object_name = PyUnicode_InternFromString("_obj")) &&
           add_type(module, &field_spec, NULL);
}
