/* What the pickler and the unpickler of pickling.h share. */
#pragma once

#include "pickling.h"

#define PICKLE_NAMES(X)                                                                            \
    X(__class__)                                                                                   \
    X(__dict__)                                                                                    \
    X(__import__)                                                                                  \
    X(__module__)                                                                                  \
    X(__name__)                                                                                    \
    X(__qualname__)                                                                                \
    X(__reduce__)                                                                                  \
    X(__reduce_ex__)                                                                               \
    X(__setstate__)                                                                                \
    X(extend)                                                                                      \
    X(little)                                                                                      \
    X(needs_parcel)                                                                                \
    X(parcel)                                                                                      \
    X(reduce)

#define DECLARE_NAME(name) PyObject *name;
extern struct PickleNames {
    PICKLE_NAMES(DECLARE_NAME)
} names;

/* These three return a new reference. NULL without an exception means that there is none. */
PyObject *optional_attribute(PyObject *object, PyObject *name);

static inline PyObject *look_up(PyObject *dict, PyObject *key) {
    CRITICAL_SECTION(dict);
    return Py_XNewRef(PyDict_GetItemWithError(dict, key));
}

/* What importing the module and following the dotted name would give, if it is plainly there. */
PyObject *find_global(PyObject *module_name, PyObject *name);

/* An attribute of a module that is imported for the purpose. */
PyObject *import_from(const char *module, const char *name);

bool install_pickler(PyObject *module), install_unpickler(PyObject *module);

/* Inverts the bits of a bytes object that nobody else has seen. */
static inline void invert(PyObject *bytes) {
    char *data = PyBytes_AsString(bytes);
    for (Py_ssize_t i = Py_SIZE(bytes); i--;)
        data[i] = (char)~data[i];
}

/* A growing array, which takes no allocation while it is short. */
typedef struct {
    PyObject **items;
    size_t count, room;
    PyObject *first[96];
} Objects;

static inline void start_objects(Objects *objects) {
    objects->items = objects->first;
    objects->count = 0;
    objects->room = sizeof objects->first / sizeof *objects->first;
}

bool grow_objects(Objects *objects);

static inline bool has_room(Objects *objects) {
    return __builtin_expect(objects->count < objects->room, 1) || grow_objects(objects);
}

/* Appends a new reference. */
static inline bool keep(Objects *objects, PyObject *object) {
    if (!has_room(objects))
        return false;
    objects->items[objects->count++] = Py_NewRef(object);
    return true;
}

static inline void release_objects(Objects *objects) {
    while (objects->count)
        Py_DECREF(objects->items[--objects->count]);
    if (objects->items != objects->first)
        PyMem_Free(objects->items);
}
