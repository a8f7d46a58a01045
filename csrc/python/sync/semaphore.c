#include "sync.h"

#include <structmember.h>

#include "../../core/sync/permits.h"

typedef struct {
    Handle handle;
    at_permits own;
    Memory *kept; /* Blocks that are open keep the memory, so that they can end after close(). */
} Semaphore;

/* True, None if no permit is free, or NULL with an exception. The reference is borrowed. */
static inline PyObject *take(Semaphore *self, bool owned, bool patient) {
    CRITICAL_SECTION(self);
    at_semaphore *semaphore = shared_or_raise(self);
    if (!semaphore)
        return NULL;
    at_status status =
        at_permit_take(semaphore, &self->own, owned, patient ? &self->handle.pacer : NULL);
    if (self->own.held && !self->kept)
        self->kept = (Memory *)Py_NewRef((PyObject *)self->handle.memory);
    return status == AT_OK ? Py_True : status == AT_WAIT ? Py_None : raise_status(self, status);
}

static PyObject *acquire(Semaphore *self, ARGS) {
    Acquire call;
    if (!read_acquire(&call, args, nargs, kwnames))
        return NULL;
    if (call.path != LEAVE_TO_PYTHON) {
        PyObject *taken = take(self, false, call.path == TRY_PATIENTLY);
        if (taken != Py_None)
            return Py_XNewRef(taken);
        if (call.block == Py_False)
            return BOOL(false);
    }
    return acquire_slowly(self, &call);
}

static PyObject *enter(Semaphore *self, PyObject *unused) {
    PyObject *taken = take(self, true, true);
    return taken == Py_None ? PyObject_CallMethod((PyObject *)self, "_enter_slowly", NULL)
                            : Py_XNewRef(taken);
}

static PyObject *take_once(Semaphore *self, PyObject *owned) {
    return Py_XNewRef(take(self, owned == Py_True, false));
}

static inline PyObject *give(Semaphore *self, bool owned) {
    CRITICAL_SECTION(self);
    void *semaphore = owned && self->kept ? self->kept->start : shared_or_raise(self);
    if (!semaphore)
        return NULL;
    at_status status =
        owned ? at_permit_return(semaphore, &self->own) : at_permit_add(semaphore, &self->own);
    if (!self->own.held)
        Py_CLEAR(self->kept);
    return status == AT_OK ? NONE() : raise_status(self, status);
}

static PyObject *release(Semaphore *self, PyObject *const *args, Py_ssize_t nargs) {
    return nargs ? PyErr_Format(PyExc_TypeError, "release() takes no arguments")
                 : give(self, false);
}

static PyObject *leave(Semaphore *self, PyObject *const *args, Py_ssize_t nargs) {
    return give(self, true);
}

static PyObject *leave_async(Semaphore *self, PyObject *const *args, Py_ssize_t nargs) {
    return awaitable(give(self, true));
}

/* _census() -> the permits that are free, those of the living, and those of the dead */
static PyObject *census(Semaphore *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    at_semaphore *semaphore = shared_or_raise(self);
    if (!semaphore)
        return NULL;
    at_permit_census found;
    at_status status = at_permits_count(semaphore, &self->own, &found);
    if (status != AT_OK)
        return raise_status(self, status);
    if (found.of_the_dead) /* The next attempt must find what has been counted. */
        self->own.next_reap_ns = 0;
    return Py_BuildValue("KKK", (unsigned long long)found.free,
                         (unsigned long long)found.of_the_living,
                         (unsigned long long)found.of_the_dead);
}

static void dealloc(PyObject *self) {
    Py_CLEAR(((Semaphore *)self)->kept);
    handle_dealloc(self);
}

static PyMethodDef methods[] = {
    METHOD("acquire", acquire, WITH_KEYWORDS,
           ACQUIRE_SIGNATURE "Take a permit, which has no owner; False if that times out."),
    METHOD("release", release, METH_FASTCALL,
           "release($self)\n--\n\nAdd a permit, from any process."),
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    METHOD("__aexit__", leave_async, METH_FASTCALL, NULL),
    METHOD("_take", take_once, METH_O, NULL),
    METHOD("_census", census, METH_NOARGS, NULL),
    {0},
};

static PyMemberDef members[] = {
    {"_holders", T_UINT, offsetof(Semaphore, own.holders), 0, NULL},
    {"_returns_once", T_BOOL, offsetof(Semaphore, own.returns_once), 0, NULL},
    {"_bounded", T_BOOL, offsetof(Semaphore, own.bounded), 0, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_members, members}, {Py_tp_dealloc, dealloc}, {0}};

PyType_Spec semaphore_spec = NATIVE_SPEC("Semaphore", Semaphore, slots);
