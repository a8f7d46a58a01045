/* A synchronized ctypes object, and its fields: `with self._lock:` around an attribute of
 * `self._obj`. */
#include "sync.h"

#include <structmember.h>

typedef struct {
    PyObject ob_base;
    PyObject *lock, *object;
} Wrapper;

typedef struct {
    PyObject ob_base;
    PyObject *name;
} Field;

static PyTypeObject *wrapper_type;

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
    if (!PyObject_TypeCheck(wrapper, wrapper_type) || !((Wrapper *)wrapper)->lock ||
        !((Wrapper *)wrapper)->object)
        return PyErr_Format(PyExc_AttributeError, "%R needs a _lock and an _obj", self->name);
    PyObject *result = NULL, *lock = Py_NewRef(((Wrapper *)wrapper)->lock);
    PyObject *object = Py_NewRef(((Wrapper *)wrapper)->object);
    bool is_native = PyObject_TypeCheck(lock, lock_type);
    if (call(lock, is_native, enter_lock, "acquire")) {
        PyObject *type = NULL, *error = NULL, *traceback = NULL;
        if (!(result = get_or_set(object, self->name, value)))
            PyErr_Fetch(&type, &error, &traceback);
        if (!call(lock, is_native, release_lock, "release"))
            Py_CLEAR(result);
        if (type)
            PyErr_Restore(type, error, traceback);
    }
    Py_DECREF(lock);
    Py_DECREF(object);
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
    {Py_tp_new, new_field},
    {Py_tp_dealloc, dealloc},
    {Py_tp_descr_get, get},
    {Py_tp_descr_set, set},
    {0},
};

static PyType_Spec field_spec = NATIVE_SPEC("LockedField", Field, slots);

static void dealloc_wrapper(PyObject *self) {
    Py_CLEAR(((Wrapper *)self)->lock);
    Py_CLEAR(((Wrapper *)self)->object);
    free_instance(self);
}

static PyMemberDef members[] = {
    {"_lock", T_OBJECT_EX, offsetof(Wrapper, lock), 0, NULL},
    {"_obj", T_OBJECT_EX, offsetof(Wrapper, object), 0, NULL},
    {0},
};

static PyType_Slot wrapper_slots[] = {
    {Py_tp_dealloc, dealloc_wrapper}, {Py_tp_members, members}, {0}};

static PyType_Spec wrapper_spec = NATIVE_SPEC("Synchronized", Wrapper, wrapper_slots);

bool install_synchronized(PyObject *module) {
    return (wrapper_type = add_type(module, &wrapper_spec, NULL)) &&
           add_type(module, &field_spec, NULL);
}
