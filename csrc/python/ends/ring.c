#include "ring_block.h"

#include "../base/ndarray.h"

static inline bool is_idle(RingEnd *self) {
    return end_is_open(&self->base) && !self->base.in_block;
}

static void give_up(End *end) {
    at_end *core = &((RingEnd *)end)->core;
    at_end_release(core, end->closed_on_purpose);
    if (end->in_block) /* A waiting call finds out now that its end is closed. */
        at_bell_ring(&core->cursor.ring->moved[at_other(core->cursor.side)]);
}

static PyObject *claim(RingEnd *self, PyObject *args) {
    unsigned long long capacity;
    int side, in_buffer;
    if (!PyArg_ParseTuple(args, "Kip", &capacity, &side, &in_buffer))
        return NULL;
    CRITICAL_SECTION(self);
    at_ring *ring = shared_or_raise(self);
    if (!ring)
        return NULL;
    self->max_message = at_ring_max_message(capacity);
    at_status status = at_end_claim(&self->core, ring, capacity, (at_side)side, in_buffer);
    return end_claimed(&self->base, status, give_up);
}

static void dealloc(RingEnd *self) {
    forget_dtype(&self->last_dtype);
    end_dealloc(&self->base);
}

static PyObject *get_reported_peer(RingEnd *self, void *unused) {
    CRITICAL_SECTION(self);
    return end_check_open(&self->base) ? PyLong_FromUnsignedLong(self->core.reported_peer) : NULL;
}

static inline bool put_at_once(RingEnd *self, const void *data, Py_ssize_t length, bool patient) {
    CRITICAL_SECTION(self);
    at_record record = {.kind = AT_RECORD_BYTES, .length = (uint64_t)length};
    if (!is_idle(self) || length >= LARGE_COPY_BYTES || record.length > self->max_message ||
        at_end_find(&self->core, &record, patient) != AT_OK)
        return false;
    memmove(record.payload, data, record.length);
    at_ring_advance(&self->core.cursor, &record);
    at_end_publish(&self->core);
    return true;
}

/* As put_at_once, or -1 with an exception.
 *
 * Stores queue up behind a publish until it has reached the cache. If they touch too many lines
 * the processor stalls, and a stream runs at half its speed. How many lines a frame touches depends
 * on where the process's stack began. So a put of bytes does without this frame and its view. */
__attribute__((noinline)) static int put_buffer(RingEnd *self, PyObject *data, bool patient) {
    Py_buffer view;
    if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) < 0)
        return -1;
    bool done = put_at_once(self, view.buf, view.len, patient);
    PyBuffer_Release(&view);
    return done;
}

static inline PyObject *put_with(RingEnd *self, PyObject *data, PyObject *timeout,
                                 PyObject *abort) {
    FastPath path = fast_path_for(timeout, abort);
    int done = 0;
    if (path != LEAVE_TO_PYTHON && PyBytes_CheckExact(data))
        done = put_at_once(self, PyBytes_AsString(data), Py_SIZE(data), path == TRY_PATIENTLY);
    else if (path != LEAVE_TO_PYTHON)
        done = put_buffer(self, data, path == TRY_PATIENTLY);
    if (done)
        return done > 0 ? NONE() : NULL;
    return PyObject_CallMethod((PyObject *)self, "_put_slowly", "OOO", data, timeout, abort);
}

static PyObject *put(RingEnd *self, ARGS) {
    static const Signature signature = {"put", 1, 2, {"data", "timeout", "abort"}};
    if (nargs == 1 && !kwnames) /* This spares the stack too: see put_buffer. */
        return put_with(self, args[0], Py_None, Py_None);
    PyObject *given[MAX_PARAMETERS] = {NULL, Py_None, Py_None};
    if (!bind(&signature, args, nargs, kwnames, given))
        return NULL;
    return put_with(self, given[0], given[1], given[2]);
}

static PyObject *put_nowait(RingEnd *self, PyObject *data) {
    return put_with(self, data, small_zero, Py_None);
}

/* False if Python must take over; otherwise *message is the result, or NULL with an exception. */
static inline bool get_at_once(RingEnd *self, bool patient, PyObject **message) {
    CRITICAL_SECTION(self);
    at_record record = {0};
    if (!is_idle(self) || at_end_find(&self->core, &record, patient) != AT_OK ||
        record.kind != AT_RECORD_BYTES || record.length >= LARGE_COPY_BYTES)
        return false;
    if ((*message = PyBytes_FromStringAndSize(record.payload, (Py_ssize_t)record.length))) {
        at_ring_advance(&self->core.cursor, &record);
        at_end_publish(&self->core);
    }
    return true;
}

static inline PyObject *get_with(RingEnd *self, PyObject *timeout, PyObject *abort) {
    FastPath path = fast_path_for(timeout, abort);
    PyObject *message;
    if (path != LEAVE_TO_PYTHON && get_at_once(self, path == TRY_PATIENTLY, &message))
        return message;
    return PyObject_CallMethod((PyObject *)self, "_get_slowly", "OO", timeout, abort);
}

static PyObject *get(RingEnd *self, ARGS) {
    static const Signature signature = {"get", 0, 1, {"timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_None, Py_None};
    return bind(&signature, args, nargs, kwnames, given) ? get_with(self, given[0], given[1])
                                                         : NULL;
}

static PyObject *get_nowait(RingEnd *self, PyObject *unused) {
    return get_with(self, small_zero, Py_None);
}

static PyObject *next_message(RingEnd *self) {
    PyObject *message;
    if (get_at_once(self, true, &message))
        return message;
    return PyObject_CallMethod((PyObject *)self, "_next_slowly", NULL);
}

/* _call() -> a block for one call */
static PyObject *call_block(RingEnd *self, PyObject *unused) {
    return (PyObject *)ring_block_new(self, NULL, NULL);
}

/* _in_place(kind, size, dtype, timeout, abort) -> a block for the user */
static PyObject *in_place(RingEnd *self, PyObject *const *args, Py_ssize_t nargs) {
    long kind = expect_arguments(nargs, 5) ? PyLong_AsLong(args[0]) : -1;
    RingBlock *block = PyErr_Occurred() ? NULL : ring_block_new(self, args[3], args[4]);
    if (block) {
        block->wanted.kind = (at_record_kind)kind;
        block->wanted.size = Py_NewRef(args[1]);
        block->wanted.dtype = Py_NewRef(args[2]);
    }
    return (PyObject *)block;
}

static RingBlock *begin_call(RingEnd *self) {
    RingBlock *block = ring_block_new(self, NULL, NULL);
    if (block && !block_begin(&block->base))
        Py_CLEAR(block);
    return block;
}

/* A traceback may refer to the block, so dropping it would not be enough. */
static void end_call(RingBlock *block) {
    if (block)
        block_abandon(&block->base);
    Py_XDECREF((PyObject *)block);
}

static PyObject *put_array(RingEnd *self, ARGS) {
    static const Signature signature = {"put_array", 1, 2, {"array", "timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, Py_None, Py_None};
    RingBlock *block = bind(&signature, args, nargs, kwnames, given) ? begin_call(self) : NULL;
    bool sent = block && ring_plan_copy(block, given[0]) &&
                block_wait(&block->base, given[1], given[2]) && ring_put_array(block);
    end_call(block);
    return sent ? NONE() : NULL;
}

static PyObject *get_array(RingEnd *self, ARGS) {
    static const Signature signature = {"get_array", 0, 1, {"timeout", "out", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_None, Py_None, Py_None};
    RingBlock *block = bind(&signature, args, nargs, kwnames, given) ? begin_call(self) : NULL;
    bool found = block && block_wait(&block->base, given[0], given[2]);
    PyObject *array = found ? ring_get_array(block, given[1]) : NULL;
    end_call(block);
    return array;
}

static PyObject *is_ready(RingEnd *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    return end_check_open(&self->base) ? BOOL(at_end_is_ready(&self->core)) : NULL;
}

static PyMethodDef end_methods[] = {
    METHOD("_claim", claim, METH_VARARGS, NULL),
    METHOD("_call", call_block, METH_NOARGS, NULL),
    METHOD("_in_place", in_place, METH_FASTCALL, NULL),
    {0},
};

static PyMethodDef producer_methods[] = {
    METHOD("put", put, WITH_KEYWORDS,
           "put($self, data, timeout=None, *, abort=None)\n--\n\n"
           "Send a copy of a bytes-like object. Raises queue.Full on timeout."),
    METHOD("put_nowait", put_nowait, METH_O,
           "put_nowait($self, data, /)\n--\n\nSend now, or raise queue.Full."),
    METHOD("put_array", put_array, WITH_KEYWORDS,
           "put_array($self, array, timeout=None, *, abort=None)\n--\n\n"
           "Send a copy of an array, with its dtype, shape and order."),
    {0},
};

static PyMethodDef consumer_methods[] = {
    METHOD("_is_ready", is_ready, METH_NOARGS, NULL),
    METHOD("get", get, WITH_KEYWORDS,
           "get($self, timeout=None, *, abort=None)\n--\n\n"
           "Return the next message as bytes. Raises queue.Empty on timeout."),
    METHOD("get_nowait", get_nowait, METH_NOARGS,
           "get_nowait($self)\n--\n\nReturn a message now, or raise queue.Empty."),
    METHOD("get_array", get_array, WITH_KEYWORDS,
           "get_array($self, timeout=None, *, out=None, abort=None)\n--\n\n"
           "Return the next message as a new array, or copy it into `out` and return that.\n\n"
           "An `out` that is read-only, or of another shape or dtype, leaves the message."),
    {0},
};

static PyGetSetDef getters[] = {{"_reported_peer", (getter)get_reported_peer, NULL, NULL, NULL},
                                {0}};

static PyType_Slot end_slots[] = {
    {Py_tp_methods, end_methods}, {Py_tp_getset, getters}, {Py_tp_dealloc, dealloc}, {0}};
static PyType_Slot producer_slots[] = {{Py_tp_methods, producer_methods}, {0}};
static PyType_Slot consumer_slots[] = {
    {Py_tp_methods, consumer_methods},
    {Py_tp_iter, PyObject_SelfIter},
    {Py_tp_iternext, next_message},
    {0},
};

static PyType_Spec end_spec = NATIVE_SPEC("RingEnd", RingEnd, end_slots);
static PyType_Spec producer_spec = NATIVE_SPEC("Producer", RingEnd, producer_slots);
static PyType_Spec consumer_spec = NATIVE_SPEC("Consumer", RingEnd, consumer_slots);

bool install_ring(PyObject *module) {
    PyTypeObject *base = add_type(module, &end_spec, end_type);
    return base && PyModule_AddFunctions(module, ndarray_functions) == 0 &&
           (ring_block_type = add_type(module, &ring_block_spec, block_type)) &&
           add_type(module, &producer_spec, base) && add_type(module, &consumer_spec, base);
}
