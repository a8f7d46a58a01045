/* A message is copied out and let go of before it is unpickled, so one that cannot be unpickled
 * fails one call, and code that it runs holds nobody back. */
#include "../codec/parcel.h"
#include "../codec/pickling.h"
#include "broadcast.h"

#include <structmember.h>

#include "../../core/base/sleep.h"

/* Going to sleep by way of Python takes 20 us once a frame has flushed the caches. In a stream of
 * frames, subscribers that share the publisher's core would slow it by that much each. */
#define BRIEF_SLEEP_NS AT_SETTLE_NS
/* After a brief sleep that was in vain, this many waits go straight to Python. */
#define SLEEPS_TO_SKIP 15

/* The ring tells any call that waits in another thread that its end is closed. */
static void give_up(End *end) {
    at_subscriber *subscriber = &((BroadcastEnd *)end)->subscriber;
    at_subscriber_leave(subscriber);
    at_bell_ring(&subscriber->shared->published);
}

static PyObject *claim(BroadcastEnd *self, PyObject *args) {
    unsigned long long capacity;
    int latest;
    if (!PyArg_ParseTuple(args, "Kp", &capacity, &latest))
        return NULL;
    CRITICAL_SECTION(self);
    at_broadcast *shared = shared_or_raise(self);
    if (!shared)
        return NULL;
    at_status status = at_subscriber_join(&self->subscriber, shared, capacity, latest);
    return end_claimed(&self->base, status, give_up);
}

static inline int look(BroadcastEnd *self, at_message *message, FastPath path) {
    if (!await_usable(self))
        return -1;
    if (self->base.in_block) {
        PyErr_SetString(PyExc_RuntimeError,
                        "this subscriber is inside a borrow block, which has to end first");
        return -1;
    }
    at_status status = path == LEAVE_TO_PYTHON
                           ? at_subscriber_find_or_explain(&self->subscriber, message)
                           : at_subscriber_find(&self->subscriber, message, path == TRY_PATIENTLY);
    if (status == AT_OK || status == AT_WAIT || status == AT_CUT)
        return status == AT_OK;
    raise_status(self, status);
    return -1;
}

/* Sleeps once, too briefly for a death or an unfenced store to matter. False with an exception. */
static bool sleep_briefly(BroadcastEnd *self) {
    at_bell *bell = &self->subscriber.shared->published;
    at_watch watch = {.word = bell, .expected = at_bell_arm(bell, AT_BELL_ALL)};
    if (at_subscriber_has_news(&self->subscriber))
        return true;
    PyObject *memory = Py_NewRef((PyObject *)self->base.handle.memory);
    PyThreadState *thread = PyEval_SaveThread();
    at_sleep(&watch, 1, BRIEF_SLEEP_NS);
    PyEval_RestoreThread(thread);
    Py_DECREF(memory);
    return PyErr_CheckSignals() == 0;
}

int find_message(BroadcastEnd *self, at_message *message, FastPath path, bool may_sleep) {
    int found = look(self, message, path);
    if (found || !may_sleep)
        return found;
    if (self->sleeps_to_skip) {
        self->sleeps_to_skip--;
        return 0;
    }
    found = sleep_briefly(self) ? look(self, message, TRY_ONCE) : -1;
    self->sleeps_to_skip = found ? 0 : SLEEPS_TO_SKIP;
    return found;
}

static inline PyObject *blank(uint64_t length, bool is_bytes) {
    return is_bytes ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length)
                    : blank_bytearray((Py_ssize_t)length);
}

static inline char *data_of(PyObject *made) {
    return PyBytes_CheckExact(made) ? PyBytes_AsString(made) : PyByteArray_AsString(made);
}

/* Each section gets memory of its own, so an array that is kept does not keep the others. */
static bool copy_sections(BroadcastEnd *self, const at_message *message, const at_section *sections,
                          uint32_t count, PyObject *copies) {
    for (uint32_t i = 0; i < count; i++) {
        PyObject *copy = blank(sections[i].length, sections[i].is_bytes);
        if (!copy)
            return false;
        PyList_SetItem(copies, i, copy);
        char *data = data_of(copy);
        PyThreadState *thread = begin_copy(self, sections[i].length);
        memcpy(data, message->payload + sections[i].offset, sections[i].length);
        end_copy(self, thread);
    }
    return true;
}

/* Takes an ordinary subscriber's parcel as a list. A damaged one is dropped. */
static PyObject *take_sections(BroadcastEnd *self, const at_message *message) {
    uint32_t count;
    at_section *sections = read_sections(message->payload, message->length, &count);
    PyObject *copies = NULL;
    if (sections && count >= 2) {
        /* In Python 3.11 a new list can run finalizers, which may call in. */
        self->base.in_block = self->base.in_record = true;
        copies = PyList_New(count);
        self->base.in_block = self->base.in_record = false;
        if (copies && !copy_sections(self, message, sections, count, copies))
            Py_CLEAR(copies);
    }
    PyMem_Free(sections);
    if (PyErr_Occurred())
        return NULL;
    at_subscriber_advance(&self->subscriber, message);
    return copies ? copies : raise_status(self, AT_CORRUPT);
}

static inline bool take_whole(BroadcastEnd *self, const at_message *message, char *data) {
    PyThreadState *thread = begin_copy(self, message->length);
    bool whole = true;
    if (self->subscriber.is_latest)
        whole = at_latest_copy(&self->subscriber, message, data);
    else {
        memcpy(data, message->payload, message->length);
        at_subscriber_advance(&self->subscriber, message);
    }
    end_copy(self, thread);
    return whole;
}

/* Copies out the next message: 1 if there was one, 0 to wait, -1 with an exception. The copy of a
 * parcel is a list of its sections, or one bytearray where it has to be checked as a whole. */
static inline int take(BroadcastEnd *self, FastPath path, bool may_sleep, at_message *message,
                       PyObject **copy) {
    CRITICAL_SECTION(self);
    int found;
    while ((found = find_message(self, message, path, may_sleep)) > 0) {
        bool is_parcel = message->kind == AT_MESSAGE_PARCEL;
        if (is_parcel && !self->subscriber.is_latest) {
            found = (*copy = take_sections(self, message)) ? 1 : -1;
            break;
        }
        if (!(*copy = blank(message->length, !is_parcel))) {
            at_latest_withdraw(&self->subscriber);
            return -1;
        }
        if (take_whole(self, message, data_of(*copy)))
            break;
        Py_CLEAR(*copy);
        if (!self->base.handle.shared)
            at_latest_withdraw(&self->subscriber);
    }
    if (!self->base.handle.shared && !self->base.in_record)
        end_leave_record(&self->base);
    return found;
}

static PyObject *decode(BroadcastEnd *self, const at_message *message, PyObject *copy) {
    if (message->kind == AT_MESSAGE_PICKLE)
        return unpickle(PyBytes_AsString(copy), message->length, NULL);
    return PyObject_CallMethod((PyObject *)self, "_load_parcel", "(O)", copy);
}

/* False to wait. Otherwise *result is the message, or NULL with an exception. */
static inline bool receive(BroadcastEnd *self, FastPath path, bool may_sleep, PyObject **result) {
    at_message message;
    PyObject *copy = NULL;
    int found = take(self, path, may_sleep, &message, &copy);
    if (found > 0 && message.kind == AT_MESSAGE_BYTES) {
        *result = copy;
        return true;
    }
    *result = found > 0 ? decode(self, &message, copy) : NULL;
    Py_XDECREF(copy);
    return found != 0;
}

static inline PyObject *get_with(BroadcastEnd *self, PyObject *timeout, PyObject *abort) {
    FastPath path = fast_path_for(timeout, abort);
    PyObject *message;
    if (path != LEAVE_TO_PYTHON && receive(self, path, is_unbounded(timeout, abort), &message))
        return message;
    return PyObject_CallMethod((PyObject *)self, "_get_slowly", "OO", timeout, abort);
}

static PyObject *get(BroadcastEnd *self, ARGS) {
    static const Signature signature = {"get", 0, 1, {"timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_None, Py_None};
    if (!bind(&signature, args, nargs, kwnames, given))
        return NULL;
    return get_with(self, given[0], given[1]);
}

static PyObject *get_nowait(BroadcastEnd *self, PyObject *unused) {
    return get_with(self, small_zero, Py_None);
}

/* A StopIteration that unpickling has raised would pass for the end of the stream. */
static PyObject *fail_iteration(void) {
    if (PyErr_ExceptionMatches(PyExc_StopIteration))
        PyErr_SetString(PyExc_RuntimeError, "unpickling a message raised StopIteration");
    return NULL;
}

static PyObject *next_message(BroadcastEnd *self) {
    PyObject *message;
    if (receive(self, TRY_PATIENTLY, true, &message))
        return message ? message : fail_iteration();
    return PyObject_CallMethod((PyObject *)self, "_next_slowly", NULL);
}

/* _receive() -> (message,) or None. It raises Closed or PeerLost. */
static PyObject *receive_or_explain(BroadcastEnd *self, PyObject *unused) {
    PyObject *message;
    if (!receive(self, LEAVE_TO_PYTHON, false, &message))
        return NONE();
    return message ? Py_BuildValue("(N)", message) : NULL;
}

static PyObject *is_ready(BroadcastEnd *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    return await_usable(self) ? BOOL(at_subscriber_is_ready(&self->subscriber)) : NULL;
}

static PyMethodDef methods[] = {
    METHOD("get", get, WITH_KEYWORDS,
           "get($self, timeout=None, *, abort=None)\n--\n\n"
           "Return a copy of the next message, or of the newest unseen one if `latest`.\n\n"
           "Raises queue.Empty on timeout, or Closed or PeerLost."),
    METHOD("get_nowait", get_nowait, METH_NOARGS,
           "get_nowait($self)\n--\n\nReturn a message now, or raise queue.Empty."),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    METHOD("_claim", claim, METH_VARARGS, NULL),
    METHOD("_in_place", subscriber_block_new, METH_FASTCALL, NULL),
    METHOD("_receive", receive_or_explain, METH_NOARGS, NULL),
    METHOD("_is_ready", is_ready, METH_NOARGS, NULL),
    {0},
};

#define MEMBER(name, type, field, doc)                                                             \
    {name, type, offsetof(BroadcastEnd, subscriber.field), READONLY, doc}

static PyMemberDef members[] = {
    MEMBER("latest", T_BOOL, is_latest, "Whether this subscriber gets only the newest message."),
    MEMBER("missed", T_ULONGLONG, latest.missed,
           "How many of the messages sent since it joined its gets have skipped, in all."),
    MEMBER("_reported_peer", T_UINT, reported_peer, NULL),
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {Py_tp_iter, PyObject_SelfIter},
    {Py_tp_iternext, next_message},
    {0},
};

PyType_Spec subscriber_spec = NATIVE_SPEC("Subscriber", BroadcastEnd, slots);
