#include "lease.h"

#include "../base/ndarray.h"

bool end_is_open(End *self) {
    if (!shared_or_raise(self))
        return false;
    if (!at_end_is_ours(&self->end))
        PyErr_SetString(PyExc_RuntimeError, "this end was inherited by fork and belongs to the "
                                            "parent: claim one from the ring in this process");
    return at_end_is_ours(&self->end);
}

static inline bool is_idle(End *self) {
    return self->handle.shared && !self->leased && at_end_is_ours(&self->end);
}

static void give_up_role(End *self) {
    if (!self->handle.memory)
        return;
    if (self->end.role) {
        at_end_release(&self->end, self->closed_on_purpose);
        if (self->leased) /* A waiting call finds out now that its end is closed. */
            at_bell_ring(&self->end.cursor.ring->moved[at_other(self->end.cursor.side)]);
    }
    handle_drop_memory(&self->handle);
}

void end_leave_record(End *self) {
    self->in_record = false;
    if (!self->handle.shared)
        give_up_role(self);
}

static PyObject *end_claim(End *self, PyObject *args) {
    unsigned long long capacity;
    int side, in_buffer;
    if (!PyArg_ParseTuple(args, "Kip", &capacity, &side, &in_buffer))
        return NULL;
    HOLD(self);
    at_ring *ring = shared_or_raise(self);
    if (!ring)
        return NULL;
    at_end end;
    at_status status = at_end_claim(&end, ring, capacity, (at_side)side, in_buffer);
    if (status != AT_OK) {
        handle_drop_memory(&self->handle);
        return raise_status(self, status);
    }
    self->end = end;
    self->max_message = at_ring_max_message(capacity);
    return NONE();
}

static void close_end(End *self, bool on_purpose) {
    HOLD(self);
    if (self->handle.shared) {
        self->handle.shared = NULL;
        self->closed_on_purpose = on_purpose;
        if (!self->in_record)
            give_up_role(self);
    }
}

/* `with` is native, so that no Ctrl-C can leave the role held. */
static PyObject *end_enter(End *self, PyObject *unused) {
    HOLD(self);
    return end_is_open(self) ? Py_NewRef((PyObject *)self) : NULL;
}

static PyObject *end_exit(End *self, PyObject *const *args, Py_ssize_t nargs) {
    close_end(self, nargs && args[0] == Py_None);
    return PyObject_CallMethod((PyObject *)self, "_after_close", NULL);
}

static void end_dealloc(End *self) {
    give_up_role(self);
    forget_dtype(&self->last_dtype);
    handle_dealloc((PyObject *)self);
}

static PyObject *get_reported_peer(End *self, void *unused) {
    HOLD(self);
    return end_is_open(self) ? PyLong_FromUnsignedLong(self->end.reported_peer) : NULL;
}

static inline bool put_at_once(End *self, const void *data, Py_ssize_t length, bool patient) {
    HOLD(self);
    at_record record = {.kind = AT_RECORD_BYTES, .length = (uint64_t)length};
    if (!is_idle(self) || length >= LARGE_COPY_BYTES || record.length > self->max_message ||
        at_end_find(&self->end, &record, patient) != AT_OK)
        return false;
    memmove(record.payload, data, record.length);
    at_ring_advance(&self->end.cursor, &record);
    at_end_publish(&self->end);
    return true;
}

/* As put_at_once, or -1 with an exception.
 *
 * Stores queue up behind a publish until it has reached the cache. If they touch too many lines
 * the processor stalls, and a stream runs at half its speed. How many lines a frame touches depends
 * on where the process's stack began. So a put of bytes does without this frame and its view. */
__attribute__((noinline)) static int put_buffer(End *self, PyObject *data, bool patient) {
    Py_buffer view;
    if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) < 0)
        return -1;
    bool done = put_at_once(self, view.buf, view.len, patient);
    PyBuffer_Release(&view);
    return done;
}

static inline PyObject *put_with(End *self, PyObject *data, PyObject *timeout, PyObject *abort) {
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

static PyObject *put(End *self, ARGS) {
    static const Signature signature = {"put", 1, 2, {"data", "timeout", "abort"}};
    if (nargs == 1 && !kwnames) /* This spares the stack too: see put_buffer. */
        return put_with(self, args[0], Py_None, Py_None);
    PyObject *given[MAX_PARAMETERS] = {NULL, Py_None, Py_None};
    if (!bind(&signature, args, nargs, kwnames, given))
        return NULL;
    return put_with(self, given[0], given[1], given[2]);
}

static PyObject *put_nowait(End *self, PyObject *data) {
    return put_with(self, data, small_zero, Py_None);
}

/* False if Python must take over; otherwise *message is the result, or NULL with an exception. */
static inline bool get_at_once(End *self, bool patient, PyObject **message) {
    HOLD(self);
    at_record record = {0};
    if (!is_idle(self) || at_end_find(&self->end, &record, patient) != AT_OK ||
        record.kind != AT_RECORD_BYTES || record.length >= LARGE_COPY_BYTES)
        return false;
    if ((*message = PyBytes_FromStringAndSize(record.payload, (Py_ssize_t)record.length))) {
        at_ring_advance(&self->end.cursor, &record);
        at_end_publish(&self->end);
    }
    return true;
}

static inline PyObject *get_with(End *self, PyObject *timeout, PyObject *abort) {
    FastPath path = fast_path_for(timeout, abort);
    PyObject *message;
    if (path != LEAVE_TO_PYTHON && get_at_once(self, path == TRY_PATIENTLY, &message))
        return message;
    return PyObject_CallMethod((PyObject *)self, "_get_slowly", "OO", timeout, abort);
}

static PyObject *get(End *self, ARGS) {
    static const Signature signature = {"get", 0, 1, {"timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_None, Py_None};
    return bind(&signature, args, nargs, kwnames, given) ? get_with(self, given[0], given[1])
                                                         : NULL;
}

static PyObject *get_nowait(End *self, PyObject *unused) {
    return get_with(self, small_zero, Py_None);
}

static PyObject *next_message(End *self) {
    PyObject *message;
    if (get_at_once(self, true, &message))
        return message;
    return PyObject_CallMethod((PyObject *)self, "_next_slowly", NULL);
}

static PyObject *end_lease(End *self, PyObject *unused) { return (PyObject *)lease_new(self); }

/* A traceback may refer to the lease, so dropping it would not be enough. */
static void finish(Lease *lease) {
    if (lease)
        lease_give_back(lease);
    Py_XDECREF((PyObject *)lease);
}

static PyObject *put_array(End *self, ARGS) {
    static const Signature signature = {"put_array", 1, 2, {"array", "timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, Py_None, Py_None};
    Lease *lease = bind(&signature, args, nargs, kwnames, given) ? lease_new(self) : NULL;
    bool sent = lease && lease_plan_copy(lease, given[0]) &&
                lease_wait(lease, given[1], given[2]) && lease_put_array(lease);
    finish(lease);
    return sent ? NONE() : NULL;
}

static PyObject *get_array(End *self, ARGS) {
    static const Signature signature = {"get_array", 0, 1, {"timeout", "out", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_None, Py_None, Py_None};
    Lease *lease = bind(&signature, args, nargs, kwnames, given) ? lease_new(self) : NULL;
    bool found = lease && lease_wait(lease, given[0], given[2]);
    PyObject *array = found ? lease_get_array(lease, given[1]) : NULL;
    finish(lease);
    return array;
}

static PyObject *is_ready(End *self, PyObject *unused) {
    HOLD(self);
    return end_is_open(self) ? BOOL(at_end_is_ready(&self->end)) : NULL;
}

static PyMethodDef end_methods[] = {
    METHOD("_claim", end_claim, METH_VARARGS, NULL),
    METHOD("__enter__", end_enter, METH_NOARGS, NULL),
    METHOD("__exit__", end_exit, METH_FASTCALL, NULL),
    METHOD("_lease", end_lease, METH_NOARGS, NULL),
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
    {Py_tp_methods, end_methods}, {Py_tp_getset, getters}, {Py_tp_dealloc, end_dealloc}, {0}};
static PyType_Slot producer_slots[] = {{Py_tp_methods, producer_methods}, {0}};
static PyType_Slot consumer_slots[] = {
    {Py_tp_methods, consumer_methods},
    {Py_tp_iter, PyObject_SelfIter},
    {Py_tp_iternext, next_message},
    {0},
};

static PyType_Spec end_spec = NATIVE_SPEC("End", End, end_slots);
static PyType_Spec producer_spec = NATIVE_SPEC("Producer", End, producer_slots);
static PyType_Spec consumer_spec = NATIVE_SPEC("Consumer", End, consumer_slots);

PyTypeObject *end_type, *lease_type;

bool install_ring(PyObject *module) {
    return PyModule_AddFunctions(module, ndarray_functions) == 0 &&
           (lease_type = add_type(module, &lease_spec, NULL)) &&
           add_type(module, &block_spec, NULL) &&
           (end_type = add_type(module, &end_spec, handle_type)) &&
           add_type(module, &producer_spec, end_type) && add_type(module, &consumer_spec, end_type);
}
