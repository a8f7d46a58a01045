/* What the native locks, semaphores, conditions and barriers share.
 *
 * Whatever leaves a block is native, because a signal handler can raise as a Python function
 * starts. */
#pragma once

#include "../base/native.h"

#include "../../core/sync/rlock.h"

extern PyType_Spec lock_spec, semaphore_spec, condition_spec, barrier_spec;
extern PyTypeObject *lock_type;

/* The lock's __enter__ and release. */
PyObject *enter_lock(PyObject *lock, PyObject *unused);
PyObject *release_lock(PyObject *lock, PyObject *unused);

bool install_synchronized(PyObject *module), install_caller(void);

/* Looking a module up would double the cost of a lock, so it is done when their number changes. */
extern _Atomic Py_ssize_t modules_without_greenlets;
extern PyObject *all_modules;
uint64_t caller_among_greenlets(PyObject *lock);

/* A caller of rlock.h, or 0 with an exception. This may run Python code. */
static inline uint64_t rlock_caller(PyObject *lock) {
    Py_ssize_t known = atomic_load_explicit(&modules_without_greenlets, memory_order_relaxed);
    return PyDict_Size(all_modules) == known ? at_this_thread() : caller_among_greenlets(lock);
}

/* The arguments of `acquire`, and how much of the call may be native. */
typedef struct {
    PyObject *block, *timeout, *abort;
    FastPath path;
} Acquire;

#define ACQUIRE_PLAINLY ((Acquire){Py_True, Py_None, Py_None, TRY_PATIENTLY})
#define ACQUIRE_SIGNATURE "acquire($self, block=True, timeout=None, *, abort=None)\n--\n\n"

static inline bool read_acquire(Acquire *call, ARGS) {
    static const Signature signature = {"acquire", 0, 2, {"block", "timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {Py_True, Py_None, Py_None};
    if (!bind(&signature, args, nargs, kwnames, given))
        return false;
    *call = (Acquire){given[0], given[1], given[2], fast_path_for(given[1], given[2])};
    if (call->block != Py_True && call->path == TRY_PATIENTLY)
        call->path = TRY_ONCE;
    return true;
}

static inline PyObject *acquire_slowly(void *self, const Acquire *call) {
    return PyObject_CallMethod(self, "_acquire_slowly", "OOO", call->block, call->timeout,
                               call->abort);
}
