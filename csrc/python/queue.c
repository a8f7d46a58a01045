/* Records in and out of a queue. The Python type of a payload is its kind: bytes are a plain
 * message, a tuple of buffers goes in as a parcel and comes out as one bytearray, and an int is a
 * ticket. No Python code runs while a lock is held, so a signal handler cannot deadlock on one. */
#include "native.h"

#include "../core/queue.h"

typedef struct {
    Handle handle;
    at_queue_limits limits;
    uint64_t max_message;
    at_pacer put_pacer; /* gets use the handle's */
} Queue;

static PyObject *queue_limit(Queue *self, PyObject *args) {
    unsigned long long capacity, max_count;
    if (!PyArg_ParseTuple(args, "KK", &capacity, &max_count))
        return NULL;
    self->limits = (at_queue_limits){capacity, max_count};
    self->max_message = at_ring_max_message(capacity);
    return NONE();
}

static FastPath fast_path_from(PyObject *const *args, Py_ssize_t nargs, Py_ssize_t before) {
    if (nargs == before + 2)
        return fast_path_for(args[before], args[before + 1]);
    return LEAVE_TO_PYTHON;
}

static at_status begin(Queue *self, at_turn *turn, at_side side, FastPath path) {
    at_pacer *pacer = side == AT_PRODUCER ? &self->put_pacer : &self->handle.pacer;
    return at_queue_begin(turn, self->handle.shared, self->limits, side,
                          path == TRY_PATIENTLY ? pacer : NULL);
}

/* None: wait for the ring. False: wait for the lock. */
static PyObject *not_done(Queue *self, at_status status) {
    return status == AT_WAIT   ? NONE()
           : status == AT_BUSY ? BOOL(false)
                               : raise_status(self, status);
}

/* Copies between the record and the parts, and finishes before it waits for the GIL again. */
static at_status finish(Queue *self, at_turn *turn, const Py_buffer *parts, Py_ssize_t count) {
    PyObject *memory = Py_NewRef((PyObject *)self->handle.memory);
    bool large = turn->record.length >= LARGE_COPY_BYTES && turn->record.kind != AT_RECORD_TICKET;
    PyThreadState *thread = large ? PyEval_SaveThread() : NULL;
    char *place = turn->record.payload;
    for (const Py_buffer *part = parts; part < parts + count; place += part++->len) {
        if (turn->cursor.side == AT_PRODUCER)
            memcpy(place, part->buf, (size_t)part->len);
        else
            memcpy(part->buf, place, (size_t)part->len);
    }
    at_status status = at_queue_finish(turn);
    if (thread)
        PyEval_RestoreThread(thread);
    Py_DECREF(memory);
    return status;
}

static PyObject *put_parts(Queue *self, at_record record, const Py_buffer *parts, Py_ssize_t count,
                           FastPath path) {
    HOLD(self);
    if (!shared_or_raise(self))
        return NULL;
    if (path == LEAVE_TO_PYTHON || record.length > self->max_message)
        return NONE();
    at_turn turn;
    turn.record = record;
    at_status status = begin(self, &turn, AT_PRODUCER, path);
    if (status == AT_OK)
        status = finish(self, &turn, parts, count);
    return status == AT_OK ? BOOL(true) : not_done(self, status);
}

static PyObject *put_parcel(Queue *self, PyObject *tuple, FastPath path) {
    Py_ssize_t count = PyTuple_Size(tuple), held_parts = 0;
    Py_buffer *parts = count < 0 ? NULL : PyMem_Calloc((size_t)count, sizeof *parts);
    if (!parts)
        return count < 0 ? NULL : PyErr_NoMemory();
    at_record record = {.kind = AT_RECORD_PARCEL};
    while (held_parts < count && PyObject_GetBuffer(PyTuple_GetItem(tuple, held_parts),
                                                    &parts[held_parts], PyBUF_SIMPLE) == 0)
        record.length += (uint64_t)parts[held_parts++].len;
    PyObject *result = held_parts == count ? put_parts(self, record, parts, count, path) : NULL;
    while (held_parts--)
        PyBuffer_Release(&parts[held_parts]);
    PyMem_Free(parts);
    return result;
}

/* _offer(payload, timeout, abort) -> True if it went in; see not_done. It never sleeps. */
static PyObject *queue_offer(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    if (nargs < 1)
        return PyErr_Format(PyExc_TypeError, "_offer() needs a payload");
    FastPath path = fast_path_from(args, nargs, 1);
    Py_buffer part;
    uint64_t ticket;
    at_record record;
    if (PyBytes_CheckExact(args[0])) {
        PyBytes_AsStringAndSize(args[0], (char **)&part.buf, &part.len);
        record = (at_record){.kind = AT_RECORD_BYTES, .length = (uint64_t)part.len};
    } else if (PyLong_CheckExact(args[0])) {
        ticket = PyLong_AsUnsignedLongLongMask(args[0]);
        part = (Py_buffer){.buf = &ticket, .len = sizeof ticket};
        record = (at_record){.kind = AT_RECORD_TICKET,
                             .length = at_ticket_length(self->limits.capacity)};
    } else
        return put_parcel(self, args[0], path);
    return put_parts(self, record, &part, 1, path);
}

/* _take(timeout, abort) -> a payload; see not_done. It never sleeps. */
static PyObject *queue_take(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    FastPath path = fast_path_from(args, nargs, 0);
    HOLD(self);
    if (!shared_or_raise(self))
        return NULL;
    at_turn turn;
    at_status status = path == LEAVE_TO_PYTHON ? AT_WAIT : begin(self, &turn, AT_CONSUMER, path);
    if (status != AT_OK)
        return not_done(self, status);

    uint64_t ticket;
    Py_buffer part = {.len = (Py_ssize_t)turn.record.length};
    PyObject *payload = NULL;
    if (turn.record.kind == AT_RECORD_BYTES) {
        if ((payload = PyBytes_FromStringAndSize(NULL, part.len)))
            part.buf = PyBytes_AsString(payload);
    } else if (turn.record.kind == AT_RECORD_PARCEL) {
        if ((payload = PyByteArray_FromStringAndSize(NULL, part.len)))
            part.buf = PyByteArray_AsString(payload);
    } else if (turn.record.kind == AT_RECORD_TICKET && turn.record.length >= sizeof ticket)
        part = (Py_buffer){.buf = &ticket, .len = sizeof ticket};
    if (!part.buf) {
        at_queue_cancel(&turn);
        return PyErr_Occurred() ? NULL : raise_status(self, AT_CORRUPT);
    }
    if ((status = finish(self, &turn, &part, 1)) != AT_OK) {
        Py_XDECREF(payload);
        return raise_status(self, status);
    }
    return payload ? payload : PyLong_FromUnsignedLongLong(ticket);
}

static PyMethodDef methods[] = {
    METHOD("_limit", queue_limit, METH_VARARGS, NULL),
    METHOD("_offer", queue_offer, METH_FASTCALL, NULL),
    METHOD("_take", queue_take, METH_FASTCALL, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

static PyType_Spec queue_spec = NATIVE_SPEC("Queue", Queue, slots);

bool install_queue(PyObject *module) { return add_type(module, &queue_spec, handle_type); }
