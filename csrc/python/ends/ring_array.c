/* Arrays into and out of the record that a block has found. The end's Python class spells and
 * parses dtypes, and deals with whatever is not a plain contiguous ndarray. */
#include "ring_block.h"

#include "../../core/ring/array_record.h"
#include "../base/ndarray.h"

void forget_dtype(SpelledDtype *spelled) {
    Py_CLEAR(spelled->dtype);
    Py_CLEAR(spelled->text);
}

static SpelledDtype share_dtype(const SpelledDtype *spelled) {
    return (SpelledDtype){Py_NewRef(spelled->dtype), Py_NewRef(spelled->text), spelled->itemsize};
}

/* The method gives (dtype, text, itemsize, whether the dtype is immutable). */
static bool ask_for_dtype(RingEnd *end, const char *method, PyObject *known, SpelledDtype *out) {
    PyObject *answer = PyObject_CallMethod((PyObject *)end, method, "(O)", known);
    SpelledDtype given;
    int immutable;
    bool answered = answer && PyArg_ParseTuple(answer, "OSnp", &given.dtype, &given.text,
                                               &given.itemsize, &immutable);
    if (answered)
        *out = share_dtype(&given);
    if (answered && immutable) {
        forget_dtype(&end->last_dtype);
        end->last_dtype = share_dtype(&given);
    }
    Py_XDECREF(answer);
    return answered;
}

static bool spell_dtype(RingEnd *end, PyObject *dtype, SpelledDtype *out) {
    if (dtype != end->last_dtype.dtype)
        return ask_for_dtype(end, "_spell_dtype", dtype, out);
    *out = share_dtype(&end->last_dtype);
    return true;
}

static bool parse_dtype(RingEnd *end, const at_array *array, SpelledDtype *out) {
    PyObject *last = end->last_dtype.text;
    Py_ssize_t bytes = (Py_ssize_t)array->dtype_bytes;
    if (last && PyBytes_Size(last) == bytes &&
        memcmp(PyBytes_AsString(last), array->dtype, array->dtype_bytes) == 0) {
        *out = share_dtype(&end->last_dtype);
        return true;
    }
    PyObject *text = PyBytes_FromStringAndSize(array->dtype, bytes);
    bool parsed = text && ask_for_dtype(end, "_parse_dtype", text, out);
    Py_XDECREF(text);
    return parsed;
}

/* The array has its shape and order, which NumPy or its Python caller has checked. */
static bool plan(RingBlock *self, at_array *array, PyObject *dtype) {
    SpelledDtype spelled;
    Py_CLEAR(self->prefix); /* A block may be entered again once it has ended. */
    if (!spell_dtype(end_of(self), dtype, &spelled))
        return false;
    array->dtype = PyBytes_AsString(spelled.text);
    array->dtype_bytes = (size_t)PyBytes_Size(spelled.text);
    size_t prefix_bytes = at_array_prefix_bytes(array);
    int64_t data_bytes = at_array_data_bytes(array, spelled.itemsize);
    uint64_t length = at_array_payload_bytes(prefix_bytes, data_bytes);
    self->record = (at_record){.kind = AT_RECORD_ARRAY, .length = length};
    if (data_bytes < 0)
        PyErr_SetString(PyExc_ValueError, "the array is too big: its size overflows");
    else if (length > end_of(self)->max_message)
        PyErr_Format(PyExc_ValueError,
                     "array of %lld bytes (%llu with its description) exceeds this ring's limit of "
                     "%llu: capacity_bytes must be over twice the largest message",
                     (long long)data_bytes, (unsigned long long)length,
                     (unsigned long long)end_of(self)->max_message);
    else if ((self->prefix = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)prefix_bytes)))
        at_array_write_prefix(array, PyBytes_AsString(self->prefix));
    forget_dtype(&spelled);
    return self->prefix != NULL;
}

bool ring_plan_array(RingBlock *self, PyObject *shape, PyObject *dtype) {
    at_array array = {.ndim = (int)PyTuple_Size(shape)};
    for (int i = 0; i < array.ndim && i < AT_MAX_AXES && !PyErr_Occurred(); i++)
        array.shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    if (array.ndim > AT_MAX_AXES)
        PyErr_Format(PyExc_ValueError, "an array has at most %d dimensions", AT_MAX_AXES);
    return !PyErr_Occurred() && plan(self, &array, dtype);
}

static bool is_fortran(const NdArray *array) {
    return (array->flags & (ND_C_ORDER | ND_F_ORDER)) == ND_F_ORDER;
}

static Py_ssize_t elements_of(const NdArray *array) {
    Py_ssize_t elements = 1;
    for (int i = 0; i < array->ndim; i++)
        elements *= array->shape[i];
    return elements;
}

bool ring_plan_copy(RingBlock *self, PyObject *given) {
    PyTypeObject *ndarray = ndarray_type();
    if (!ndarray)
        return false;
    self->source = Py_IS_TYPE(given, ndarray)
                       ? Py_NewRef(given)
                       : PyObject_CallMethod((PyObject *)end_of(self), "_as_array", "(O)", given);
    if (!self->source)
        return false;
    NdArray *source = (NdArray *)self->source;
    at_array array;
    array.ndim = source->ndim;
    array.fortran = is_fortran(source);
    for (int i = 0; i < array.ndim; i++)
        array.shape[i] = source->shape[i];
    self->planned.dtype = Py_NewRef(source->dtype);
    self->planned.order = array.fortran ? ND_F_ORDER : ND_C_ORDER;
    self->planned.elements = elements_of(source);
    return plan(self, &array, self->planned.dtype);
}

/* A record's array, once its description has been checked. */
typedef struct {
    at_array array;
    SpelledDtype spelled;
    char *data;
    size_t data_bytes;
} Found;

/* A producer's record gets its prefix here. */
static bool is_array_record(RingBlock *self) {
    if (!ring_block_has(self, AT_RECORD_ARRAY))
        return false;
    if (self->prefix)
        memcpy(self->record.payload, PyBytes_AsString(self->prefix),
               (size_t)PyBytes_Size(self->prefix));
    return true;
}

/* After a success, forget found->spelled. */
static bool read_record(RingBlock *self, Found *found) {
    at_record *record = &self->record;
    size_t prefix_bytes = at_array_read_prefix(&found->array, record->payload, record->length);
    if (!prefix_bytes)
        return raise_status(end_of(self), AT_CORRUPT);
    if (!parse_dtype(end_of(self), &found->array, &found->spelled))
        return false;
    int64_t data_bytes = at_array_data_bytes(&found->array, found->spelled.itemsize);
    if (data_bytes < 0 || at_array_payload_bytes(prefix_bytes, data_bytes) != record->length) {
        forget_dtype(&found->spelled);
        return raise_status(end_of(self), AT_CORRUPT);
    }
    found->data = at_array_data(record->payload, prefix_bytes);
    found->data_bytes = (size_t)data_bytes;
    return true;
}

/* An array like the found one: a view of it in `memory`, or with NULL, a new and blank one. */
static PyObject *make_array(const Found *found, Memory *memory) {
    PyObject *ndarray = (PyObject *)ndarray_type();
    PyObject *shape = ndarray ? PyTuple_New(found->array.ndim) : NULL;
    for (int i = 0; shape && i < found->array.ndim; i++) {
        PyObject *length = PyLong_FromLongLong(found->array.shape[i]);
        if (!length || PyTuple_SetItem(shape, i, length) < 0)
            Py_CLEAR(shape);
    }
    if (!shape)
        return NULL;
    PyObject *dtype = found->spelled.dtype, *made;
    if (memory || found->array.fortran)
        made = PyObject_CallFunction(
            ndarray, "OOOnOs", shape, dtype, memory ? (PyObject *)memory : Py_None,
            memory ? found->data - memory->start : 0, Py_None, found->array.fortran ? "F" : "C");
    else
        made = PyObject_CallFunctionObjArgs(ndarray, shape, dtype, NULL);
    Py_DECREF(shape);
    return made;
}

static PyObject *view_of(RingBlock *self, const Found *found) {
    Memory *window = ring_block_window(self);
    PyObject *view = window ? make_array(found, window) : NULL;
    Py_XDECREF((PyObject *)window);
    return view;
}

PyObject *ring_view_array(RingBlock *self) {
    Found found;
    if (!is_array_record(self) || !read_record(self, &found))
        return NULL;
    PyObject *view = view_of(self, &found);
    forget_dtype(&found.spelled);
    return view;
}

/* Whether the object is an ndarray whose bytes are laid out as the found array's. Its dtype must be
 * the very one that the end remembers, and so has no fields with gaps between them. */
static bool has_same_layout(RingEnd *end, PyObject *object, const Found *found) {
    const NdArray *array = (NdArray *)object;
    if (!Py_IS_TYPE(object, ndarray_type()) || array->ndim != found->array.ndim ||
        !(array->flags & (found->array.fortran ? ND_F_ORDER : ND_C_ORDER)) ||
        array->dtype != found->spelled.dtype || array->dtype != end->last_dtype.dtype)
        return false;
    for (int i = 0; i < array->ndim; i++)
        if (array->shape[i] != found->array.shape[i])
            return false;
    return true;
}

/* The source may have been resized, or given another dtype, while the call waited. */
static bool is_as_planned(RingBlock *self) {
    const NdArray *source = (NdArray *)self->source;
    return source->dtype == self->planned.dtype && source->flags & self->planned.order &&
           elements_of(source) == self->planned.elements;
}

static bool copy_in(RingBlock *self) {
    if (is_as_planned(self)) {
        size_t prefix_bytes = (size_t)PyBytes_Size(self->prefix);
        copy_bytes(at_array_data(self->record.payload, prefix_bytes),
                   ((NdArray *)self->source)->data,
                   self->record.length - at_array_payload_bytes(prefix_bytes, 0));
        return true;
    }
    PyObject *view = ring_view_array(self);
    bool copied = view && PyObject_SetItem(view, Py_Ellipsis, self->source) == 0;
    Py_XDECREF(view);
    return copied;
}

bool ring_put_array(RingBlock *self) {
    return is_array_record(self) && copy_in(self) && ring_block_commit(self);
}

static PyObject *copy_out(RingBlock *self, const Found *found, PyObject *out) {
    if (out == Py_None ||
        (has_same_layout(end_of(self), out, found) && ((NdArray *)out)->flags & ND_WRITABLE)) {
        out = out == Py_None ? make_array(found, NULL) : Py_NewRef(out);
        if (out)
            copy_bytes(((NdArray *)out)->data, found->data, found->data_bytes);
        return out;
    }
    PyObject *view = view_of(self, found);
    return view ? PyObject_CallMethod((PyObject *)end_of(self), "_copy_into", "NO", view, out)
                : NULL;
}

PyObject *ring_get_array(RingBlock *self, PyObject *out) {
    Found found;
    if (!ndarray_type() || !is_array_record(self) || !read_record(self, &found))
        return NULL;
    PyObject *array = copy_out(self, &found, out);
    forget_dtype(&found.spelled);
    if (array && !ring_block_commit(self))
        Py_CLEAR(array);
    return array;
}
