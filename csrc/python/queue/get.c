/* Records out of a queue. Their memory is allocated before the commit, so that a message stays
 * when there is none. */
#include "../../os/queue_files.h"
#include "../codec/parcel.h"
#include "../codec/pickling.h"
#include "queue.h"

/* A pickle of up to this size is copied to the stack, and needs no object of its own. */
#define SHORT_PICKLE_BYTES 8192

/* With AT_QUEUE_OK the lock is held. */
static at_queue_status begin(Queue *self, at_queue_op *op, FastPath path) {
    if (path == LEAVE_TO_PYTHON)
        return AT_QUEUE_WAIT;
    op->user = &self->user;
    op->side = AT_CONSUMER;
    for (;;) {
        op->pacer = path == TRY_PATIENTLY ? &self->handle.pacer : NULL;
        at_queue_status status = at_queue_begin(op);
        if (status != AT_QUEUE_SLOW)
            return status;
        /* Go as far as the message without the GIL, and then start again with it. */
        op->pacer = NULL;
        op->may_be_slow = true;
        ReleasedGil released = release_gil(self);
        if ((status = at_queue_begin(op)) == AT_QUEUE_OK)
            at_queue_cancel(op);
        restore_gil(self, released);
        op->may_be_slow = false;
        if (status != AT_QUEUE_OK)
            return status;
        if (!self->handle.shared) /* Python will say that the handle has been closed. */
            return AT_QUEUE_WAIT;
    }
}

bool shrink_or_linger(Queue *self) {
    at_queue_fill fill;
    if (!self->handle.shared)
        return false;
    bool streaming = at_queue_is_streaming(self->user.queue);
    if (streaming && self->lingering)
        return false;
    if (at_queue_measure(&self->user, &fill) || fill.head.messages != fill.tail.messages)
        return false;
    if (!streaming || fill.shut) {
        ReleasedGil released = release_gil(self);
        at_queue_status status = at_queue_shrink(&self->user, AT_SHRINK_NOW);
        restore_gil(self, released);
        if (status == AT_QUEUE_OK)
            return false;
    }
    return !self->lingering;
}

/* One receiver's operation, and where its slot goes. */
typedef struct {
    at_queue_op op;
    Hand *hand;
} Take;

/* False with an exception. */
static inline bool prepare(Queue *self, Take *take, Hand *hand) {
    take->hand = hand;
    if (!hand) {
        take->op.limit = self->counts_tasks ? AT_NO_SECOND_DELIVERY : 0;
        return queue_is_usable(self);
    }
    take->op.limit = hand->limit;
    take->op.ready_up_to =
        hand->was_entered || hand->count ? AT_QUEUE_PARCEL_WITH_PINS : AT_QUEUE_PARCEL_ONCE;
    take->op.options |= hand->was_entered ? AT_TAKE_BORROWING : 0;
    return queue_is_usable(self) && hand_make_room(hand);
}

/* The operation has been committed, with the queue's memory kept. No Python code runs. */
static inline void note_slot(Queue *self, Take *take, PyObject *memory) {
    if (take->hand)
        hand_add(take->hand, &take->op, memory);
    else if (take->op.limit)
        finish_held(self, &take->op.held, 1);
}

/* False with an exception, which can only be an interrupt. A hand does this when it ends. */
static inline bool after_taking(Queue *self, const Take *take) {
    if (take->hand || !at_queue_may_shrink(&take->op) || !shrink_or_linger(self))
        return true;
    return has_succeeded(PyObject_CallMethod((PyObject *)self, "_shrink_later", NULL));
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

/* Copies each section into an object of its own, and ends the operation whatever happens. */
static bool copy_out(Queue *self, Take *take, const at_section *sections, Piece *pieces,
                     uint32_t count) {
    at_queue_op *op = &take->op;
    for (uint32_t i = 0; i < count; i++) {
        if (!allocate(&pieces[i], &sections[i])) {
            at_queue_cancel(op);
            return false;
        }
    }
    bool large = op->length >= LARGE_COPY_BYTES;
    PyObject *memory = Py_NewRef((PyObject *)self->handle.memory);
    self->users++;
    ReleasedGil released = large ? release_gil(self) : (ReleasedGil){0};
    for (uint32_t i = 0; i < count; i++) {
        at_os_prefault(pieces[i].bytes, sections[i].length);
        memcpy(pieces[i].bytes, op->payload + sections[i].offset, sections[i].length);
    }
    at_queue_status status = at_queue_finish(op);
    if (large)
        restore_gil(self, released);
    if (status == AT_QUEUE_OK)
        note_slot(self, take, memory);
    end_use(self);
    Py_DECREF(memory);
    return status == AT_QUEUE_OK || queue_outcome(self, op, status);
}

static PyObject *take_whole(Queue *self, Take *take) {
    at_queue_op *op = &take->op;
    Piece piece = {0};
    at_section whole = {0, op->length, op->kind != AT_QUEUE_OLD_PARCEL};
    if (!copy_out(self, take, &whole, &piece, 1))
        Py_CLEAR(piece.object);
    return piece.object;
}

static PyObject *take_sections(Queue *self, Take *take) {
    at_queue_op *op = &take->op;
    uint32_t count;
    at_section *sections = read_sections(op->payload, op->length, &count);
    Piece *pieces = sections && count >= 2 ? PyMem_Calloc(count, sizeof *pieces) : NULL;
    PyObject *list = NULL;
    if (pieces) {
        list = copy_out(self, take, sections, pieces, count) ? PyList_New(count) : NULL;
        for (uint32_t i = 0; i < count; i++) {
            if (list)
                PyList_SetItem(list, i, pieces[i].object);
            else
                Py_XDECREF(pieces[i].object);
        }
    } else {
        at_queue_cancel(op);
        if (sections && count >= 2)
            PyErr_NoMemory();
        else if (!PyErr_Occurred())
            raise_status(self, AT_CORRUPT);
    }
    PyMem_Free(pieces);
    PyMem_Free(sections);
    return list;
}

/* Ends the operation. */
static PyObject *take_record(Queue *self, Take *take) {
    at_queue_kind kind = take->op.kind;
    PyObject *content =
        kind >= AT_QUEUE_PARCEL ? take_sections(self, take) : take_whole(self, take);
    if (!content || kind == AT_QUEUE_PICKLE)
        return content;
    return Py_BuildValue("iN", (int)kind, content);
}

static PyObject *record_or_status(Queue *self, Take *take, at_queue_status status) {
    if (status != AT_QUEUE_OK)
        return queue_outcome(self, &take->op, status);
    PyObject *record = take_record(self, take);
    if (record && !after_taking(self, take))
        Py_CLEAR(record);
    return record;
}

static bool is_short(const at_queue_op *op) {
    return op->kind == AT_QUEUE_PICKLE && op->length && op->length <= SHORT_PICKLE_BYTES;
}

/* Takes a short pickle into `buffer`, and returns its length. Otherwise it returns 0 and sets
 * *other to a record, to an at_queue_status, or to NULL with an exception. */
static inline size_t take_short(Queue *self, Hand *hand, FastPath path, char *buffer,
                                PyObject **other) {
    CRITICAL_SECTION(self);
    *other = NULL;
    Take take;
    at_queue_op_clear(&take.op);
    if (!prepare(self, &take, hand))
        return 0;
    at_queue_status status = begin(self, &take.op, path);
    if (status == AT_QUEUE_OK && is_short(&take.op)) {
        memcpy(buffer, take.op.payload, take.op.length);
        if ((status = at_queue_finish(&take.op)) == AT_QUEUE_OK) {
            note_slot(self, &take, (PyObject *)self->handle.memory);
            return after_taking(self, &take) ? take.op.length : 0;
        }
    }
    *other = record_or_status(self, &take, status);
    return 0;
}

/* Python may make a dead letter of it. The error is then raised again. */
__attribute__((noinline)) static PyObject *refuse(Queue *self, PyObject *hand, const char *pickle,
                                                  size_t length) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    PyObject *bytes = PyBytes_FromStringAndSize(pickle, (Py_ssize_t)length);
    PyObject *result =
        bytes ? PyObject_CallMethod((PyObject *)self, "_refuse", "ONO", hand, bytes, error) : NULL;
    if (result) {
        Py_DECREF(result);
        PyErr_Restore(type, error, traceback);
    } else {
        Py_DECREF(type);
        Py_DECREF(error);
        Py_XDECREF(traceback);
    }
    return NULL;
}

PyObject *receive(Queue *self, Hand *hand, PyObject *timeout, PyObject *abort) {
    char pickle[SHORT_PICKLE_BYTES];
    PyObject *other, *hand_or_none = hand ? (PyObject *)hand : Py_None;
    size_t length = take_short(self, hand, fast_path_for(timeout, abort), pickle, &other);
    if (length) {
        PyObject *object = unpickle(pickle, length, NULL);
        return object ? object : refuse(self, hand_or_none, pickle, length);
    }
    return other ? PyObject_CallMethod((PyObject *)self, "_receive", "NOOO", other, hand_or_none,
                                       timeout, abort)
                 : NULL;
}

PyObject *queue_get(Queue *self, ARGS) {
    static const Signature signature = {"get", 0, 2, {"block", "timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_True, Py_None, Py_None}, *timeout;
    if (!bind(&signature, args, nargs, kwnames, given) ||
        !(timeout = effective_timeout(given[0], given[1])))
        return NULL;
    return receive(self, NULL, timeout, given[2]);
}

static bool read_hand(Queue *self, PyObject *object, Hand **hand) {
    *hand = object == Py_None ? NULL : (Hand *)object;
    return !*hand || (Py_IS_TYPE(object, hand_type) && (*hand)->queue == self) ||
           PyErr_Format(PyExc_TypeError, "expected a hand of this queue");
}

/* _take(timeout, hand or None, options) -> a record, or an at_queue_status. The timeout only says
 * whether it may spin. */
PyObject *queue_take(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    Hand *hand;
    if (!expect_arguments(nargs, 3) || !read_hand(self, args[1], &hand))
        return NULL;
    FastPath path = fast_path_for(args[0], Py_None);
    Take take = {.op.options = (at_take_option)PyLong_AsLong(args[2])};
    CRITICAL_SECTION(self);
    if (PyErr_Occurred() || !prepare(self, &take, hand))
        return NULL;
    return record_or_status(self, &take, begin(self, &take.op, path));
}

/* Takes short pickles that follow one another, in one slot. It ends the operation. */
static bool take_run(Queue *self, Take *take, PyObject *list, Py_ssize_t most) {
    Py_ssize_t before = PyList_Size(list);
    bool is_kept;
    do {
        PyObject *pickle = PyBytes_FromStringAndSize(take->op.payload, (Py_ssize_t)take->op.length);
        is_kept = pickle && PyList_Append(list, pickle) == 0;
        Py_XDECREF(pickle);
    } while (is_kept && --most && at_queue_take_next(&take->op, SHORT_PICKLE_BYTES));
    if (!is_kept)
        at_queue_cancel(&take->op);
    if (is_kept && at_queue_finish(&take->op) == AT_QUEUE_OK)
        return note_slot(self, take, (PyObject *)self->handle.memory), true;
    PyErr_Clear();
    PyList_SetSlice(list, before, PyList_Size(list), NULL);
    return false;
}

/* _take_into(hand, list, length) -> an at_queue_status. It appends records until the list has that
 * length, or one is not short. A message that cannot be taken is still there, and the next call
 * meets it again. */
PyObject *queue_take_into(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    Hand *hand;
    Py_ssize_t length = expect_arguments(nargs, 3) ? PyLong_AsSsize_t(args[2]) : -1, lacking;
    if (length < 0 || !read_hand(self, args[0], &hand) || PyList_Size(args[1]) < 0)
        return NULL;
    CRITICAL_SECTION(self);
    at_queue_status status = AT_QUEUE_OK;
    while (hand && status == AT_QUEUE_OK && (lacking = length - PyList_Size(args[1])) > 0) {
        Take take = {0};
        if (!prepare(self, &take, hand))
            return NULL;
        if ((status = begin(self, &take.op, TRY_ONCE)) != AT_QUEUE_OK)
            break;
        if (is_short(&take.op)) {
            status = take_run(self, &take, args[1], lacking) ? AT_QUEUE_OK : AT_QUEUE_FAILED;
            continue;
        }
        PyObject *record = take_record(self, &take);
        if (!record || PyList_Append(args[1], record) < 0) {
            PyErr_Clear();
            status = AT_QUEUE_FAILED;
        }
        Py_XDECREF(record);
        break;
    }
    return PyLong_FromLong(status);
}

/* _peek_at(where) -> (a record, its count among the dead letters, the next bookmark), or an
 * at_queue_status. `where` is a hand, or for dead letters a bookmark, which is b"" at first. */
PyObject *queue_peek(Queue *self, PyObject *where) {
    at_queue_cursor bookmark = {0};
    Hand *hand = NULL;
    CRITICAL_SECTION(self);
    if (!queue_is_usable(self))
        return NULL;
    if (self->user.queue != self->user.main) {
        if (PyBytes_Size(where) == sizeof bookmark)
            memcpy(&bookmark, PyBytes_AsString(where), sizeof bookmark);
    } else if (read_hand(self, where, &hand) && hand && hand_is_ours(hand))
        bookmark.at = hand->held->at;
    else if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "this hand has no message");
    if (PyErr_Occurred())
        return NULL;
    Take take = {.op = {.user = &self->user,
                        .side = AT_CONSUMER,
                        .may_be_slow = true,
                        .ready_up_to = AT_QUEUE_PARCEL_ONCE,
                        .bookmark = &bookmark}};
    at_queue_status status = at_queue_begin(&take.op);
    if (status != AT_QUEUE_OK)
        return queue_outcome(self, &take.op, status);
    PyObject *record = take_record(self, &take);
    PyObject *next = PyBytes_FromStringAndSize((char *)&take.op.cursor, sizeof bookmark);
    return Py_BuildValue("NKN", record, (unsigned long long)take.op.cursor.messages, next);
}
