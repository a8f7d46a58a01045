/* DictView(home, home_bytes, generation, grown_units, extents, key_tables) never changes. */
#include "view.h"

#include <structmember.h>

PyTypeObject *view_type;

/* The start of one of a tuple's mappings, or NULL with an exception. */
static void *start_of(PyObject *mappings, Py_ssize_t index, uint64_t bytes) {
    Memory *memory = (Memory *)PyTuple_GetItem(mappings, index);
    if (memory && PyObject_TypeCheck((PyObject *)memory, memory_type) && bytes &&
        (uint64_t)memory->size >= bytes)
        return memory->start;
    return memory ? PyErr_Format(PyExc_ValueError, "a part of a dict is too small") : NULL;
}

/* A home of version 1 has no locks by key, and is only ever looked at. */
static bool attach_locks(View *self, uint64_t home_bytes) {
    if ((uint64_t)self->home->size < at_dict_bytes(home_bytes))
        return true;
    at_key_locks *locks = &self->locks;
    locks->added = &self->dict.head->key_tables;
    locks->bells = (void *)(self->home->start + at_dict_locks_offset(home_bytes));
    locks->table[0] = (void *)(locks->bells + 1);
    for (locks->count = 1; locks->count <= PyTuple_Size(self->key_tables); locks->count++) {
        void *table =
            start_of(self->key_tables, locks->count - 1, at_key_table_bytes(locks->count));
        if (!table)
            return false;
        locks->table[locks->count] = table;
    }
    return true;
}

static bool attach(View *self, uint64_t home_bytes, uint32_t generation, uint32_t grown_units) {
    void *extents[AT_DICT_EXTENTS];
    at_dict_extent_plan plan;
    if (home_bytes < AT_DICT_MIN_CAPACITY || home_bytes > AT_DICT_MAX_CAPACITY ||
        at_dict_locks_offset(home_bytes) > (uint64_t)self->home->size)
        return PyErr_Format(PyExc_ValueError, "a dict's home is too small");
    for (uint32_t i = 0; at_dict_plan_extent(home_bytes, grown_units, i + 1, &plan); i++)
        if (!(extents[i] = start_of(self->extents, i, plan.file_bytes)))
            return false;
    at_dict_attach(&self->dict, self->home->start, home_bytes,
                   (uint64_t)generation << 32 | grown_units, extents);
    return attach_locks(self, home_bytes);
}

static PyObject *view_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *home, *extents, *key_tables;
    unsigned long long home_bytes;
    unsigned int generation, grown_units;
    if (!PyArg_ParseTuple(args, "O!KIIO!O!", memory_type, &home, &home_bytes, &generation,
                          &grown_units, &PyTuple_Type, &extents, &PyTuple_Type, &key_tables))
        return NULL;
    View *self = (View *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->home = (Memory *)Py_NewRef(home);
    self->extents = Py_NewRef(extents);
    self->key_tables = Py_NewRef(key_tables);
    if (!attach(self, home_bytes, generation, grown_units))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* The home goes last, since the last holder then removes all the files. */
static void view_dealloc(View *self) {
    Py_DECREF(self->extents);
    Py_DECREF(self->key_tables);
    Py_DECREF((PyObject *)self->home);
    free_instance((PyObject *)self);
}

static PyObject *get_shape(View *self, void *unused) {
    return Py_BuildValue("II", (uint32_t)(self->dict.shape >> 32), (uint32_t)self->dict.shape);
}

static PyMemberDef members[] = {
    {"extents", T_OBJECT_EX, offsetof(View, extents), READONLY, NULL},
    {"key_tables", T_OBJECT_EX, offsetof(View, key_tables), READONLY, NULL},
    {0},
};

static PyGetSetDef getters[] = {{"shape", (getter)get_shape, NULL, NULL, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, view_new},
    {Py_tp_dealloc, view_dealloc},
    {Py_tp_members, members},
    {Py_tp_getset, getters},
    {0},
};

PyType_Spec view_spec = NATIVE_SPEC("DictView", View, slots);
