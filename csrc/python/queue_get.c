/* Records out of a queue. Their memory is allocated before the commit, so that a message stays
 * when there is none. */
#include "../os/queue_files.h"
#include "parcel.h"
#include "pickling.h"
#include "queue.h"

/* A pickle of up to this size is copied to the stack, and needs no object of its own. */
#define SHORT_PICKLE_BYTES 8192

/* With AT_QUEUE_OK the lock is held. */
static at_queue_status begin(Queue *self, at_turn *turn, FastPath path) {
    if (path == LEAVE_TO_PYTHON)
        return AT_QUEUE_WAIT;
    turn->user = &self->user;
    turn->side = AT_CONSUMER;
    for (;;) {
        turn->pacer = path == TRY_PATIENTLY ? &self->handle.pacer : NULL;
        at_queue_status status = at_queue_begin(turn);
        if (status != AT_QUEUE_SLOW)
            return status;
        /* Go as far as the message without the GIL, and then start again with it. */
        turn->pacer = NULL;
        turn->may_be_slow = true;
        Absence absence = release_gil(self);
        if ((status = at_queue_begin(turn)) == AT_QUEUE_OK)
            at_queue_cancel(turn);
        restore_gil(self, absence);
        turn->may_be_slow = false;
        if (status != AT_QUEUE_OK)
            return status;
        if (!self->handle.shared) /* Python will say that the handle has been closed. */
            return AT_QUEUE_WAIT;
    }
}

/* Gives back a drained queue's memory. True if that is put off, and Python has to see to it. */
static bool shrink_or_linger(Queue *self, const at_turn *turn) {
    at_queue_fill fill;
    if (!at_queue_may_shrink(turn) || !self->handle.shared)
        return false;
    bool streaming = at_queue_is_streaming(self->user.queue);
    if (streaming && self->lingering)
        return false;
    if (at_queue_measure(&self->user, &fill) || fill.head.messages != fill.tail.messages)
        return false;
    if (!streaming || fill.shut) {
        Absence absence = release_gil(self);
        at_queue_status status = at_queue_shrink(&self->user, AT_SHRINK_NOW);
        restore_gil(self, absence);
        if (status == AT_QUEUE_OK)
            return false;
    }
    return !self->lingering;
}

/* False with an exception, which can only be an interrupt. */
static bool after_taking(Queue *self, const at_turn *turn) {
    if (!shrink_or_linger(self, turn))
        return true;
    PyObject *result = PyObject_CallMethod((PyObject *)self, "_shrink_later", NULL);
    Py_XDECREF(result);
    return result;
}

typedef struct {
    PyObject *object;
    char *bytes;
} Piece;

/* These two types are not tracked by the collector, so making one runs no Python code. */
static bool allocate(Piece *piece, const at_section *section) {
    Py_ssize_t length = (Py_ssize_t)section->length;
    if (section->is_bytes) {
        if ((piece->object = PyBytes_FromStringAndSize(NULL, length)))
            piece->bytes = PyBytes_AsString(piece->object);
    } else if ((piece->object = blank_bytearray(length)))
        piece->bytes = PyByteArray_AsString(piece->object);
    return piece->bytes;
}

/* Copies each section into an object of its own, and ends the turn whatever happens. */
static bool copy_out(Queue *self, at_turn *turn, const at_section *sections, Piece *pieces,
                     uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        if (!allocate(&pieces[i], &sections[i])) {
            at_queue_cancel(turn);
            return false;
        }
    }
    bool large = turn->length >= LARGE_COPY_BYTES;
    Absence absence = large ? release_gil(self) : (Absence){0};
    for (uint32_t i = 0; i < count; i++) {
        at_os_prefault(pieces[i].bytes, sections[i].length);
        memcpy(pieces[i].bytes, turn->payload + sections[i].offset, sections[i].length);
    }
    at_queue_status status = at_queue_finish(turn);
    if (large)
        restore_gil(self, absence);
    return status == AT_QUEUE_OK || queue_outcome(self, turn, status);
}

static PyObject *take_whole(Queue *self, at_turn *turn) {
    Piece piece = {0};
    at_section whole = {0, turn->length, turn->kind != AT_QUEUE_OLD_PARCEL};
    if (!copy_out(self, turn, &whole, &piece, 1))
        Py_CLEAR(piece.object);
    return piece.object;
}

static PyObject *take_sections(Queue *self, at_turn *turn) {
    uint32_t count;
    at_section *sections = read_sections(turn->payload, turn->length, &count);
    Piece *pieces = sections && count >= 2 ? PyMem_Calloc(count, sizeof *pieces) : NULL;
    PyObject *list = NULL;
    if (pieces) {
        list = copy_out(self, turn, sections, pieces, count) ? PyList_New(count) : NULL;
        for (uint32_t i = 0; i < count; i++) {
            if (list)
                PyList_SetItem(list, i, pieces[i].object);
            else
                Py_XDECREF(pieces[i].object);
        }
    } else {
        at_queue_cancel(turn);
        if (sections && count >= 2)
            PyErr_NoMemory();
        else if (!PyErr_Occurred())
            raise_status(self, AT_CORRUPT);
    }
    PyMem_Free(pieces);
    PyMem_Free(sections);
    return list;
}

/* Ends the turn. */
static PyObject *take_record(Queue *self, at_turn *turn) {
    bool is_parcel = turn->kind >= AT_QUEUE_PARCEL;
    PyObject *content = is_parcel ? take_sections(self, turn) : take_whole(self, turn);
    if (!content || turn->kind == AT_QUEUE_PICKLE)
        return content;
    return Py_BuildValue("iN", (int)turn->kind, content);
}

static PyObject *take(Queue *self, at_turn *turn, at_queue_status status) {
    if (status != AT_QUEUE_OK)
        return queue_outcome(self, turn, status);
    PyObject *record = take_record(self, turn);
    if (record && !after_taking(self, turn))
        Py_CLEAR(record);
    return record;
}

/* Takes a short pickle into `buffer`, and returns its length. Otherwise it returns 0 and sets
 * *other to a record, to an at_queue_status, or to NULL with an exception. */
static size_t take_short(Queue *self, FastPath path, char *buffer, PyObject **other) {
    HOLD(self);
    *other = NULL;
    if (!queue_is_usable(self))
        return 0;
    at_turn turn = {0};
    at_queue_status status = begin(self, &turn, path);
    if (status == AT_QUEUE_OK && turn.kind == AT_QUEUE_PICKLE && turn.length &&
        turn.length <= SHORT_PICKLE_BYTES) {
        memcpy(buffer, turn.payload, turn.length);
        if ((status = at_queue_finish(&turn)) == AT_QUEUE_OK)
            return after_taking(self, &turn) ? turn.length : 0;
    }
    *other = take(self, &turn, status);
    return 0;
}

PyObject *queue_get(Queue *self, ARGS) {
    static const Signature signature = {"get", 0, 2, {"block", "timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_True, Py_None, Py_None}, *timeout, *other;
    if (!bind(&signature, args, nargs, kwnames, given) ||
        !(timeout = effective_timeout(given[0], given[1])))
        return NULL;
    char pickle[SHORT_PICKLE_BYTES];
    size_t length = take_short(self, fast_path_for(timeout, given[2]), pickle, &other);
    if (length)
        return unpickle(pickle, length, NULL);
    if (!other)
        return NULL;
    return PyObject_CallMethod((PyObject *)self, "_get_slowly", "NOO", other, timeout, given[2]);
}

/* _take(timeout, ready_up_to) -> a record, or an at_queue_status. The timeout only says whether it
 * may spin. */
PyObject *queue_take(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    if (!expect_arguments(nargs, 2))
        return NULL;
    FastPath path = fast_path_for(args[0], Py_None);
    at_turn turn = {.ready_up_to = (at_queue_kind)PyLong_AsLong(args[1])};
    if (PyErr_Occurred())
        return NULL;
    HOLD(self);
    return queue_is_usable(self) ? take(self, &turn, begin(self, &turn, path)) : NULL;
}

/* _take_into(list, length) -> an at_queue_status. It appends records until the list has that
 * length. They are in the caller's list, so an interrupt after this call loses none. */
PyObject *queue_take_into(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    Py_ssize_t length = expect_arguments(nargs, 2) ? PyLong_AsSsize_t(args[1]) : -1;
    if (length < 0 || PyList_Size(args[0]) < 0)
        return NULL;
    HOLD(self);
    at_queue_status status = AT_QUEUE_OK;
    while (status == AT_QUEUE_OK && PyList_Size(args[0]) < length) {
        at_turn turn = {0};
        if (!queue_is_usable(self))
            return NULL;
        if ((status = begin(self, &turn, TRY_ONCE)) != AT_QUEUE_OK)
            break;
        PyObject *record = take_record(self, &turn);
        if (!record) { /* The message is still there, and the next call meets it again. */
            PyErr_Clear();
            return PyLong_FromLong(AT_QUEUE_FAILED);
        }
        bool kept = PyList_Append(args[0], record) == 0;
        Py_DECREF(record);
        if (!kept || !after_taking(self, &turn))
            return NULL;
    }
    return PyLong_FromLong(status);
}
