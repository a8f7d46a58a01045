/* The type of queue.h, and what a handle does besides moving messages. */
#include "queue.h"

#include <structmember.h>

Absence release_gil(Queue *self) {
    self->calls_without_gil++;
    PyObject *memory = Py_NewRef((PyObject *)self->handle.memory);
    return (Absence){memory, PyEval_SaveThread()};
}

void restore_gil(Queue *self, Absence absence) {
    PyEval_RestoreThread(absence.thread);
    if (!--self->calls_without_gil && !self->handle.shared)
        at_queue_leave(&self->user);
    Py_DECREF(absence.memory);
}

PyObject *queue_outcome(Queue *self, const at_turn *turn, at_queue_status status) {
    if (status == AT_QUEUE_NO_TOKEN)
        return raise_status(self, AT_NO_TOKEN);
    if (status < AT_QUEUE_SHUT)
        return PyLong_FromLong(status);
    if (status != AT_QUEUE_FAILED)
        return raise_status(self, status == AT_QUEUE_SHUT ? AT_CLOSED : AT_CORRUPT);
    if (turn->growth.bytes) /* The caller has other places to try. */
        return PyLong_FromLong(-turn->error);
    PyObject *error = PyObject_CallMethod((PyObject *)self, "_chunk_error", "ii", turn->error,
                                          (int)(turn->failed_chunk & AT_CHUNK_ON_DISK));
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *effective_timeout(PyObject *block, PyObject *timeout) {
    int blocks = block == Py_True ? 1 : PyObject_IsTrue(block);
    return blocks < 0 ? NULL : blocks ? timeout : small_zero;
}

bool read_growth(PyObject *const *args, at_growth *growth) {
    *growth = (at_growth){PyLong_AsUnsignedLongLong(args[0]), args[1] == Py_True};
    return !PyErr_Occurred();
}

/* _shape(home_bytes, capacity, max_count, from_version_1, (stem, stem on disk)) */
static PyObject *queue_shape(Queue *self, PyObject *args) {
    unsigned long long home_bytes, capacity, max_count;
    int from_version_1;
    const char *stem[2];
    PyObject *folders;
    if (!PyArg_ParseTuple(args, "KKKpO!", &home_bytes, &capacity, &max_count, &from_version_1,
                          &PyTuple_Type, &folders) ||
        !PyArg_ParseTuple(folders, "yy", &stem[0], &stem[1]))
        return NULL;
    HOLD(self);
    if (!shared_or_raise(self))
        return NULL;
    if (self->folders || sizeof(at_queue) + home_bytes > (size_t)self->handle.memory->size)
        return PyErr_Format(PyExc_ValueError, "a queue is shaped once, to fit its memory");
    self->user.queue = self->handle.shared;
    self->user.shape =
        (at_queue_shape){home_bytes, capacity, max_count, from_version_1, {stem[0], stem[1]}};
    self->folders = Py_NewRef(folders);
    return NONE();
}

static bool measure(Queue *self, at_queue_fill *fill) {
    HOLD(self);
    return queue_is_usable(self) &&
           (at_queue_measure(&self->user, fill) == AT_QUEUE_OK || raise_status(self, AT_CORRUPT));
}

/* _measure() -> the fields of a Fill, which is in _channels/queue/chunks.py */
static PyObject *queue_measure(Queue *self, PyObject *unused) {
    at_queue_fill fill;
    if (!measure(self, &fill))
        return NULL;
    bool grown = fill.head.at.chunk != AT_CHUNK_HOME || fill.tail.at.chunk != AT_CHUNK_HOME;
    typedef unsigned long long K;
    return Py_BuildValue("KKKKNN", (K)(fill.tail.messages - fill.head.messages),
                         (K)(fill.tail.bytes - fill.head.bytes), (K)fill.tail.bytes,
                         (K)fill.chunk_bytes, BOOL(grown), BOOL(fill.shut));
}

static PyObject *queue_qsize(Queue *self, PyObject *unused) {
    at_queue_fill fill;
    return measure(self, &fill)
               ? PyLong_FromUnsignedLongLong(fill.tail.messages - fill.head.messages)
               : NULL;
}

static PyObject *queue_empty(Queue *self, PyObject *unused) {
    at_queue_fill fill;
    return measure(self, &fill) ? BOOL(fill.tail.messages == fill.head.messages) : NULL;
}

static PyObject *queue_full(Queue *self, PyObject *unused) {
    at_queue_fill fill;
    return measure(self, &fill) ? BOOL(fill.full) : NULL;
}

/* _sent() -> how many messages have ever been put */
static PyObject *queue_sent(Queue *self, PyObject *unused) {
    at_queue_fill fill;
    return measure(self, &fill) ? PyLong_FromUnsignedLongLong(fill.tail.messages) : NULL;
}

/* _shrink(mode) -> an at_queue_status. Nobody needs to hear of a failure to shrink. */
static PyObject *queue_shrink(Queue *self, PyObject *mode_object) {
    long mode = PyLong_AsLong(mode_object);
    HOLD(self);
    if (PyErr_Occurred() || !queue_is_usable(self))
        return NULL;
    Absence absence = release_gil(self);
    at_queue_status status = at_queue_shrink(&self->user, (at_shrink_mode)mode);
    restore_gil(self, absence);
    return PyLong_FromLong(status);
}

static void let_go(Queue *self) {
    if (self->lingering && self->handle.shared && at_token_if_taken())
        at_queue_shrink(&self->user, AT_SHRINK_NOW);
    if (!self->calls_without_gil)
        at_queue_leave(&self->user);
    handle_drop_memory(&self->handle);
}

static PyObject *queue_let_go(Queue *self, PyObject *unused) {
    HOLD(self);
    let_go(self);
    return NONE();
}

static void queue_dealloc(Queue *self) {
    self->calls_without_gil = 0; /* They were those of threads that a fork has left behind. */
    let_go(self);
    Py_CLEAR(self->folders);
    handle_dealloc((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD(
        "put", queue_put, WITH_KEYWORDS,
        "put($self, obj, block=True, timeout=None, *, abort=None)\n--\n\n"
        "Pickle the object now and send it. Raises queue.Full if a bound leaves no room in time."),
    METHOD("get", queue_get, WITH_KEYWORDS,
           "get($self, block=True, timeout=None, *, abort=None)\n--\n\n"
           "Return the next object. Raises queue.Empty on timeout."),
    METHOD("qsize", queue_qsize, METH_NOARGS,
           "qsize($self, /)\n--\n\nHow many messages wait. This is a snapshot."),
    METHOD("empty", queue_empty, METH_NOARGS,
           "empty($self, /)\n--\n\nWhether no message waits. This is a snapshot."),
    METHOD("full", queue_full, METH_NOARGS,
           "full($self, /)\n--\n\n"
           "Whether a bound would hold back a message like the last. This is a snapshot."),
    METHOD("_shape", queue_shape, METH_VARARGS, NULL),
    METHOD("_measure", queue_measure, METH_NOARGS, NULL),
    METHOD("_sent", queue_sent, METH_NOARGS, NULL),
    METHOD("_try_put", queue_try_put, METH_FASTCALL, NULL),
    METHOD("_offer", queue_offer, METH_FASTCALL, NULL),
    METHOD("_prepend", queue_prepend, METH_FASTCALL, NULL),
    METHOD("_take", queue_take, METH_FASTCALL, NULL),
    METHOD("_take_into", queue_take_into, METH_FASTCALL, NULL),
    METHOD("_shrink", queue_shrink, METH_O, NULL),
    METHOD("_let_go", queue_let_go, METH_NOARGS, NULL),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    {0},
};

static PyMemberDef members[] = {{"_lingering", T_BOOL, offsetof(Queue, lingering), 0, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {Py_tp_dealloc, queue_dealloc},
    {0},
};

static PyType_Spec queue_spec = NATIVE_SPEC("Queue", Queue, slots);

bool install_queue(PyObject *module) { return add_type(module, &queue_spec, handle_type); }
