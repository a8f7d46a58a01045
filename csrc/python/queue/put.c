/* Records into a queue. */
#include "../codec/pickling.h"
#include "queue.h"

typedef struct {
    at_queue_kind kind;
    uint64_t length;
    Py_ssize_t count;
    Py_buffer *parts;
} Record;

static void copy_parts(at_queue_op *op, char *payload, const Record *record) {
    for (const Py_buffer *part = record->parts; part < record->parts + record->count; part++) {
        at_extent_write(op, payload, part->buf, (size_t)part->len);
        payload += part->len;
    }
}

static void release_record(Record *record) {
    while (record->count)
        PyBuffer_Release(&record->parts[--record->count]);
    PyMem_Free(record->parts);
}

/* The record has to be released even if this fails. */
static bool read_record(PyObject *pair, Record *record) {
    int kind;
    PyObject *parts;
    *record = (Record){0};
    if (!PyArg_ParseTuple(pair, "iO!", &kind, &PyTuple_Type, &parts))
        return false;
    record->kind = (at_queue_kind)kind;
    if (!(record->parts = PyMem_Calloc((size_t)PyTuple_Size(parts), sizeof(Py_buffer))))
        return PyErr_NoMemory();
    for (; record->count < PyTuple_Size(parts); record->count++) {
        Py_buffer *part = &record->parts[record->count];
        if (PyObject_GetBuffer(PyTuple_GetItem(parts, record->count), part, PyBUF_SIMPLE) < 0)
            return false;
        record->length += (uint64_t)part->len;
    }
    return true;
}

static at_queue_status append(at_queue_op *op, const Record *record) {
    at_queue_status status = at_queue_begin(op);
    if (status != AT_QUEUE_OK)
        return status;
    copy_parts(op, op->payload, record);
    return at_queue_finish(op);
}

/* It never waits for long. The caller has set the operation's options. */
static at_queue_status offer(Queue *self, at_queue_op *op, const Record *record, FastPath path) {
    if (path == LEAVE_TO_PYTHON)
        return AT_QUEUE_WAIT;
    op->user = &self->user;
    op->side = AT_PRODUCER;
    op->kind = record->kind;
    op->length = record->length;
    op->pacer = path == TRY_PATIENTLY ? &self->put_pacer : NULL;
    if (record->length < LARGE_COPY_BYTES && !op->growth.bytes) {
        at_queue_status status = append(op, record);
        if (status != AT_QUEUE_SLOW)
            return status;
    }
    at_pacer pacer = self->put_pacer;
    op->pacer = op->pacer ? &pacer : NULL;
    op->may_be_slow = true;
    ReleasedGil released = release_gil(self);
    at_queue_status status = append(op, record);
    restore_gil(self, released);
    self->put_pacer = pacer;
    return status;
}

/* 1 if the message went in, 0 if that takes Python, or -1 with an exception. */
static int offer_packed(Queue *self, const Packed *packed, FastPath path) {
    CRITICAL_SECTION(self);
    if (!queue_is_usable(self))
        return -1;
    Py_buffer part;
    part.buf = packed->data;
    part.len = (Py_ssize_t)packed->size;
    at_queue_op op;
    at_queue_op_clear(&op);
    Record record = {AT_QUEUE_PICKLE, packed->size, 1, &part};
    return !packed->parcel && offer(self, &op, &record, path) == AT_QUEUE_OK;
}

PyObject *queue_put(Queue *self, ARGS) {
    static const Signature signature = {"put", 1, 3, {"obj", "block", "timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, Py_True, Py_None, Py_None}, *timeout;
    if (!bind(&signature, args, nargs, kwnames, given) ||
        !(timeout = effective_timeout(given[1], given[2])))
        return NULL;
    Packed packed;
    if (!pack(&packed, self->handle.rules, given[0]))
        return NULL;
    int sent = offer_packed(self, &packed, fast_path_for(timeout, given[3]));
    PyObject *message = sent ? NULL : packed_message(&packed);
    release_packed(&packed);
    if (!message)
        return sent > 0 ? NONE() : NULL;
    return PyObject_CallMethod((PyObject *)self, "_put_slowly", "NOO", message, timeout, given[3]);
}

/* The count is a list of one int. It is raised here, where no interrupt can part it from the put.
 */
static bool count_as_sent(PyObject *sent_count) {
    PyObject *old = PyList_GetItem(sent_count, 0),
             *count = old ? PyNumber_Add(old, small_one) : NULL;
    return count && PyList_SetItem(sent_count, 0, count) == 0;
}

/* _try_put(obj, sent_count) -> None if it went in at once, and else its message */
PyObject *queue_try_put(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    Packed packed;
    if (!expect_arguments(nargs, 2) || !pack(&packed, self->handle.rules, args[0]))
        return NULL;
    int sent = offer_packed(self, &packed, TRY_ONCE);
    PyObject *result = !sent                                ? packed_message(&packed)
                       : sent > 0 && count_as_sent(args[1]) ? NONE()
                                                            : NULL;
    release_packed(&packed);
    return result;
}

/* The origin is None, a Hand with one message, or the count of dead letters up to this one. */
static bool read_origin(PyObject *origin, at_queue_op *op) {
    Hand *hand = (Hand *)origin;
    if (origin == Py_None)
        return true;
    if (!Py_IS_TYPE(origin, hand_type))
        return (op->subject = PyLong_AsUnsignedLongLong(origin)), !PyErr_Occurred();
    if (hand->count != 1 || !hand_is_ours(hand))
        return PyErr_Format(PyExc_ValueError, "this hand has no message to bury");
    op->subject = hand->held->number + 1;
    op->subject_state = hand->held->state;
    return true;
}

static void note_burial(Hand *hand) {
    Queue *queue = hand->queue;
    CRITICAL_SECTION(queue);
    at_held held = *hand->held;
    if (at_held_forget(&queue->user, &held))
        at_held_tidy(&queue->user, &held);
    hand_empty(hand);
}

/* _offer(record, origin, sent_count, timeout, abort, waiting_since, extent_bytes, on_disk) -> an
 * at_queue_status. The timeout only says whether it may wait briefly. */
PyObject *queue_offer(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    at_queue_op op = {0};
    if (!expect_arguments(nargs, 8) || !read_origin(args[1], &op))
        return NULL;
    op.waiting_since = PyLong_AsUnsignedLongLongMask(args[5]);
    if (!read_growth(args + 6, &op.growth))
        return NULL;
    Record record;
    PyObject *result = NULL;
    if (read_record(args[0], &record)) {
        FastPath path = fast_path_for(args[3], args[4]);
        CRITICAL_SECTION(self);
        if (queue_is_usable(self)) {
            at_queue_status status = offer(self, &op, &record, path);
            if (status == AT_QUEUE_OK && op.subject_state)
                note_burial((Hand *)args[1]);
            if (status != AT_QUEUE_OK || count_as_sent(args[2]))
                result = queue_outcome(self, &op, status);
        }
    }
    release_record(&record);
    return result;
}
