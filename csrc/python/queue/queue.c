/* The type of queue.h, and what a handle does besides moving messages. */
#include "queue.h"

#include <structmember.h>

PyTypeObject *queue_type;

void end_use(Queue *self) {
    if (!--self->users && !self->handle.shared)
        at_queue_leave(&self->user);
}

ReleasedGil release_gil(Queue *self) {
    self->users++;
    PyObject *memory = Py_XNewRef((PyObject *)self->handle.memory);
    return (ReleasedGil){memory, PyEval_SaveThread()};
}

void restore_gil(Queue *self, ReleasedGil released) {
    PyEval_RestoreThread(released.thread);
    end_use(self);
    Py_XDECREF(released.memory);
}

void finish_held(Queue *self, const at_held *held, uint64_t messages) {
    if (self->tasks && !at_held_is_ours(&self->claim))
        self->tasks = 0; /* They are those of the process that has forked this one. */
    bool is_counted = self->counts_tasks && self->handle.shared;
    bool claims = is_counted && !self->tasks;
    self->tasks += is_counted ? messages : 0;
    if (claims)
        self->claim = *held;
    if (claims ? at_held_claim(&self->user, held) : at_held_finish(&self->user, held)) {
        ReleasedGil released = release_gil(self);
        at_held_tidy(&self->user, held);
        restore_gil(self, released);
    }
}

static void end_tasks(Queue *self, uint64_t count) {
    if (self->tasks && !(self->tasks -= count) && at_held_is_ours(&self->claim))
        at_held_finish(&self->user, &self->claim);
}

static PyObject *queue_end_task(Queue *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    end_tasks(self, 1);
    return NONE();
}

static PyObject *queue_note_loss(Queue *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    if (!queue_is_usable(self))
        return NULL;
    self->user.ledger->losses++;
    return NONE();
}

static PyObject *queue_disown(Queue *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    end_tasks(self, self->tasks);
    return NONE();
}

PyObject *queue_outcome(Queue *self, const at_queue_op *op, at_queue_status status) {
    if (status == AT_QUEUE_NO_TOKEN)
        return raise_status(self, AT_NO_TOKEN);
    if (status < AT_QUEUE_SHUT)
        return PyLong_FromLong(status);
    if (status != AT_QUEUE_FAILED)
        return raise_status(self, status == AT_QUEUE_SHUT ? AT_CLOSED : AT_CORRUPT);
    if (op->growth.bytes) /* The caller has other sizes and folders to try. */
        return PyLong_FromLong(-op->error);
    PyObject *error = PyObject_CallMethod((PyObject *)self, "_extent_error", "ii", op->error,
                                          (int)(op->failed_extent & AT_EXTENT_ON_DISK));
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

/* _shape(home_bytes, capacity, max_count, from_version_1, (stem, stem on disk), main memory). The
 * handle is for the dead letters if its own memory is their part of that. */
static PyObject *queue_shape(Queue *self, PyObject *args) {
    static at_ledger blank; /* It stands in where an earlier version is only looked at. */
    unsigned long long home_bytes, capacity, max_count;
    int from_version_1;
    const char *stem[2];
    PyObject *folders;
    Memory *main;
    if (!PyArg_ParseTuple(args, "KKKpO!O!", &home_bytes, &capacity, &max_count, &from_version_1,
                          &PyTuple_Type, &folders, memory_type, &main) ||
        !PyArg_ParseTuple(folders, "yy", &stem[0], &stem[1]))
        return NULL;
    CRITICAL_SECTION(self);
    if (!shared_or_raise(self))
        return NULL;
    size_t size = (size_t)main->size, offset = at_ledger_offset(home_bytes);
    at_ledger *ledger =
        offset + sizeof blank <= size ? (at_ledger *)(main->start + offset) : &blank;
    bool is_main = self->handle.shared == main->start;
    if (self->folders || sizeof(at_queue) + home_bytes > size ||
        (ledger == &blank && main->writable) ||
        !(is_main || self->handle.shared == &ledger->letters))
        return PyErr_Format(PyExc_ValueError, "a queue is shaped once, to fit its memory");
    self->user.queue = self->handle.shared;
    self->user.main = (at_queue *)main->start;
    self->user.ledger = ledger;
    self->user.shape = is_main
                           ? (at_queue_shape){home_bytes, capacity, max_count, from_version_1, {0}}
                           : (at_queue_shape){.home_bytes = sizeof ledger->letters_home};
    memcpy(self->user.shape.stem, stem, sizeof stem);
    self->folders = Py_NewRef(folders);
    return NONE();
}

static bool measure(Queue *self, at_queue_fill *fill) {
    CRITICAL_SECTION(self);
    return queue_is_usable(self) &&
           (at_queue_measure(&self->user, fill) == AT_QUEUE_OK || raise_status(self, AT_CORRUPT));
}

static bool count_slots(Queue *self, at_census *census) {
    CRITICAL_SECTION(self);
    at_queue_op op = {.user = &self->user};
    at_queue_status status = queue_is_usable(self) ? at_queue_census(&op, census) : AT_QUEUE_OK;
    return status == AT_QUEUE_OK ? self->handle.shared : queue_outcome(self, &op, status);
}

typedef unsigned long long K;

static bool has_grown(const at_queue_fill *fill) {
    return fill->head.at.extent != AT_EXTENT_HOME || fill->tail.at.extent != AT_EXTENT_HOME;
}

/* _measure() -> the fields of a Fill, which is in _channels/queue/fill.py */
static PyObject *queue_measure(Queue *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    at_queue_fill fill;
    at_census slots;
    if (!measure(self, &fill) || !count_slots(self, &slots))
        return NULL;
    at_bounds bounds = at_queue_bounds(&self->user);
    return Py_BuildValue(
        "KKKKNNKKKKKKN", (K)(fill.tail.messages - fill.head.messages + slots.returned),
        (K)(fill.tail.bytes - fill.head.bytes), (K)fill.tail.bytes, (K)fill.extent_bytes,
        BOOL(has_grown(&fill)), BOOL(fill.shut), (K)bounds.max_count, (K)bounds.capacity,
        (K)slots.borrowed, (K)slots.doomed, (K)slots.claims, (K)slots.losses,
        BOOL(self->user.ledger->tables[0]));
}

/* _measure_letters() -> the fields of a LetterFill */
static PyObject *queue_measure_letters(Queue *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    at_queue_fill fill;
    if (!queue_is_usable(self))
        return NULL;
    uint64_t gone = self->user.ledger->letters_gone;
    if (at_queue_measure(&(at_queue_user){.queue = &self->user.ledger->letters}, &fill))
        return raise_status(self, AT_CORRUPT);
    gone = at_ahead(gone, fill.head.messages) > 0 ? gone : fill.head.messages;
    int64_t count = at_ahead(fill.tail.messages, gone);
    return Py_BuildValue("KKN", (K)(count > 0 ? count : 0), (K)fill.tail.messages,
                         BOOL(has_grown(&fill) || fill.head.messages != fill.tail.messages));
}

static bool count_waiting(Queue *self, uint64_t *count) {
    CRITICAL_SECTION(self);
    at_queue_fill fill;
    at_census slots = {0};
    if (!measure(self, &fill) || (self->user.ledger->has_slots && !count_slots(self, &slots)))
        return false;
    *count = fill.tail.messages - fill.head.messages + slots.returned;
    return true;
}

static PyObject *queue_qsize(Queue *self, PyObject *unused) {
    uint64_t count;
    return count_waiting(self, &count) ? PyLong_FromUnsignedLongLong(count) : NULL;
}

static PyObject *queue_empty(Queue *self, PyObject *unused) {
    uint64_t count;
    return count_waiting(self, &count) ? BOOL(!count) : NULL;
}

static PyObject *queue_full(Queue *self, PyObject *unused) {
    at_queue_fill fill;
    return measure(self, &fill) ? BOOL(fill.full) : NULL;
}

/* _count_ever_put() -> how many messages have ever been put */
static PyObject *queue_sent(Queue *self, PyObject *unused) {
    at_queue_fill fill;
    return measure(self, &fill) ? PyLong_FromUnsignedLongLong(fill.tail.messages) : NULL;
}

/* _shrink(mode) -> an at_queue_status. Nobody needs to hear of a failure to shrink. */
static PyObject *queue_shrink(Queue *self, PyObject *mode_object) {
    long mode = PyLong_AsLong(mode_object);
    CRITICAL_SECTION(self);
    if (PyErr_Occurred() || !queue_is_usable(self))
        return NULL;
    ReleasedGil released = release_gil(self);
    at_queue_status status = at_queue_shrink(&self->user, (at_shrink_mode)mode);
    restore_gil(self, released);
    return PyLong_FromLong(status);
}

/* _add_table(extent_bytes, on_disk) -> an at_queue_status */
static PyObject *queue_add_table(Queue *self, PyObject *const *args, Py_ssize_t nargs) {
    at_queue_op op = {.user = &self->user, .side = AT_CONSUMER};
    CRITICAL_SECTION(self);
    if (!expect_arguments(nargs, 2) || !read_growth(args, &op.growth) || !queue_is_usable(self))
        return NULL;
    ReleasedGil released = release_gil(self);
    at_queue_status status = at_queue_add_table(&op);
    restore_gil(self, released);
    return queue_outcome(self, &op, status);
}

static PyObject *queue_next_table_bytes(Queue *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    return queue_is_usable(self)
               ? PyLong_FromUnsignedLongLong(at_queue_next_table_bytes(&self->user))
               : NULL;
}

/* _dismiss_letters(count) -> an at_queue_status */
static PyObject *queue_dismiss_letters(Queue *self, PyObject *count_object) {
    uint64_t count = PyLong_AsUnsignedLongLong(count_object);
    CRITICAL_SECTION(self);
    if (PyErr_Occurred() || !queue_is_usable(self))
        return NULL;
    return queue_outcome(self, &(at_queue_op){0}, at_queue_dismiss_letters(&self->user, count));
}

static void let_go(Queue *self) {
    end_tasks(self, self->tasks);
    if (self->lingering && self->handle.shared && at_token_if_taken())
        at_queue_shrink(&self->user, AT_SHRINK_NOW);
    if (!self->users)
        at_queue_leave(&self->user);
    handle_drop_memory(&self->handle);
}

static PyObject *queue_let_go(Queue *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    let_go(self);
    return NONE();
}

static void queue_dealloc(Queue *self) {
    self->users = 0; /* They were those of threads that a fork has left behind. */
    let_go(self);
    Py_CLEAR(self->folders);
    handle_dealloc((PyObject *)self);
}

#define BORROW_HELP                                                                                \
    "($self, timeout=None, max_deliveries=3, *, abort=None)\n--\n\n"                               \
    "A block, for `with` or `async with`, that gives the next object. Unless the block ends "      \
    "normally, the message goes back to the front, or after `max_deliveries` to the dead letters."

static PyMethodDef methods[] = {
    METHOD(
        "put", queue_put, WITH_KEYWORDS,
        "put($self, obj, block=True, timeout=None, *, abort=None)\n--\n\n"
        "Pickle the object now and send it. Raises queue.Full if a bound leaves no room in time."),
    METHOD("get", queue_get, WITH_KEYWORDS,
           "get($self, block=True, timeout=None, *, abort=None)\n--\n\n"
           "Return the next object. Raises queue.Empty on timeout."),
    METHOD("borrow", queue_borrow, WITH_KEYWORDS, "borrow" BORROW_HELP),
    METHOD("borrow_async", queue_borrow, WITH_KEYWORDS, "borrow_async" BORROW_HELP),
    METHOD("qsize", queue_qsize, METH_NOARGS,
           "qsize($self, /)\n--\n\nHow many messages wait. This is a snapshot."),
    METHOD("empty", queue_empty, METH_NOARGS,
           "empty($self, /)\n--\n\nWhether no message waits. This is a snapshot."),
    METHOD("full", queue_full, METH_NOARGS,
           "full($self, /)\n--\n\n"
           "Whether a bound would hold back a message like the last. This is a snapshot."),
    METHOD("_shape", queue_shape, METH_VARARGS, NULL),
    METHOD("_measure", queue_measure, METH_NOARGS, NULL),
    METHOD("_count_ever_put", queue_sent, METH_NOARGS, NULL),
    METHOD("_try_put", queue_try_put, METH_FASTCALL, NULL),
    METHOD("_offer", queue_offer, METH_FASTCALL, NULL),
    METHOD("_measure_letters", queue_measure_letters, METH_NOARGS, NULL),
    METHOD("_peek_at", queue_peek, METH_O, NULL),
    METHOD("_add_table", queue_add_table, METH_FASTCALL, NULL),
    METHOD("_next_table_bytes", queue_next_table_bytes, METH_NOARGS, NULL),
    METHOD("_dismiss_letters", queue_dismiss_letters, METH_O, NULL),
    METHOD("_end_task", queue_end_task, METH_NOARGS, NULL),
    METHOD("_note_loss", queue_note_loss, METH_NOARGS, NULL),
    METHOD("_disown", queue_disown, METH_NOARGS, NULL),
    METHOD("_take", queue_take, METH_FASTCALL, NULL),
    METHOD("_take_into", queue_take_into, METH_FASTCALL, NULL),
    METHOD("_shrink", queue_shrink, METH_O, NULL),
    METHOD("_let_go", queue_let_go, METH_NOARGS, NULL),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    {0},
};

static PyMemberDef members[] = {
    {"_lingering", T_BOOL, offsetof(Queue, lingering), 0, NULL},
    {"_counts_tasks", T_BOOL, offsetof(Queue, counts_tasks), 0, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {Py_tp_dealloc, queue_dealloc},
    {0},
};

static PyType_Spec queue_spec = NATIVE_SPEC("Queue", Queue, slots);

bool install_queue(PyObject *module) {
    return (queue_type = add_type(module, &queue_spec, handle_type)) &&
           (hand_type = add_type(module, &hand_spec, NULL));
}
