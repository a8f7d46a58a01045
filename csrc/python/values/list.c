/* Reading a SharedList. A handle stands for a range of its items. */
#include "../codec/pickling.h"

#include "../../core/values/list.h"

typedef struct {
    Handle handle;
    at_list_shape shape;
    Py_ssize_t start, step, length;
} List;

/* _select(slice) makes the handle stand for these of all the items. */
static PyObject *select_items(List *self, PyObject *slice) {
    Py_ssize_t start, stop, step;
    if (!PySlice_Check(slice))
        return PyErr_Format(PyExc_TypeError, "expected a slice");
    if (PySlice_Unpack(slice, &start, &stop, &step) < 0)
        return NULL;
    CRITICAL_SECTION(self);
    const char *list = shared_or_raise(self);
    if (!list)
        return NULL;
    self->length = 0;
    if (!at_list_measure(list, (uint64_t)self->handle.memory->size, &self->shape))
        return raise_status(self, AT_CORRUPT);
    self->length = PySlice_AdjustIndices((Py_ssize_t)self->shape.count, &start, &stop, step);
    self->start = start;
    self->step = step;
    return NONE();
}

static Py_ssize_t length(List *self) {
    CRITICAL_SECTION(self);
    return shared_or_raise(self) ? self->length : -1;
}

/* An item's own code, or another thread, may close the handle while the item is loaded. */
static inline Memory *keep_memory(List *self) {
    CRITICAL_SECTION(self);
    return shared_or_raise(self) ? (Memory *)Py_NewRef((PyObject *)self->handle.memory) : NULL;
}

static PyObject *item_at(List *self, Py_ssize_t place) {
    Memory *memory = keep_memory(self);
    PyObject *item = NULL;
    if (!memory)
        return NULL;
    if (place >= 0 && place < self->length) {
        uint64_t size, index = (uint64_t)(self->start + place * self->step);
        const char *data = at_list_item(memory->start, self->shape, index, &size);
        item = data ? unpickle_stored(data, size) : NULL;
    } else
        PyErr_SetString(PyExc_IndexError, "SharedList index out of range");
    Py_DECREF((PyObject *)memory);
    return item || PyErr_Occurred() ? item : raise_status(self, AT_CORRUPT);
}

static PyObject *subscript(List *self, PyObject *index) {
    if (!PyIndex_Check(index))
        return PyObject_CallMethod((PyObject *)self, "_slice", "(O)", index);
    Py_ssize_t place = PyNumber_AsSsize_t(index, PyExc_IndexError);
    if (place == -1 && PyErr_Occurred())
        return NULL;
    return item_at(self, place < 0 ? place + self->length : place);
}

static PyObject *get_range(List *self, void *unused) {
    Py_ssize_t step = self->length > 1 ? self->step : 1;
    return PyObject_CallFunction((PyObject *)&PyRange_Type, "nnn", self->start,
                                 self->start + self->length * step, step);
}

static PyMethodDef methods[] = {METHOD("_select", select_items, METH_O, NULL), {0}};
static PyGetSetDef getters[] = {{"_range", (getter)get_range, NULL, NULL, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_mp_subscript, subscript}, {Py_sq_item, item_at},   {Py_sq_length, length},
    {Py_tp_methods, methods},     {Py_tp_getset, getters}, {0},
};

static PyType_Spec spec = NATIVE_SPEC("List", List, slots);

bool install_list(PyObject *module) { return add_type(module, &spec, handle_type); }
