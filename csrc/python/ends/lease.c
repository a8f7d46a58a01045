#include "lease.h"

/* A batch publishes this often, so that the peer can work alongside. */
#define BATCH_STRIDE 64

bool lease_take(Lease *self, End *end) {
    HOLD(end);
    if (!end_is_open(end))
        return false;
    if (end->leased) {
        PyErr_SetString(PyExc_RuntimeError, "this end is in use by another thread, task or open "
                                            "block: a ring's end serves one caller at a time");
        return false;
    }
    end->leased = true;
    self->end = (End *)Py_NewRef((PyObject *)end);
    return true;
}

Lease *lease_new(End *end) {
    Lease *self = (Lease *)PyType_GenericAlloc(lease_type, 0);
    if (self && !lease_take(self, end))
        Py_CLEAR(self);
    return self;
}

static void unlease(End *end) {
    HOLD(end);
    end->leased = false;
    end_leave_record(end);
}

void lease_give_back(Lease *self) {
    End *end = self->end;
    self->end = NULL;
    if (end)
        unlease(end);
    Py_XDECREF((PyObject *)end);
    Py_CLEAR(self->prefix);
    Py_CLEAR(self->source);
    Py_CLEAR(self->planned.dtype);
}

void lease_dealloc(Lease *self) {
    lease_give_back(self);
    free_instance((PyObject *)self);
}

End *lease_end(Lease *self) {
    return self->end ? self->end : (End *)PyErr_Format(PyExc_ValueError, "the block has ended");
}

/* Finds self->record without waiting: 1 if found, 0 to wait, -1 with an exception. */
static int find(Lease *self) {
    End *end = self->end;
    HOLD(end);
    if (!end_is_open(end))
        return -1;
    if (end->end.cursor.side == AT_PRODUCER && self->record.length > end->max_message) {
        raise_too_long(self->record.length, end->max_message);
        return -1;
    }
    at_status status = at_end_find_or_explain(&end->end, &self->record);
    if (status == AT_OK || status == AT_WAIT)
        return end->in_record = status == AT_OK;
    raise_status(end, status);
    return -1;
}

/* As find, but any trouble is only a failure, and left for find to report. */
static bool try_to_find(Lease *self, bool patient) {
    End *end = self->end;
    HOLD(end);
    bool found = end->handle.shared && at_end_is_ours(&end->end) &&
                 self->record.length <= end->max_message &&
                 at_end_find(&end->end, &self->record, patient) == AT_OK;
    end->in_record |= found;
    return found;
}

bool lease_wait(Lease *self, PyObject *timeout, PyObject *abort) {
    FastPath path = fast_path_for(timeout, abort);
    /* Python does the longer spin between large records, since it lets go of the GIL for that. */
    bool spin_here = path == TRY_PATIENTLY && !self->end->handle.pacer.extra_ns;
    if (path != LEAVE_TO_PYTHON && try_to_find(self, spin_here))
        return true;
    PyObject *done = PyObject_CallMethod((PyObject *)self->end, "_await_record", "OOOO", self,
                                         spin_here ? Py_False : Py_True, timeout, abort);
    Py_XDECREF(done);
    return done != NULL;
}

bool lease_has(Lease *self, at_record_kind kind) {
    if (!lease_end(self))
        return false;
    if (self->end->in_record && self->record.kind == kind)
        return true;
    if (self->record.kind == AT_RECORD_ARRAY)
        PyErr_SetString(PyExc_TypeError, "the next message is an array, not bytes: "
                                         "use get_array() or borrow_array()");
    else if (self->record.kind == AT_RECORD_BYTES)
        PyErr_SetString(PyExc_TypeError,
                        "the next message is bytes, not an array: use get() or borrow()");
    else
        raise_status(self->end, AT_CORRUPT);
    return false;
}

Memory *lease_window(Lease *self) {
    Memory *memory = self->end->handle.memory;
    Memory *window = (Memory *)PyObject_CallFunction((PyObject *)memory_type, "Onn", memory,
                                                     self->record.payload - memory->start,
                                                     (Py_ssize_t)self->record.length);
    if (window)
        window->writable = self->end->end.cursor.side == AT_PRODUCER;
    return window;
}

static void step_over(Lease *self) {
    at_ring_advance(&self->end->end.cursor, &self->record);
    uint64_t length = self->record.length;
    self->end->handle.pacer.extra_ns = length < LARGE_COPY_BYTES ? 0 : at_spin_for_copy(length);
}

static void publish(End *end) {
    HOLD(end);
    at_end_publish(&end->end);
    end_leave_record(end);
}

bool lease_commit(Lease *self) {
    HOLD(self->end);
    if (!end_is_open(self->end))
        return false;
    step_over(self);
    publish(self->end);
    return true;
}

void copy_bytes(void *to, const void *from, size_t bytes) {
    PyThreadState *thread = bytes >= LARGE_COPY_BYTES ? PyEval_SaveThread() : NULL;
    memmove(to, from, bytes);
    if (thread)
        PyEval_RestoreThread(thread);
}

/* Copies the found record of a batch, and steps over it. */
static void transfer(Lease *self, void *to, const void *from) {
    copy_bytes(to, from, self->record.length);
    step_over(self);
    at_end *end = &self->end->end;
    if (self->record.length >= LARGE_COPY_BYTES ||
        (end->cursor.own >> AT_INDEX_COUNT_SHIFT) % BATCH_STRIDE == 0)
        at_end_publish(end);
}

/* Trouble with the ring after the first message only ends the batch, and the next call meets it. */
static int put_one(Lease *self, PyObject *message, bool first) {
    Py_buffer view;
    if (!message || PyObject_GetBuffer(message, &view, PyBUF_SIMPLE) < 0)
        return -1;
    self->record = (at_record){.kind = AT_RECORD_BYTES, .length = (uint64_t)view.len};
    int found = first ? find(self) : try_to_find(self, false);
    if (found > 0) {
        transfer(self, self->record.payload, view.buf);
        self->sent++;
    }
    PyBuffer_Release(&view);
    return found;
}

/* put_some(messages, start) -> how many went without waiting. `sent` counts them if it raises. */
static PyObject *put_some(Lease *self, PyObject *args) {
    PyObject *messages;
    Py_ssize_t start;
    int found = 0;
    if (!lease_end(self) || !PyArg_ParseTuple(args, "O!n", &PyTuple_Type, &messages, &start))
        return NULL;
    Py_ssize_t next = start, count = PyTuple_Size(messages);
    while (next < count &&
           (found = put_one(self, PyTuple_GetItem(messages, next), next == start)) > 0)
        next++;
    if (next > start)
        publish(self->end);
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

static PyObject *get_some(Lease *self, Py_ssize_t limit) {
    PyObject *messages = lease_has(self, AT_RECORD_BYTES) ? PyList_New(0) : NULL;
    Py_ssize_t count = 0;
    while (messages && get_one(self, messages) && ++count < limit && try_to_find(self, false) &&
           self->record.kind == AT_RECORD_BYTES) {
    }
    if (count) {
        PyErr_Clear(); /* Lack of memory for a later message only ends the batch. */
        publish(self->end);
    } else
        Py_CLEAR(messages);
    return messages;
}

/* lease[limit] takes the found bytes record and those right behind it, and gives the lease back.
 * It is a subscript because the interpreter runs signal handlers after a call, where an exception
 * would lose the whole batch. */
static PyObject *take_batch(Lease *self, PyObject *limit_object) {
    Py_ssize_t limit = PyNumber_AsSsize_t(limit_object, NULL);
    PyObject *messages = PyErr_Occurred() ? NULL : get_some(self, limit);
    lease_give_back(self);
    return messages;
}

static PyObject *enter(PyObject *self, PyObject *unused) { return Py_NewRef(self); }

static PyObject *leave(Lease *self, PyObject *const *args, Py_ssize_t nargs) {
    lease_give_back(self);
    return NONE();
}

PyObject *lease_find(Lease *self, PyObject *unused) {
    int found = lease_end(self) ? find(self) : -1;
    return found < 0 ? NULL : BOOL(found);
}

static PyObject *wait_method(Lease *self, PyObject *args) {
    PyObject *timeout, *abort;
    bool found = lease_end(self) && PyArg_ParseTuple(args, "OO", &timeout, &abort) &&
                 lease_wait(self, timeout, abort);
    return found ? NONE() : NULL;
}

static PyObject *plan_copy(Lease *self, PyObject *array) {
    return lease_end(self) && lease_plan_copy(self, array) ? NONE() : NULL;
}

static PyObject *put_array(Lease *self, PyObject *unused) {
    return lease_put_array(self) ? NONE() : NULL;
}

static PyObject *get_sent(Lease *self, void *unused) { return PyLong_FromSsize_t(self->sent); }

static PyObject *get_has_array(Lease *self, void *unused) {
    return BOOL(self->record.kind == AT_RECORD_ARRAY);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    METHOD("_find", lease_find, METH_NOARGS, NULL),
    METHOD("wait", wait_method, METH_VARARGS, NULL),
    METHOD("put_some", put_some, METH_VARARGS, NULL),
    METHOD("plan_copy", plan_copy, METH_O, NULL),
    METHOD("put_array", put_array, METH_NOARGS, NULL),
    METHOD("get_array", lease_get_array, METH_O, NULL),
    {0},
};

static PyGetSetDef getters[] = {
    {"sent", (getter)get_sent, NULL, NULL, NULL},
    {"has_array", (getter)get_has_array, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_getset, getters},
    {Py_mp_subscript, take_batch},
    {Py_tp_dealloc, lease_dealloc},
    {0},
};

PyType_Spec lease_spec = NATIVE_SPEC("Lease", Lease, slots);
