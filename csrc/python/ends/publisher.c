#include "../codec/pickling.h"
#include "broadcast.h"

#include <structmember.h>

/* The extra rings tell any call that waits in another thread that its end is closed. */
static void give_up(End *end) {
    at_publisher *publisher = &((BroadcastEnd *)end)->publisher;
    at_publisher_release(publisher, end->closed_on_purpose);
    at_bell_ring(&publisher->shared->slots[publisher->slowest].moved);
    at_bell_ring(&publisher->shared->joined);
}

static PyObject *claim(BroadcastEnd *self, PyObject *capacity_object) {
    uint64_t capacity = PyLong_AsUnsignedLongLong(capacity_object);
    CRITICAL_SECTION(self);
    at_broadcast *shared = PyErr_Occurred() ? NULL : shared_or_raise(self);
    if (!shared)
        return NULL;
    at_status status = at_publisher_claim(&self->publisher, shared, capacity);
    return end_claimed(&self->base, status, give_up);
}

static void *raise_never_fits(uint64_t length, uint64_t capacity) {
    return PyErr_Format(PyExc_ValueError,
                        "message of %llu bytes exceeds this broadcast's limit of %llu: "
                        "capacity_bytes is %llu, and must be over twice the largest message",
                        (unsigned long long)length,
                        (unsigned long long)at_broadcast_max_message(capacity),
                        (unsigned long long)capacity);
}

/* Sends the parts as one message: 1 if it went, 0 to wait, -1 with an exception. Dead subscribers
 * are dropped on the attempts that Python makes between its sleeps. */
static inline int send_parts(BroadcastEnd *self, at_message_kind kind, const Py_buffer *parts,
                             Py_ssize_t count, FastPath path) {
    at_message message = {.kind = (uint8_t)kind};
    for (Py_ssize_t i = 0; i < count; i++)
        message.length += (uint64_t)parts[i].len;
    CRITICAL_SECTION(self);
    if (!await_usable(self))
        return -1;
    at_publisher *publisher = &self->publisher;
    if (at_post_span(message.length) > publisher->capacity / 2) {
        raise_never_fits(message.length, publisher->capacity);
        return -1;
    }
    at_status status = path == LEAVE_TO_PYTHON
                           ? at_publisher_reserve_or_drop(publisher, &message)
                           : at_publisher_reserve(publisher, &message, path == TRY_PATIENTLY);
    if (status != AT_OK)
        return status == AT_WAIT ? 0 : (raise_status(self, status), -1);
    PyThreadState *thread = begin_copy(self, message.length);
    char *next = message.payload;
    for (Py_ssize_t i = 0; i < count; next += parts[i++].len)
        memmove(next, parts[i].buf, (size_t)parts[i].len);
    at_publisher_commit(publisher, &message);
    end_copy(self, thread);
    if (thread)
        end_leave_record(&self->base);
    return 1;
}

/* As send_parts, but with 0 it also sets *message to what Python has to send. */
static int send_object(BroadcastEnd *self, PyObject *object, FastPath path, PyObject **message) {
    Packed packed;
    if (!pack(&packed, self->base.handle.rules, object))
        return -1;
    Py_buffer part = {.buf = packed.data, .len = (Py_ssize_t)packed.size};
    int sent = path == LEAVE_TO_PYTHON || packed.parcel
                   ? 0
                   : send_parts(self, AT_MESSAGE_PICKLE, &part, 1, path);
    if (!sent && !(*message = packed_message(&packed)))
        sent = -1;
    release_packed(&packed);
    return sent;
}

static inline PyObject *put_with(BroadcastEnd *self, PyObject *object, PyObject *timeout,
                                 PyObject *abort) {
    FastPath path = fast_path_for(timeout, abort);
    PyObject *message = NULL;
    int sent = 0;
    if (!PyBytes_CheckExact(object))
        sent = send_object(self, object, path, &message);
    else if (path != LEAVE_TO_PYTHON) {
        Py_buffer part;
        PyBytes_AsStringAndSize(object, (char **)&part.buf, &part.len);
        sent = send_parts(self, AT_MESSAGE_BYTES, &part, 1, path);
    }
    if (sent)
        return sent > 0 ? NONE() : NULL;
    return PyObject_CallMethod((PyObject *)self, "_put_slowly", "ONOO", object,
                               message ? message : NONE(), timeout, abort);
}

static PyObject *put(BroadcastEnd *self, ARGS) {
    static const Signature signature = {"put", 1, 2, {"message", "timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, Py_None, Py_None};
    if (!bind(&signature, args, nargs, kwnames, given))
        return NULL;
    return put_with(self, given[0], given[1], given[2]);
}

static PyObject *put_nowait(BroadcastEnd *self, PyObject *object) {
    return put_with(self, object, small_zero, Py_None);
}

/* _send(kind, parts) -> whether it went */
static PyObject *send_packed(BroadcastEnd *self, PyObject *args) {
    int kind, sent = -1;
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "iO!", &kind, &PyTuple_Type, &tuple))
        return NULL;
    Py_ssize_t count = PyTuple_Size(tuple), got = 0;
    Py_buffer *parts = PyMem_Malloc((size_t)count * sizeof *parts);
    if (!parts)
        return PyErr_NoMemory();
    while (got < count &&
           PyObject_GetBuffer(PyTuple_GetItem(tuple, got), &parts[got], PyBUF_SIMPLE) == 0)
        got++;
    if (got == count)
        sent = send_parts(self, (at_message_kind)kind, parts, count, LEAVE_TO_PYTHON);
    while (got)
        PyBuffer_Release(&parts[--got]);
    PyMem_Free(parts);
    return sent < 0 ? NULL : BOOL(sent);
}

static PyMethodDef methods[] = {
    METHOD("put", put, WITH_KEYWORDS,
           "put($self, message, timeout=None, *, abort=None)\n--\n\n"
           "Send a copy of any picklable object to every subscriber.\n\n"
           "Raises queue.Full if an ordinary subscriber leaves no room for it in time."),
    METHOD("put_nowait", put_nowait, METH_O,
           "put_nowait($self, message, /)\n--\n\nSend now, or raise queue.Full."),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    METHOD("_claim", claim, METH_O, NULL),
    METHOD("_send", send_packed, METH_VARARGS, NULL),
    {0},
};

static PyMemberDef members[] = {
    {"_slowest", T_UINT, offsetof(BroadcastEnd, publisher.slowest), READONLY, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_members, members}, {0}};

PyType_Spec publisher_spec = NATIVE_SPEC("Publisher", BroadcastEnd, slots);
