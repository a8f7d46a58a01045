/* Calling the core of an AtomicDict. No Python code runs inside such a call, and the core holds no
 * lock between calls, so neither a signal handler nor an exception can meet a lock that is held. */
#pragma once

#include "objects.h"
#include "view.h"

/* A value up to this size is read onto the stack. */
#define LOCAL_BYTES 1024

/* A host that has refused to let a dict grow is asked again after this long, or in need. */
#define GROWTH_PAUSE_NS 1000000000

static inline bool encode_key(Dict *self, PyObject *object, at_dict_key *key) {
    if (!spell_key(object, key))
        return false;
    at_dict_seal_key(self->seed, key);
    return true;
}

/* One call of the core. */
typedef struct {
    at_dict_writer writer;
    View *view;
    PyThreadState *thread;
} Call;

static inline bool begin_call(Dict *self, Call *call, bool is_long) {
    {
        CRITICAL_SECTION(self);
        if (!self->view) {
            raise_closed(self);
            return false;
        }
        call->view = (View *)Py_NewRef((PyObject *)self->view);
        call->writer = (at_dict_writer){.dict = &call->view->dict, .hints = self->hints};
    }
    call->thread = is_long ? PyEval_SaveThread() : NULL;
    return true;
}

typedef enum { FAILED, DONE, UNMET, AGAIN, NOT_NUMBER } Outcome;

static inline Outcome raise_corrupt(Dict *self) {
    raise_status(self, AT_CORRUPT);
    return FAILED;
}

/* `_grow` gives False if the host has refused. */
static bool grow(Dict *self, const at_dict_writer *writer, uint64_t shape) {
    PyObject *result = PyObject_CallMethod(
        (PyObject *)self, "_grow", "IIIIi", (uint32_t)(shape >> 32), (uint32_t)shape,
        writer->least_units, writer->most_units, writer->must_grow);
    if (result == Py_False) {
        CRITICAL_SECTION(self);
        self->hints.no_growth_until = at_os_now_ns() + GROWTH_PAUSE_NS;
        self->hints.was_just_refused = true;
    }
    return has_succeeded(result);
}

static bool wait_for_lock(Dict *self, View *view, const char *lock) {
    Memory *memory = view->home;
    for (Py_ssize_t i = 0; (uintptr_t)lock - (uintptr_t)memory->start >= (size_t)memory->size; i++)
        memory = (Memory *)PyTuple_GetItem(view->extents, i);
    return has_succeeded(PyObject_CallMethod((PyObject *)self, "_wait_for_lock", "On", memory,
                                             lock - memory->start));
}

__attribute__((noinline)) static Outcome wait_or_raise(Dict *self, Call *call,
                                                       at_dict_status status) {
    const at_dict_writer *writer = &call->writer;
    uint64_t shape = writer->dict->shape;
    bool is_stale = status == AT_DICT_STALE || at_dict_is_stale(writer->dict), may_repeat;
    if (status == AT_DICT_BUSY && !is_stale) {
        may_repeat = wait_for_lock(self, call->view, (const char *)writer->blocker);
        Py_DECREF((PyObject *)call->view);
        return may_repeat ? AGAIN : FAILED;
    }
    int error = errno;
    Py_DECREF((PyObject *)call->view);
    if (status == AT_DICT_NOT_NUMBER)
        return NOT_NUMBER;
    if (is_stale)
        may_repeat = renew_view(self);
    else if (status == AT_DICT_CORRUPT || status == AT_DICT_NO_TOKEN) {
        errno = error;
        may_repeat = raise_status(self, status == AT_DICT_CORRUPT ? AT_CORRUPT : AT_NO_TOKEN);
    } else if (status == AT_DICT_GROW)
        may_repeat = grow(self, writer, shape);
    else
        may_repeat = has_succeeded(PyObject_CallMethod(
            (PyObject *)self, "_refuse", "iKK", (int)status,
            (unsigned long long)writer->needed_bytes, (unsigned long long)writer->room_bytes));
    return may_repeat ? AGAIN : FAILED;
}

static inline Outcome end_call(Dict *self, Call *call, at_dict_status status) {
    if (call->thread)
        PyEval_RestoreThread(call->thread);
    {
        CRITICAL_SECTION(self);
        self->hints = call->writer.hints;
    }
    if (status != AT_DICT_OK && status != AT_DICT_UNMET)
        return wait_or_raise(self, call, status);
    Py_DECREF((PyObject *)call->view);
    return status == AT_DICT_OK ? DONE : UNMET;
}

static inline bool is_large(const at_dict_value *value) {
    return value && value->bytes >= LARGE_COPY_BYTES;
}

/* A value that has been read. Whoever reads one drops `copy.owner`. */
typedef struct {
    Value copy;
    char local[LOCAL_BYTES];
} Stored;

/* Unless the copy is to be compared with the entry, arrays may take it over. A listing is no use of
 * the entry, as far as eviction goes. */
typedef enum { TO_USE, TO_LIST, TO_COMPARE } Purpose;

static inline Outcome read_stored(Dict *self, const at_dict_key *key, Stored *stored,
                                  Purpose purpose) {
    at_dict_value *value = &stored->copy.value;
    char *buffer = stored->local;
    stored->copy.owner = NULL;
    for (uint64_t bytes = LOCAL_BYTES;;) {
        Call call;
        if (!begin_call(self, &call, bytes >= LARGE_COPY_BYTES))
            return FAILED;
        Outcome outcome =
            end_call(self, &call,
                     at_dict_read(call.writer.dict, key, value, buffer, bytes, purpose != TO_LIST));
        if (outcome == AGAIN)
            continue;
        if (outcome != DONE || value->data || at_dict_is_number(value->type))
            return outcome;
        bool writable = purpose != TO_COMPARE && value->type == AT_DICT_OBJECT;
        /* A value that has grown meanwhile may go on growing. */
        bytes = value->bytes + (stored->copy.owner ? value->bytes / 4 : 0);
        Py_XDECREF(stored->copy.owner);
        PyObject *owner = writable ? blank_bytearray((Py_ssize_t)bytes)
                                   : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes);
        if (!(stored->copy.owner = owner))
            return FAILED;
        buffer = writable ? PyByteArray_AsString(owner) : PyBytes_AsString(owner);
    }
}

/* Has the Python class add the key to the error of a value that cannot be loaded. */
__attribute__((noinline)) static Outcome name_the_key(Dict *self, const at_dict_key *key) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *object = decode_key((const char *)key->words, key->bytes);
    if (object &&
        has_succeeded(PyObject_CallMethod((PyObject *)self, "_name_the_key", "ON", error, object)))
        PyErr_Restore(type, error, traceback);
    else { /* A signal handler has raised, or memory has run out. */
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    }
    return FAILED;
}

/* Reads the key's value as an object, which is NULL unless the outcome is DONE. */
static inline Outcome load(Dict *self, const at_dict_key *key, Stored *stored, Purpose purpose,
                           PyObject **object) {
    Outcome outcome = read_stored(self, key, stored, purpose);
    *object = NULL;
    if (outcome != DONE || (*object = decode_value((PyObject *)self, &stored->copy)))
        return outcome;
    if (!PyErr_Occurred())
        raise_corrupt(self);
    return name_the_key(self, key);
}

static inline Outcome fetch(Dict *self, const at_dict_key *key, Purpose purpose,
                            PyObject **object) {
    Stored stored;
    Outcome outcome = load(self, key, &stored, purpose, object);
    Py_XDECREF(stored.copy.owner);
    return outcome;
}

/* Reads all but the data. */
static inline Outcome describe(Dict *self, PyObject *key_object, at_dict_value *value) {
    at_dict_key key;
    Outcome outcome = encode_key(self, key_object, &key) ? AGAIN : FAILED;
    for (Call call; outcome == AGAIN;) {
        if (!begin_call(self, &call, false))
            return FAILED;
        outcome =
            end_call(self, &call, at_dict_read(call.writer.dict, &key, value, NULL, 0, false));
    }
    return outcome;
}

static inline Outcome put(Dict *self, const at_dict_key *key, const at_dict_value *value,
                          const at_dict_value *condition) {
    Outcome outcome = AGAIN;
    for (Call call; outcome == AGAIN;) {
        if (!begin_call(self, &call, is_large(value) || is_large(condition)))
            return FAILED;
        outcome = end_call(self, &call, at_dict_put(&call.writer, key, value, condition));
    }
    return outcome;
}

static inline Outcome put_for(Dict *self, const at_dict_key *key, at_dict_value *value,
                              uint64_t ttl_ns, const at_dict_value *condition) {
    value->expiry = at_dict_expiry_after(ttl_ns);
    return put(self, key, value, condition);
}

static inline Outcome remove_key(Dict *self, const at_dict_key *key, at_dict_value *condition) {
    Outcome outcome = AGAIN;
    for (Call call; outcome == AGAIN;) {
        if (!begin_call(self, &call, is_large(condition)))
            return FAILED;
        outcome = end_call(self, &call, at_dict_remove(&call.writer, key, condition));
    }
    return outcome;
}

/* A call that another writer has overtaken starts again, unless a signal handler raises. */
static inline Outcome again_if_unmet(Outcome outcome) {
    return outcome != UNMET ? outcome : PyErr_CheckSignals() < 0 ? FAILED : AGAIN;
}

/* passes.c */
PyObject *empty_dict(Dict *self, PyObject *unused), *measure_dict(Dict *self, PyObject *unused);
PyObject *snapshot_dict(Dict *self, PyObject *with_values);
Py_ssize_t dict_length(Dict *self);
