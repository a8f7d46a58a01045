/* A handle of an AtomicDict, and its view. A call keeps the view, and so all the memory in it, in
 * case another thread closes the handle or gives it a new view. */
#pragma once

#include "../base/native.h"

#include "../../core/dict/dict.h"
#include "../../core/dict/key_locks.h"

typedef struct {
    PyObject ob_base;
    Memory *home;
    PyObject *extents, *key_tables; /* These are tuples of Memory. */
    at_key_locks locks;
    at_dict dict;
} View;

typedef struct {
    Handle handle;
    View *view; /* NULL when closed */
    uint64_t seed[2];
    at_dict_hints hints;
} Dict;

extern PyTypeObject *view_type;
extern PyType_Spec view_spec;

/* A new reference, or NULL with an exception. */
static inline View *view_of(Dict *self) {
    CRITICAL_SECTION(self);
    return self->view ? (View *)Py_NewRef((PyObject *)self->view) : raise_closed(self);
}

static inline bool renew_view(Dict *self) {
    return has_succeeded(PyObject_CallMethod((PyObject *)self, "_renew_view", NULL));
}

PyObject *lock_key(Dict *self, ARGS), *lock_key_for(Dict *self, PyObject *args);
bool install_key_lock(PyObject *module);
