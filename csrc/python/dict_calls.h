/* Calling the core of an AtomicDict. No Python code runs inside such a call, and the core holds no
 * lock between calls, so neither a signal handler nor an exception can meet a lock that is held. */
#pragma once

#include "dict_objects.h"

/* A value up to this size is read onto the stack. */
#define LOCAL_BYTES 1024

typedef struct {
    Handle handle;
    at_dict dict; /* This never changes once `head` is set. */
    at_dict_habits habits;
} Dict;

/* One call of the core. It keeps the memory, in case another thread closes the handle. */
typedef struct {
    at_dict_writer writer;
    Memory *memory;
    PyThreadState *thread;
} Call;

static inline bool begin_call(Dict *self, Call *call, bool is_long) {
    {
        HOLD(self);
        if (!self->handle.shared || !self->dict.head) {
            raise_closed(self);
            return false;
        }
        call->writer = (at_dict_writer){.dict = &self->dict, .habits = self->habits};
        call->memory = (Memory *)Py_NewRef((PyObject *)self->handle.memory);
    }
    call->thread = is_long ? PyEval_SaveThread() : NULL;
    return true;
}

typedef enum { FAILED, DONE, UNMET, AGAIN, NOT_NUMBER } Outcome;

static inline Outcome raise_corrupt(Dict *self) {
    raise_status(self, AT_CORRUPT);
    return FAILED;
}

static Outcome wait_or_raise(Dict *self, const at_dict_writer *writer, at_dict_status status) {
    PyObject *result = NULL;
    if (status == AT_DICT_NOT_NUMBER)
        return NOT_NUMBER;
    if (status == AT_DICT_CORRUPT)
        return raise_corrupt(self);
    if (status == AT_DICT_NO_TOKEN)
        raise_status(self, AT_NO_TOKEN);
    else if (status == AT_DICT_BUSY)
        result = PyObject_CallMethod((PyObject *)self, "_wait_for_lock", "n",
                                     (char *)writer->blocker - (char *)self->dict.head);
    else
        result = PyObject_CallMethod((PyObject *)self, "_refuse", "iKK", (int)status,
                                     (unsigned long long)writer->needed_bytes,
                                     (unsigned long long)writer->room_bytes);
    Py_XDECREF(result);
    return result ? AGAIN : FAILED;
}

static inline Outcome end_call(Dict *self, Call *call, at_dict_status status) {
    if (call->thread)
        PyEval_RestoreThread(call->thread);
    {
        HOLD(self);
        self->habits = call->writer.habits;
    }
    Py_DECREF(call->memory);
    return status == AT_DICT_OK      ? DONE
           : status == AT_DICT_UNMET ? UNMET
                                     : wait_or_raise(self, &call->writer, status);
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
        Outcome outcome = end_call(
            self, &call, at_dict_read(&self->dict, key, value, buffer, bytes, purpose != TO_LIST));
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

/* Reads the key's value as an object, which is NULL unless the outcome is DONE. */
static inline Outcome load(Dict *self, const at_dict_key *key, Stored *stored, Purpose purpose,
                           PyObject **object) {
    Outcome outcome = read_stored(self, key, stored, purpose);
    *object = NULL;
    if (outcome != DONE || (*object = decode_value((PyObject *)self, &stored->copy)))
        return outcome;
    return PyErr_Occurred() ? FAILED : raise_corrupt(self);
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
    Call call;
    if (!encode_key(&self->dict, key_object, &key) || !begin_call(self, &call, false))
        return FAILED;
    return end_call(self, &call, at_dict_read(&self->dict, &key, value, NULL, 0, false));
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
