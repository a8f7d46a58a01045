#include "ring_block.h"

/* A batch publishes this often, so that the peer can work alongside. */
#define BATCH_STRIDE 64

PyTypeObject *ring_block_type;

static bool take_end(RingBlock *self) {
    End *end = self->base.end;
    CRITICAL_SECTION(end);
    if (!end_check_open(end))
        return false;
    if (end->in_block)
        return PyErr_Format(PyExc_RuntimeError,
                            "this end is in use by another thread, task or open block: "
                            "a ring's end serves one caller at a time");
    block_take_end(&self->base);
    return true;
}

static bool begin(Block *block) {
    RingBlock *self = (RingBlock *)block;
    if (!take_end(self))
        return false;
    if (!block->timeout || end_of(self)->core.cursor.side == AT_CONSUMER)
        return true;
    if (self->wanted.kind == AT_RECORD_ARRAY)
        return ring_plan_array(self, self->wanted.size, self->wanted.dtype);
    self->record = (at_record){.kind = AT_RECORD_BYTES,
                               .length = PyLong_AsUnsignedLongLong(self->wanted.size)};
    return !PyErr_Occurred();
}

/* Finds self->record without waiting: 1 if found, 0 to wait, -1 with an exception. */
static int find_or_explain(RingBlock *self) {
    RingEnd *end = end_of(self);
    CRITICAL_SECTION(end);
    if (!end_check_open(&end->base))
        return -1;
    if (end->core.cursor.side == AT_PRODUCER && self->record.length > end->max_message) {
        raise_too_long(self->record.length, end->max_message);
        return -1;
    }
    at_status status = at_end_find_or_explain(&end->core, &self->record);
    if (status == AT_OK || status == AT_WAIT)
        return end->base.in_record = status == AT_OK;
    raise_status(end, status);
    return -1;
}

/* Any trouble is only a failure here, and is left for find_or_explain to report. */
static bool try_to_find(RingBlock *self, bool patient) {
    RingEnd *end = end_of(self);
    CRITICAL_SECTION(end);
    bool found = end_is_open(&end->base) && self->record.length <= end->max_message &&
                 at_end_find(&end->core, &self->record, patient) == AT_OK;
    end->base.in_record |= found;
    return found;
}

static int find(Block *block, FastPath path) {
    RingBlock *self = (RingBlock *)block;
    return path == LEAVE_TO_PYTHON ? find_or_explain(self)
                                   : try_to_find(self, path == TRY_PATIENTLY);
}

bool ring_block_has(RingBlock *self, at_record_kind kind) {
    if (!block_check_open(&self->base))
        return false;
    if (self->base.end->in_record && self->record.kind == kind)
        return true;
    if (self->record.kind == AT_RECORD_ARRAY)
        PyErr_SetString(PyExc_TypeError, "the next message is an array, not bytes: "
                                         "use get_array() or borrow_array()");
    else if (self->record.kind == AT_RECORD_BYTES)
        PyErr_SetString(PyExc_TypeError,
                        "the next message is bytes, not an array: use get() or borrow()");
    else
        raise_status(end_of(self), AT_CORRUPT);
    return false;
}

Memory *ring_block_window(RingBlock *self) {
    Memory *window = block_window(&self->base, self->record.payload, self->record.length);
    if (window)
        window->writable = end_of(self)->core.cursor.side == AT_PRODUCER;
    return window;
}

static void step_over(RingBlock *self) {
    at_ring_advance(&end_of(self)->core.cursor, &self->record);
    uint64_t length = self->record.length;
    self->base.end->handle.pacer.extra_ns =
        length < LARGE_COPY_BYTES ? 0 : at_spin_for_copy(length);
}

static void publish(RingEnd *end) {
    CRITICAL_SECTION(end);
    at_end_publish(&end->core);
    end_leave_record(&end->base);
}

bool ring_block_commit(RingBlock *self) {
    CRITICAL_SECTION(end_of(self));
    if (!end_check_open(self->base.end))
        return false;
    step_over(self);
    publish(end_of(self));
    return true;
}

static PyObject *view_bytes(RingBlock *self) {
    Memory *window = ring_block_has(self, AT_RECORD_BYTES) ? ring_block_window(self) : NULL;
    PyObject *view = window ? PyMemoryView_FromObject((PyObject *)window) : NULL;
    Py_XDECREF((PyObject *)window);
    return view;
}

static PyObject *show(Block *block) {
    RingBlock *self = (RingBlock *)block;
    block->view = self->wanted.kind == AT_RECORD_ARRAY ? ring_view_array(self) : view_bytes(self);
    return Py_XNewRef(block->view);
}

static bool commit(Block *block) { return ring_block_commit((RingBlock *)block); }

RingBlock *ring_block_new(RingEnd *end, PyObject *timeout, PyObject *abort) {
    static const BlockSteps steps = {begin, find, show, commit};
    return (RingBlock *)block_new(ring_block_type, &steps, &end->base, timeout, abort);
}

static void dealloc(RingBlock *self) {
    Py_XDECREF(self->wanted.size);
    Py_XDECREF(self->wanted.dtype);
    Py_XDECREF(self->prefix);
    Py_XDECREF(self->source);
    Py_XDECREF(self->planned.dtype);
    block_dealloc(&self->base);
}

void copy_bytes(void *to, const void *from, size_t bytes) {
    PyThreadState *thread = bytes >= LARGE_COPY_BYTES ? PyEval_SaveThread() : NULL;
    memmove(to, from, bytes);
    if (thread)
        PyEval_RestoreThread(thread);
}

/* Copies the found record of a batch, and steps over it. */
static void transfer(RingBlock *self, void *to, const void *from) {
    copy_bytes(to, from, self->record.length);
    step_over(self);
    at_end *end = &end_of(self)->core;
    if (self->record.length >= LARGE_COPY_BYTES ||
        (end->cursor.own >> AT_INDEX_COUNT_SHIFT) % BATCH_STRIDE == 0)
        at_end_publish(end);
}

/* Trouble with the ring after the first message only ends the batch, and the next call meets it. */
static int put_one(RingBlock *self, PyObject *message, bool first) {
    Py_buffer view;
    if (!message || PyObject_GetBuffer(message, &view, PyBUF_SIMPLE) < 0)
        return -1;
    self->record = (at_record){.kind = AT_RECORD_BYTES, .length = (uint64_t)view.len};
    int found = first ? find_or_explain(self) : try_to_find(self, false);
    if (found > 0) {
        transfer(self, self->record.payload, view.buf);
        self->sent++;
    }
    PyBuffer_Release(&view);
    return found;
}

/* put_some(messages, start) -> how many went without waiting. `sent` counts them if it raises. */
static PyObject *put_some(RingBlock *self, PyObject *args) {
    PyObject *messages;
    Py_ssize_t start;
    int found = 0;
    if (!block_check_open(&self->base) ||
        !PyArg_ParseTuple(args, "O!n", &PyTuple_Type, &messages, &start))
        return NULL;
    Py_ssize_t next = start, count = PyTuple_Size(messages);
    while (next < count &&
           (found = put_one(self, PyTuple_GetItem(messages, next), next == start)) > 0)
        next++;
    if (next > start)
        publish(end_of(self));
    return found < 0 ? NULL : PyLong_FromSsize_t(next - start);
}

static bool get_one(RingBlock *self, PyObject *messages) {
    PyObject *message = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)self->record.length);
    bool kept = message && PyList_Append(messages, message) == 0;
    if (kept)
        transfer(self, PyBytes_AsString(message), self->record.payload);
    Py_XDECREF(message);
    return kept;
}

static PyObject *get_some(RingBlock *self, Py_ssize_t limit) {
    PyObject *messages = ring_block_has(self, AT_RECORD_BYTES) ? PyList_New(0) : NULL;
    Py_ssize_t count = 0;
    while (messages && get_one(self, messages) && ++count < limit && try_to_find(self, false) &&
           self->record.kind == AT_RECORD_BYTES) {
    }
    if (count) {
        PyErr_Clear(); /* Lack of memory for a later message only ends the batch. */
        publish(end_of(self));
    } else
        Py_CLEAR(messages);
    return messages;
}

/* block[limit] takes the found bytes record and those right behind it, and ends the block.
 * It is a subscript because the interpreter runs signal handlers after a call, where an exception
 * would lose the whole batch. */
static PyObject *take_batch(RingBlock *self, PyObject *limit_object) {
    Py_ssize_t limit = PyNumber_AsSsize_t(limit_object, NULL);
    PyObject *messages = PyErr_Occurred() ? NULL : get_some(self, limit);
    block_abandon(&self->base);
    return messages;
}

static PyObject *wait_method(RingBlock *self, PyObject *args) {
    PyObject *timeout, *abort;
    bool found = block_check_open(&self->base) && PyArg_ParseTuple(args, "OO", &timeout, &abort) &&
                 block_wait(&self->base, timeout, abort);
    return found ? NONE() : NULL;
}

static PyObject *plan_copy(RingBlock *self, PyObject *array) {
    return block_check_open(&self->base) && ring_plan_copy(self, array) ? NONE() : NULL;
}

static PyObject *put_array(RingBlock *self, PyObject *unused) {
    return ring_put_array(self) ? NONE() : NULL;
}

static PyObject *get_sent(RingBlock *self, void *unused) { return PyLong_FromSsize_t(self->sent); }

static PyObject *get_has_array(RingBlock *self, void *unused) {
    return BOOL(self->record.kind == AT_RECORD_ARRAY);
}

static PyMethodDef methods[] = {
    METHOD("wait", wait_method, METH_VARARGS, NULL),
    METHOD("put_some", put_some, METH_VARARGS, NULL),
    METHOD("plan_copy", plan_copy, METH_O, NULL),
    METHOD("put_array", put_array, METH_NOARGS, NULL),
    METHOD("get_array", ring_get_array, METH_O, NULL),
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
    {Py_tp_dealloc, dealloc},
    {0},
};

PyType_Spec ring_block_spec = BLOCK_SPEC("RingBlock", RingBlock, slots);
