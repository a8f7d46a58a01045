/* Hand(queue, is_for_get=False) has the messages that one call has taken and is not yet done with.
 * What `borrow` gives is a Hand too, which takes its message when it is entered.
 *
 * Ending it runs no Python code that could be interrupted, and returns whatever is not kept. */
#include "../sync/sync.h"
#include "queue.h"

#include <structmember.h>

#define USUAL_MAX_DELIVERIES 3

PyTypeObject *hand_type;

bool hand_make_room(Hand *self) {
    if (self->count < self->room)
        return true;
    bool is_first = self->held == &self->first;
    at_held *held = PyMem_Realloc(is_first ? NULL : self->held, 4 * self->room * sizeof *held);
    if (!held)
        return PyErr_NoMemory();
    self->held = is_first ? memcpy(held, &self->first, sizeof *held) : held;
    self->room *= 4;
    return true;
}

void hand_add(Hand *self, const at_queue_op *op, PyObject *memory) {
    if (!self->count) {
        self->memory = Py_NewRef(memory);
        self->queue->users++;
    }
    self->held[self->count++] = op->held;
    self->may_shrink = at_queue_may_shrink(op);
}

bool hand_is_ours(const Hand *self) { return self->count && at_held_is_ours(self->held); }

void hand_empty(Hand *self) {
    if (self->count) {
        self->count = 0;
        end_use(self->queue);
    }
    Py_CLEAR(self->files);
    Py_CLEAR(self->memory);
}

/* Each is (the index of its message, its name, whatever has to outlast it). */
static void remove_files(Hand *self, uint64_t kept) {
    for (Py_ssize_t i = 0; self->files && i < PyList_Size(self->files); i++) {
        PyObject *file = PyList_GetItem(self->files, i);
        if (PyLong_AsUnsignedLongLong(PyTuple_GetItem(file, 0)) < kept)
            at_queue_remove_file(&self->queue->user, PyBytes_AsString(PyTuple_GetItem(file, 1)));
    }
}

/* The first `kept` messages are done. A forked child leaves them all to its parent. */
static void end(Hand *self, uint64_t kept) {
    Queue *queue = self->queue;
    CRITICAL_SECTION(queue);
    if (self->is_ending)
        return;
    if (!hand_is_ours(self))
        return hand_empty(self);
    self->is_ending = true;
    uint64_t rest = kept;
    for (at_held *held = self->held; held < self->held + self->count; held++) {
        uint64_t messages = held->state / AT_SLOT_ONE_MESSAGE;
        if (rest < messages)
            at_held_return(&queue->user, held, messages - rest, self->has_failed);
        else
            finish_held(queue, held, messages);
        rest -= rest < messages ? rest : messages;
    }
    remove_files(self, kept);
    if (kept && self->may_shrink && shrink_or_linger(queue)) {
        PyObject *later = PyObject_GetAttrString((PyObject *)queue, "_shrink_later");
        if (later)
            call_from_finalizer(later);
        Py_XDECREF(later);
    }
    self->is_ending = false;
    hand_empty(self);
}

static bool read_limit(PyObject *given, uint64_t *limit) {
    if (PyBool_Check(given) || !PyIndex_Check(given))
        return PyErr_Format(PyExc_TypeError, "max_deliveries must be an integer, not %R", given);
    Py_ssize_t number = PyNumber_AsSsize_t(given, NULL);
    if (number < 1 && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "max_deliveries must be at least 1, not %R", given);
    *limit = (uint64_t)number;
    return number >= 1;
}

static Hand *make_hand(Queue *queue, PyObject *max_deliveries) {
    uint64_t limit = USUAL_MAX_DELIVERIES;
    if (max_deliveries && !read_limit(max_deliveries, &limit))
        return NULL;
    Hand *self = (Hand *)PyType_GenericAlloc(hand_type, 0);
    if (self) {
        self->queue = (Queue *)Py_NewRef((PyObject *)queue);
        self->limit = limit;
        self->held = &self->first;
        self->room = 1;
    }
    return self;
}

static PyObject *hand_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *queue = PyTuple_GetItem(args, 0);
    if (!queue || !PyObject_TypeCheck(queue, queue_type))
        return queue ? PyErr_Format(PyExc_TypeError, "a hand needs a queue") : NULL;
    bool is_for_get = Py_SIZE(args) > 1 && PyTuple_GetItem(args, 1) == Py_True;
    Hand *self = make_hand((Queue *)queue, NULL);
    if (self && is_for_get)
        self->limit = AT_NO_SECOND_DELIVERY;
    return (PyObject *)self;
}

PyObject *queue_borrow(Queue *queue, ARGS) {
    static const Signature signature = {"borrow", 0, 2, {"timeout", "max_deliveries", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_None, NULL, Py_None};
    Hand *self = bind(&signature, args, nargs, kwnames, given) ? make_hand(queue, given[1]) : NULL;
    if (self) {
        self->timeout = Py_NewRef(given[0]);
        self->abort = Py_NewRef(given[2]);
    }
    return (PyObject *)self;
}

static bool begin_block(Hand *self) {
    CRITICAL_SECTION(self);
    if (self->was_entered || !self->timeout)
        return PyErr_Format(PyExc_RuntimeError,
                            "this block has been entered before: call borrow() for each message");
    self->was_entered = true;
    return true;
}

static PyObject *enter(Hand *self, PyObject *unused) {
    if (!begin_block(self))
        return NULL;
    PyObject *job = receive(self->queue, self, self->timeout, self->abort);
    if (!job)
        end(self, 0);
    return job;
}

static PyObject *enter_async(Hand *self, PyObject *unused) {
    return begin_block(self) ? PyObject_CallMethod((PyObject *)self->queue, "_receive_async", "OOO",
                                                   self, self->timeout, self->abort)
                             : NULL;
}

static PyObject *leave(Hand *self, PyObject *const *args, Py_ssize_t nargs) {
    if (!expect_arguments(nargs, 3))
        return NULL;
    bool has_ended_normally = args[0] == Py_None;
    PyObject *result = NULL;
    if (!has_ended_normally && hand_is_ours(self))
        result = PyObject_CallMethod((PyObject *)self->queue, "_fail", "OO", self, args[1]);
    else if (has_ended_normally && self->count && !hand_is_ours(self))
        PyErr_Format(PyExc_RuntimeError, "this message was borrowed by the process that forked "
                                         "this one, and only that process can finish it");
    else
        result = NONE();
    end(self, has_ended_normally);
    return result;
}

static PyObject *leave_async(Hand *self, PyObject *const *args, Py_ssize_t nargs) {
    return awaitable(leave(self, args, nargs));
}

/* This is an assignment, because the interpreter runs signal handlers after a call. */
static int set_kept(Hand *self, PyObject *count, void *unused) {
    uint64_t kept = count ? PyLong_AsUnsignedLongLong(count) : 0;
    if (!PyErr_Occurred())
        end(self, kept);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *get_deliveries(Hand *self, void *unused) {
    return PyLong_FromUnsignedLongLong(self->count ? self->held->deliveries : 0);
}

/* remove_when_done(index, name, keeper) */
static PyObject *remove_when_done(Hand *self, PyObject *args) {
    PyObject *index, *name, *keeper;
    bool is_added = PyArg_ParseTuple(args, "O!SO", &PyLong_Type, &index, &name, &keeper) &&
                    (self->files || (self->files = PyList_New(0))) &&
                    PyList_Append(self->files, args) == 0;
    return is_added ? NONE() : NULL;
}

static void hand_dealloc(Hand *self) {
    self->has_failed |= self->was_entered;
    end(self, 0);
    if (self->held != &self->first)
        PyMem_Free(self->held);
    Py_DECREF((PyObject *)self->queue);
    Py_XDECREF(self->timeout);
    Py_XDECREF(self->abort);
    free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    METHOD("__aenter__", enter_async, METH_NOARGS, NULL),
    METHOD("__aexit__", leave_async, METH_FASTCALL, NULL),
    METHOD("_remove_when_done", remove_when_done, METH_VARARGS, NULL),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    {0},
};

static PyMemberDef members[] = {
    {"_is_borrow", T_BOOL, offsetof(Hand, was_entered), READONLY, NULL},
    {"_has_failed", T_BOOL, offsetof(Hand, has_failed), 0, NULL},
    {"_max_deliveries", T_ULONGLONG, offsetof(Hand, limit), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"_kept", NULL, (setter)set_kept, NULL, NULL},
    {"_deliveries", (getter)get_deliveries, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, hand_new},    {Py_tp_dealloc, hand_dealloc}, {Py_tp_methods, methods},
    {Py_tp_members, members}, {Py_tp_getset, properties},    {0},
};

PyType_Spec hand_spec = NATIVE_SPEC("Hand", Hand, slots);
