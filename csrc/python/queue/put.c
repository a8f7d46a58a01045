/* Records into a queue. */
#include "../codec/pickling.h"
#include "queue.h"

typedef struct {
    at_queue_kind kind;
    uint64_t length;
    Py_ssize_t count;
    Py_buffer *parts;
} Record;

static void copy_parts(at_turn *turn, char *payload, const Record *record) {
    for (const Py_buffer *part = record->parts; part < record->parts + record->count; part++) {
        at_chunk_write(turn, payload, part->buf, (size_t)part->len);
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

static at_queue_status append(at_turn *turn, const Record *record) {
    at_queue_status status = at_queue_begin(turn);
    if (status != AT_QUEUE_OK)
        return status;
    copy_parts(turn, turn->payload, record);
    return at_queue_finish(turn);
}

/* It never waits for long. The caller has set the turn's options. */
static at_queue_status offer(Queue *self, at_turn *turn, const Record *record, FastPath path) {
    if (path == LEAVE_TO_PYTHON)
        return AT_QUEUE_WAIT;
    turn->user = &self->user;
    turn->side = AT_PRODUCER;
    turn->kind = record->kind;
    turn->length = record->length;
    turn->pacer = path == TRY_PATIENTLY ? &self->put_pacer : NULL;
    if (record->length < LARGE_COPY_BYTES && !turn->growth.bytes) {
        at_queue_status status = append(turn, record);
        if (status != AT_QUEUE_SLOW)
            return status;
    }
    at_pacer pacer = self->put_pacer;
    turn->pacer = turn->pacer ? &pacer : NULL;
    turn->may_be_slow = true;
    Absence absence = release_gil(self);
    at_queue_status status = append(turn, record);
    restore_gil(self, absence);
    self->put_pacer = pacer;
    return status;
}

/* 1 if the message went in, 0 if that takes Python, or -1 with an exception. */
static int offer_packed(Queue *self, const Packed *packed, FastPath path) {
    HOLD(self);
    if (!queue_is_usable(self))
        return -1;
    Py_buffer part;
    part.buf = packed->data;
    part.len = (Py_ssize_t)packed->size;
    at_turn turn;
    at_turn_clear(&turn);
    Record record = {AT_QUEUE_PICKLE, packed->size, 1, &part};
    return !packed->parcel && offer(self, &turn, &record, path) == AT_QUEUE_OK;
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

/* A tally is a list of one int. It is raised here, where no interrupt can part it from the put. */
static bool raise_tally(PyObject *tally) {
    PyObject *old = PyList_GetItem(tally, 0), *count = old ? PyNumber_Add(old, small_one) : NULL;
    return count && PyList_SetItem(tally, 0, count) == 0;
}

/* _try_put(obj, tally) -> None if it went in at once, and else its message */
PyObject *queue_try_put(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    Packed packed;
    if (!expect_arguments(nargs, 2) || !pack(&packed, self->handle.rules, args[0]))
        return NULL;
    int sent = offer_packed(self, &packed, TRY_ONCE);
    PyObject *result = !sent                              ? packed_message(&packed)
                       : sent > 0 && raise_tally(args[1]) ? NONE()
                                                          : NULL;
    release_packed(&packed);
    return result;
}

/* The origin is None, a Hand with one message, or the count of dead letters up to this one. */
static bool read_origin(PyObject *origin, at_turn *turn) {
    Hand *hand = (Hand *)origin;
    if (origin == Py_None)
        return true;
    if (!Py_IS_TYPE(origin, hand_type))
        return (turn->subject = PyLong_AsUnsignedLongLong(origin)), !PyErr_Occurred();
    if (hand->count != 1 || !hand_is_ours(hand))
        return PyErr_Format(PyExc_ValueError, "this hand has no message to bury");
    turn->subject = hand->held->number + 1;
    turn->subject_state = hand->held->state;
    return true;
}

static void note_burial(Hand *hand) {
    Queue *queue = hand->queue;
    HOLD(queue);
    at_held held = *hand->held;
    if (at_held_forget(&queue->user, &held))
        at_held_tidy(&queue->user, &held);
    hand_empty(hand);
}

/* _offer(record, origin, tally, timeout, abort, waiting_since, chunk_bytes, on_disk) -> an
 * at_queue_status. The timeout only says whether it may wait briefly. */
PyObject *queue_offer(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    at_turn turn = {0};
    if (!expect_arguments(nargs, 8) || !read_origin(args[1], &turn))
        return NULL;
    turn.waiting_since = PyLong_AsUnsignedLongLongMask(args[5]);
    if (!read_growth(args + 6, &turn.growth))
        return NULL;
    Record record;
    PyObject *result = NULL;
    if (read_record(args[0], &record)) {
        FastPath path = fast_path_for(args[3], args[4]);
        HOLD(self);
        if (queue_is_usable(self)) {
            at_queue_status status = offer(self, &turn, &record, path);
            if (status == AT_QUEUE_OK && turn.subject_state)
                note_burial((Hand *)args[1]);
            if (status != AT_QUEUE_OK || raise_tally(args[2]))
                result = queue_outcome(self, &turn, status);
        }
    }
    release_record(&record);
    return result;
}
