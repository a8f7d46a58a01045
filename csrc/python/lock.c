#include "native.h"

#include "../core/lock.h"

/* 1 if taken, 0 if not, -1 with an exception. */
static inline int take(Handle *self, bool patient) {
    HOLD(self);
    at_lock *lock = shared_or_raise(self);
    if (!lock)
        return -1;
    at_status status = at_lock_take(lock, patient ? &self->pacer : NULL);
    if (status == AT_NO_TOKEN) {
        raise_status(self, status);
        return -1;
    }
    return status == AT_OK;
}

static inline PyObject *acquire_with(Handle *self, PyObject *block, PyObject *timeout,
                                     PyObject *abort) {
    FastPath path = fast_path_for(timeout, abort);
    int taken = path == LEAVE_TO_PYTHON ? 0 : take(self, path == TRY_PATIENTLY && block == Py_True);
    if (taken)
        return taken < 0 ? NULL : BOOL(true);
    return PyObject_CallMethod((PyObject *)self, "_acquire_slowly", "OOO", block, timeout, abort);
}

static PyObject *acquire(Handle *self, ARGS) {
    static const Signature signature = {"acquire", 0, 2, {"block", "timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_True, Py_None, Py_None};
    if (!bind(&signature, args, nargs, kwnames, given))
        return NULL;
    return acquire_with(self, given[0], given[1], given[2]);
}

static PyObject *enter(Handle *self, PyObject *unused) {
    return acquire_with(self, Py_True, Py_None, Py_None);
}

static PyObject *try_acquire(Handle *self, PyObject *unused) {
    int taken = take(self, false);
    return taken < 0 ? NULL : BOOL(taken);
}

static PyObject *release(Handle *self, PyObject *unused) {
    HOLD(self);
    at_lock *lock = shared_or_raise(self);
    if (!lock)
        return NULL;
    return at_lock_release(lock) ? NONE() : raise_status(self, at_lock_probe(lock));
}

static PyObject *leave(Handle *self, PyObject *const *args, Py_ssize_t nargs) {
    return release(self, NULL);
}

static PyMethodDef methods[] = {
    METHOD("acquire", acquire, WITH_KEYWORDS,
           "acquire($self, block=True, timeout=None, *, abort=None)\n--\n\n"
           "Take the lock; False if that times out. Raises OwnerDied until it is recovered."),
    METHOD("release", release, METH_NOARGS,
           "release($self)\n--\n\nRelease the lock, from any thread of the process that holds it."),
    METHOD("_try_acquire", try_acquire, METH_NOARGS, NULL),
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

static PyType_Spec lock_spec = NATIVE_SPEC("Lock", Handle, slots);

bool install_sync(PyObject *module) { return add_type(module, &lock_spec, handle_type); }
