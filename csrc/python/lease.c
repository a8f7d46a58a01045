/* The sole use of a ring's end for one call or block. It is a native context manager so that no
 * Ctrl-C can fall between taking it and arranging to give it back. Its methods never sleep: they
 * return None, or do nothing, where the caller has to wait. */
#include "end.h"

/* A batch publishes this often, so that the peer can work alongside. */
#define BATCH_STRIDE 64

typedef struct {
    PyObject ob_base;
    End *end; /* NULL once given back */
    at_record record;
} Lease;

PyObject *end_lease(End *end, PyObject *unused) {
    Lease *self = (Lease *)PyType_GenericAlloc(lease_type, 0);
    if (!self)
        return NULL;
    HOLD(end);
    if (end_is_open(end) && end->leased)
        PyErr_SetString(PyExc_RuntimeError, "this end is in use by another thread, task or open "
                                            "block: a ring's end serves one caller at a time");
    if (PyErr_Occurred()) {
        Py_DECREF(self);
        return NULL;
    }
    end->leased = true;
    self->end = (End *)Py_NewRef((PyObject *)end);
    return (PyObject *)self;
}

static void unlease(End *end) {
    HOLD(end);
    end->leased = false;
    end_leave_record(end);
}

static void give_back(Lease *self) {
    if (self->end)
        unlease(self->end);
    Py_CLEAR(self->end);
}

static PyObject *lease_enter(PyObject *self, PyObject *unused) { return Py_NewRef(self); }

static PyObject *lease_exit(Lease *self, PyObject *const *args, Py_ssize_t nargs) {
    give_back(self);
    return NONE();
}

static void lease_dealloc(Lease *self) {
    give_back(self);
    free_instance((PyObject *)self);
}

static End *end_of(Lease *self) {
    return self->end ? self->end : (End *)PyErr_Format(PyExc_ValueError, "the block has ended");
}

/* Finds self->record: 1 if found, 0 to wait, -1 with an exception. */
static int find(Lease *self) {
    End *end = self->end;
    if (!end_is_open(end))
        return -1;
    if (end->end.cursor.side == AT_PRODUCER && self->record.length > end->max_message) {
        raise_too_long(self->record.length, end->max_message);
        return -1;
    }
    at_status status = at_end_find_or_explain(&end->end, &self->record);
    if (status == AT_OK || status == AT_WAIT)
        return status == AT_OK;
    raise_status(end, status);
    return -1;
}

/* find(kind=0, length=0) -> (kind, offset in the ring's memory, length) or None */
static PyObject *lease_find(Lease *self, PyObject *args) {
    int kind = 0;
    Py_ssize_t length = 0;
    End *end = end_of(self);
    if (!end || !PyArg_ParseTuple(args, "|in", &kind, &length))
        return NULL;
    HOLD(end);
    self->record = (at_record){.kind = (at_record_kind)kind, .length = (uint64_t)length};
    int found = find(self);
    if (found <= 0)
        return found < 0 ? NULL : NONE();
    end->in_record = true;
    return Py_BuildValue("inn", (int)self->record.kind,
                         self->record.payload - (char *)end->handle.shared,
                         (Py_ssize_t)self->record.length);
}

/* Publishes or consumes the record that find returned. */
static PyObject *lease_commit(Lease *self, PyObject *unused) {
    End *end = end_of(self);
    if (!end)
        return NULL;
    HOLD(end);
    if (!end_is_open(end))
        return NULL;
    at_ring_advance(&end->end.cursor, &self->record);
    at_end_publish(&end->end);
    end->in_record = false;
    return NONE();
}

/* Copies the found record and steps over it. The caller has set in_record. */
static void transfer(Lease *self, void *to, const void *from) {
    PyThreadState *thread = self->record.length >= LARGE_COPY_BYTES ? PyEval_SaveThread() : NULL;
    memmove(to, from, self->record.length);
    if (thread)
        PyEval_RestoreThread(thread);
    at_cursor *cursor = &self->end->end.cursor;
    at_ring_advance(cursor, &self->record);
    if (thread || (cursor->own >> AT_INDEX_COUNT_SHIFT) % BATCH_STRIDE == 0)
        at_end_publish(&self->end->end);
}

static void end_batch(End *end) {
    at_end_publish(&end->end);
    end_leave_record(end);
}

/* As find, for a later record of a batch: trouble just ends the batch, and the next call meets it.
 */
static bool find_more(Lease *self) {
    End *end = self->end;
    return end->handle.shared && self->record.length <= end->max_message &&
           at_end_find(&end->end, &self->record, false) == AT_OK;
}

static int put_one(Lease *self, PyObject *message, bool first) {
    Py_buffer view;
    if (!message || PyObject_GetBuffer(message, &view, PyBUF_SIMPLE) < 0) {
        if (first)
            return -1;
        PyErr_Clear();
        return 0;
    }
    self->record = (at_record){.kind = AT_RECORD_BYTES, .length = (uint64_t)view.len};
    int found = first ? find(self) : find_more(self);
    if (found > 0) {
        self->end->in_record = true;
        transfer(self, self->record.payload, view.buf);
    }
    PyBuffer_Release(&view);
    return found;
}

/* put_some(messages, start) -> how many went. It raises only if none did. */
static PyObject *lease_put_some(Lease *self, PyObject *args) {
    PyObject *messages;
    Py_ssize_t start;
    int found = 0;
    End *end = end_of(self);
    if (!end || !PyArg_ParseTuple(args, "O!n", &PyTuple_Type, &messages, &start))
        return NULL;
    HOLD(end);
    Py_ssize_t next = start, count = PyTuple_Size(messages);
    while (next < count &&
           (found = put_one(self, PyTuple_GetItem(messages, next), next == start)) > 0)
        next++;
    if (next > start)
        end_batch(end);
    return found < 0 ? NULL : PyLong_FromSsize_t(next - start);
}

static bool get_one(Lease *self, PyObject *messages) {
    PyObject *message = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)self->record.length);
    bool kept = message && PyList_Append(messages, message) == 0;
    if (kept)
        transfer(self, PyBytes_AsString(message), self->record.payload);
    Py_XDECREF(message);
    return kept;
}

/* get_some(limit) -> the bytes record that find returned, and those right behind it. */
static PyObject *lease_get_some(Lease *self, PyObject *limit_object) {
    End *end = end_of(self);
    Py_ssize_t limit = end ? PyNumber_AsSsize_t(limit_object, NULL) : -1;
    PyObject *messages = PyErr_Occurred() ? NULL : PyList_New(0);
    if (!messages)
        return NULL;
    HOLD(end);
    Py_ssize_t count = 0;
    while (get_one(self, messages) && ++count < limit && find_more(self) &&
           self->record.kind == AT_RECORD_BYTES) {
    }
    if (count) {
        PyErr_Clear();
        end_batch(end);
    } else
        Py_CLEAR(messages);
    return messages;
}

static PyMethodDef methods[] = {
    METHOD("__enter__", lease_enter, METH_NOARGS, NULL),
    METHOD("__exit__", lease_exit, METH_FASTCALL, NULL),
    METHOD("find", lease_find, METH_VARARGS, NULL),
    METHOD("commit", lease_commit, METH_NOARGS, NULL),
    METHOD("put_some", lease_put_some, METH_VARARGS, NULL),
    METHOD("get_some", lease_get_some, METH_O, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, lease_dealloc}, {0}};

PyType_Spec lease_spec = NATIVE_SPEC("Lease", Lease, slots);
