#include "array.h"

#include "../base/ndarray.h"

#include <structmember.h>

static inline PyObject *view_or_raise(Array *self) {
    CRITICAL_SECTION(self);
    return self->view ? Py_NewRef(self->view) : raise_closed(self);
}

/* _use_view(view, is_readonly, is_plain), once, before the handle is shared. */
static PyObject *use_view(Array *self, PyObject *args) {
    PyTypeObject *ndarray = ndarray_type();
    PyObject *view;
    int is_readonly, is_plain;
    if (!ndarray || !PyArg_ParseTuple(args, "O!pp", ndarray, &view, &is_readonly, &is_plain))
        return NULL;
    if (self->view)
        return PyErr_Format(PyExc_TypeError, "an array gets its view once");
    self->view = Py_NewRef(view);
    self->is_readonly = is_readonly;
    self->format = is_plain ? FORMAT_PLAIN : FORMAT_UNTRIED;
    return NONE();
}

static PyObject *end_handle(Array *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    Py_CLEAR(self->view);
    handle_drop_memory(&self->handle);
    return NONE();
}

void array_dealloc(Array *self) {
    Py_XDECREF(self->view);
    Py_XDECREF(self->lent);
    handle_dealloc((PyObject *)self);
}

static PyObject *handle_on(Array *self, PyObject *view) {
    Array *part = (Array *)PyType_GenericAlloc(Py_TYPE((PyObject *)self), 0);
    CRITICAL_SECTION(self);
    if (!part || !shared_or_raise(self)) {
        Py_XDECREF((PyObject *)part);
        return NULL;
    }
    part->handle.shared = self->handle.shared;
    part->handle.memory = (Memory *)Py_NewRef((PyObject *)self->handle.memory);
    part->handle.origin = Py_XNewRef(self->handle.origin);
    part->view = Py_NewRef(view);
    part->is_part = true;
    part->is_readonly = self->is_readonly;
    bool same_dtype = ((NdArray *)view)->dtype == ((NdArray *)self->view)->dtype;
    part->format = self->format == FORMAT_PLAIN && same_dtype ? FORMAT_PLAIN : FORMAT_UNTRIED;
    return (PyObject *)part;
}

/* NumPy gives a view of a view the first one's base. */
static bool is_view_of(PyObject *item, PyObject *view) {
    if (Py_TYPE(item) != Py_TYPE(view))
        return false;
    PyObject *base = ((NdArray *)item)->base;
    return base == view || base == ((NdArray *)view)->base;
}

/* A handle on the same memory if NumPy has given a view, and otherwise what it has given. This
 * takes over the result, which may be NULL. */
static inline PyObject *handle_if_view(Array *self, PyObject *view, PyObject *result) {
    if (!result || !is_view_of(result, view))
        return result;
    PyObject *part = handle_on(self, result);
    Py_DECREF(result);
    return part;
}

static PyObject *subscript(Array *self, PyObject *index) {
    PyObject *view = view_or_raise(self);
    PyObject *item = view ? handle_if_view(self, view, PyObject_GetItem(view, index)) : NULL;
    Py_XDECREF(view);
    return item;
}

static PyObject *wrap(Array *self, PyObject *result) {
    PyObject *view = view_or_raise(self);
    PyObject *wrapped = view ? handle_if_view(self, view, Py_NewRef(result)) : NULL;
    Py_XDECREF(view);
    return wrapped;
}

/* This makes the array a sequence, which can be iterated and reversed. */
static PyObject *item_at(PyObject *self, Py_ssize_t place) {
    PyObject *index = PyLong_FromSsize_t(place);
    PyObject *item = index ? PyObject_GetItem(self, index) : NULL;
    Py_XDECREF(index);
    return item;
}

static int assign(Array *self, PyObject *index, PyObject *value) {
    PyObject *view = view_or_raise(self);
    if (!view)
        return -1;
    /* `array[a:b] += 1` assigns a handle back, and NumPy is quicker with its view. */
    bool is_handle = value && Py_TYPE(value) == Py_TYPE((PyObject *)self);
    PyObject *given = is_handle ? view_or_raise((Array *)value) : Py_XNewRef(value);
    int result = given   ? PyObject_SetItem(view, index, given)
                 : value ? -1
                         : PyObject_DelItem(view, index);
    Py_XDECREF(given);
    Py_DECREF(view);
    return result;
}

static Py_ssize_t length(Array *self) {
    PyObject *view = view_or_raise(self);
    Py_ssize_t result = view ? PyObject_Size(view) : -1;
    Py_XDECREF(view);
    return result;
}

static PyObject *get_view(Array *self, void *unused) { return view_or_raise(self); }

/* The view, which from now on lasts as long as this object does, closed or not. */
static PyObject *lend(Array *self, PyObject *unused) {
    PyObject *view = view_or_raise(self);
    CRITICAL_SECTION(self);
    if (view && !self->lent)
        self->lent = Py_NewRef(view);
    return view;
}

/* Returns -1 with an exception. Python is asked only once, since NumPy discards any exception from
 * a request for a buffer, even a signal handler's. */
static int format_is_exact(Array *self) {
    if (self->format == FORMAT_UNTRIED) {
        PyObject *survives = PyObject_CallMethod((PyObject *)self, "_dtype_survives_export", NULL);
        if (!survives)
            return -1;
        self->format = survives == Py_True ? FORMAT_EXACT_HERE : FORMAT_INEXACT;
        Py_DECREF(survives);
    }
    return self->format != FORMAT_INEXACT;
}

static PyObject *has_exact_format(Array *self, PyObject *unused) {
    int exact = format_is_exact(self);
    return exact < 0 ? NULL : BOOL(exact);
}

/* The buffer's owner is the view, so it survives closing. But np.frombuffer, np.ndarray and
 * torch.frombuffer release their buffer at once and keep only the handle. They ask for no format.
 *
 * np.asarray believes a format before it asks __array__, so an inexact one must be refused. */
static int get_buffer(Array *self, Py_buffer *buffer, int flags) {
    buffer->obj = NULL;
    int exact = flags & PyBUF_FORMAT ? format_is_exact(self) : true;
    if (!exact)
        PyErr_SetString(PyExc_BufferError,
                        "a buffer's format cannot describe this dtype in full: use "
                        "memoryview(x.array), or np.frombuffer(x, 'uint8') for the bytes");
    if (exact <= 0)
        return -1;
    PyObject *view = flags & PyBUF_FORMAT ? view_or_raise(self) : lend(self, NULL);
    int result = view ? PyObject_GetBuffer(view, buffer, flags) : -1;
    Py_XDECREF(view);
    return result;
}

static PyMethodDef methods[] = {
    METHOD("_use_view", use_view, METH_VARARGS, NULL),
    METHOD("_end_handle", end_handle, METH_NOARGS, NULL),
    METHOD("_has_exact_format", has_exact_format, METH_NOARGS, NULL),
    METHOD("_wrap", wrap, METH_O, NULL),
    METHOD("_lend", lend, METH_NOARGS, NULL),
    {0},
};

static PyGetSetDef getters[] = {{"_own_view", (getter)get_view, NULL, NULL, NULL}, {0}};

static PyMemberDef members[] = {
    {"_is_part", T_BOOL, offsetof(Array, is_part), 0, NULL},
    {"_is_readonly", T_BOOL, offsetof(Array, is_readonly), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_mp_subscript, subscript},
    {Py_mp_ass_subscript, assign},
    {Py_mp_length, length},
    {Py_sq_length, length},
    {Py_sq_item, item_at},
    {Py_bf_getbuffer, get_buffer},
    {Py_tp_methods, methods},
    {Py_tp_getset, getters},
    {Py_tp_members, members},
    {Py_tp_dealloc, array_dealloc},
    {0},
};

PyType_Spec array_spec = NATIVE_SPEC("Array", Array, slots);
PyTypeObject *array_type;
