/* Lock and RLock. */
#include "sync.h"

#include <structmember.h>

typedef struct {
    Handle handle;
    bool reentrant; /* The memory is an at_rlock. */
    bool anyone_releases, polls_quietly;
    bool acquired; /* It was last taken outside a block, so another process may be meant to release.
                    */
    bool unrepaired; /* It was taken from the dead, and is to be left as it was found. */
} Lock;

/* The asyncio task that makes a call, and the one that is to own the lock. 0 is the thread. */
typedef struct {
    unsigned long long caller, owner;
} Tasks;

/* 0 with an exception. A plain lock belongs to the process, so any other number will do. */
static inline uint64_t who_calls(Lock *self) {
    return self->reentrant ? rlock_caller((PyObject *)self) : 1;
}

/* The handle's memory, given the result of who_calls. NULL with an exception. */
static inline void *lock_for(Lock *self, uint64_t me) { return me ? shared_or_raise(self) : NULL; }

static inline bool is_mine(Lock *self, void *lock, uint64_t me) {
    return self->reentrant ? at_rlock_is_mine(lock, me) : at_lock_is_ours(lock);
}

static inline void note_taken(Lock *self, void *lock, uint64_t me, uint64_t task, uint64_t depth) {
    self->unrepaired = false;
    if (self->reentrant)
        at_rlock_own(lock, me, task, depth);
}

/* AT_OK, AT_BUSY, AT_NO_TOKEN, or AT_WAIT if another task of this thread holds it. */
static inline at_status take(Lock *self, void *lock, uint64_t me, Tasks tasks, bool patient) {
    if (self->reentrant && at_rlock_is_mine(lock, me))
        return at_rlock_reenter(lock, tasks.caller) ? AT_OK : AT_WAIT;
    at_status status = at_lock_take(lock, patient ? &self->handle.pacer : NULL);
    if (status == AT_OK)
        note_taken(self, lock, me, tasks.owner, 1);
    return status;
}

/* As `take`, but AT_LOST if the owner is dead. */
static at_status take_or_probe(Lock *self, void *lock, uint64_t me, Tasks tasks) {
    at_status status;
    while ((status = take(self, lock, me, tasks, false)) == AT_BUSY &&
           (status = at_lock_probe(lock)) == AT_OK)
        continue;
    return status;
}

static inline PyObject *acquire_with(Lock *self, const Acquire *call, bool in_block) {
    if (call->path != LEAVE_TO_PYTHON) {
        uint64_t me = who_calls(self);
        CRITICAL_SECTION(self);
        void *lock = lock_for(self, me);
        if (!lock)
            return NULL;
        bool polls = call->block == Py_False;
        at_status status = polls && !self->polls_quietly
                               ? take_or_probe(self, lock, me, (Tasks){0})
                               : take(self, lock, me, (Tasks){0}, call->path == TRY_PATIENTLY);
        if (status == AT_OK) {
            self->acquired = !in_block;
            return BOOL(true);
        }
        if (status == AT_BUSY && polls)
            return BOOL(false);
        if (status != AT_BUSY && status != AT_WAIT)
            return raise_status(self, status);
    }
    PyObject *taken = acquire_slowly(self, call);
    if (taken == Py_True)
        self->acquired = !in_block;
    return taken;
}

static PyObject *acquire(Lock *self, ARGS) {
    Acquire call;
    return read_acquire(&call, args, nargs, kwnames) ? acquire_with(self, &call, false) : NULL;
}

PyObject *enter_lock(PyObject *self, PyObject *unused) {
    return acquire_with((Lock *)self, &ACQUIRE_PLAINLY, true);
}

static inline bool let_go(Lock *self, void *lock, uint64_t me, uint64_t levels) {
    if (self->reentrant) {
        if (!at_rlock_is_mine(lock, me))
            return false;
        if (!at_rlock_unwind(lock, levels))
            return true;
    }
    self->acquired = false;
    if (self->unrepaired) {
        self->unrepaired = false;
        if (at_lock_hand_to(lock, AT_TOKEN_DEAD))
            return true;
    }
    return self->anyone_releases ? at_lock_force(lock) : at_lock_release(lock);
}

static PyObject *refuse_release(Lock *self, void *lock) {
    return raise_status(self, at_lock_probe(lock) == AT_OK ? AT_OK : AT_MISMATCH);
}

static inline PyObject *release(Lock *self) {
    uint64_t me = who_calls(self);
    CRITICAL_SECTION(self);
    void *lock = lock_for(self, me);
    if (!lock)
        return NULL;
    return let_go(self, lock, me, 1) ? NONE() : refuse_release(self, lock);
}

PyObject *release_lock(PyObject *self, PyObject *unused) { return release((Lock *)self); }

/* The interpreter has a shortcut for bound METH_FASTCALL methods. */
static PyObject *release_quickly(Lock *self, PyObject *const *args, Py_ssize_t nargs) {
    return nargs ? PyErr_Format(PyExc_TypeError, "release() takes no arguments") : release(self);
}

static PyObject *leave(Lock *self, PyObject *const *args, Py_ssize_t nargs) {
    return release(self);
}

static PyObject *leave_async(Lock *self, PyObject *const *args, Py_ssize_t nargs) {
    return awaitable(release(self));
}

/* Reads a method's two numbers, and then the handle's memory. NULL with an exception. */
static void *with_pair(Lock *self, uint64_t me, PyObject *args, unsigned long long *first,
                       unsigned long long *second) {
    return me && PyArg_ParseTuple(args, "KK", first, second) ? shared_or_raise(self) : NULL;
}

/* _take(caller, owner) -> True, or None if it is busy */
static PyObject *take_as(Lock *self, PyObject *args) {
    uint64_t me = who_calls(self);
    CRITICAL_SECTION(self);
    Tasks tasks;
    void *lock = with_pair(self, me, args, &tasks.caller, &tasks.owner);
    if (!lock)
        return NULL;
    at_status status = take_or_probe(self, lock, me, tasks);
    if (status == AT_BUSY || status == AT_WAIT)
        return NONE();
    return status == AT_OK ? BOOL(true) : raise_status(self, status);
}

/* Whether the owner had died, or None if it lives. */
static PyObject *seize(Lock *self, void *lock, uint64_t me, uint64_t task, uint64_t depth) {
    at_status status = at_lock_seize(lock);
    if (status == AT_BUSY)
        return NONE();
    if (status == AT_NO_TOKEN)
        return raise_status(self, status);
    note_taken(self, lock, me, task, depth);
    return BOOL(status == AT_LOST);
}

/* _start_recovery(caller, owner) -> whether there is something to repair, or None if it is busy */
static PyObject *start_recovery(Lock *self, PyObject *args) {
    uint64_t me = who_calls(self);
    CRITICAL_SECTION(self);
    Tasks tasks;
    void *lock = with_pair(self, me, args, &tasks.caller, &tasks.owner);
    if (!lock)
        return NULL;
    if (!self->reentrant || !at_rlock_is_mine(lock, me))
        return seize(self, lock, me, tasks.owner, 1);
    if (!at_rlock_reenter(lock, tasks.caller))
        return NONE();
    bool unrepaired = self->unrepaired;
    self->unrepaired = false;
    return BOOL(unrepaired);
}

/* _end_recovery([result of _start_recovery], error_type, ...) */
static PyObject *end_recovery(Lock *self, PyObject *const *args, Py_ssize_t nargs) {
    if (nargs < 2)
        return PyErr_Format(PyExc_TypeError, "expected an exception's type, or None");
    PyObject *owner_died = PyList_GetItem(args[0], 0);
    if (!owner_died)
        return NULL;
    if (owner_died == Py_True && args[1] != Py_None)
        self->unrepaired = true;
    return release(self);
}

static PyObject *end_recovery_async(Lock *self, PyObject *const *args, Py_ssize_t nargs) {
    return awaitable(end_recovery(self, args, nargs));
}

/* _hold() -> (task, depth) if the caller holds the lock, and else None */
static PyObject *hold(Lock *self, PyObject *unused) {
    uint64_t me = who_calls(self);
    CRITICAL_SECTION(self);
    at_rlock *lock = lock_for(self, me);
    if (!lock || !is_mine(self, lock, me))
        return lock ? NONE() : NULL;
    unsigned long long task = self->reentrant ? at_rlock_read(&lock->task) : 0;
    unsigned long long depth = self->reentrant ? at_rlock_read(&lock->depth) : 1;
    return Py_BuildValue("KK", task, depth);
}

static PyObject *suspend(Lock *self, PyObject *unused) {
    uint64_t me = who_calls(self);
    CRITICAL_SECTION(self);
    void *lock = lock_for(self, me);
    if (!lock)
        return NULL;
    return let_go(self, lock, me, UINT64_MAX) ? BOOL(true) : refuse_release(self, lock);
}

/* _resume(task, depth) -> whether an owner has died meanwhile, or None if it is busy */
static PyObject *resume(Lock *self, PyObject *args) {
    uint64_t me = who_calls(self);
    CRITICAL_SECTION(self);
    unsigned long long task, depth;
    void *lock = with_pair(self, me, args, &task, &depth);
    if (!lock)
        return NULL;
    if (at_lock_take(lock, at_lock_is_ours(lock) ? NULL : &self->handle.pacer) == AT_OK) {
        note_taken(self, lock, me, task, depth);
        return BOOL(false);
    }
    PyObject *owner_died = seize(self, lock, me, task, depth);
    if (owner_died == Py_True)
        self->unrepaired = true;
    return owner_died;
}

static PyObject *probe(Lock *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    void *lock = shared_or_raise(self);
    return lock ? PyLong_FromLong(at_lock_probe(lock)) : NULL;
}

/* Leaves a lock that anyone may release held, so that this process's exit is no death. */
static void disown(Lock *self) {
    if (self->anyone_releases && self->acquired && self->handle.shared)
        at_lock_hand_to(self->handle.shared, AT_LOCK_NOBODY);
}

static PyObject *disown_method(Lock *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    disown(self);
    return NONE();
}

static void dealloc(PyObject *self) {
    disown((Lock *)self);
    handle_dealloc(self);
}

static PyMethodDef methods[] = {
    METHOD("acquire", acquire, WITH_KEYWORDS,
           ACQUIRE_SIGNATURE
           "Take the lock; False if that times out. Raises OwnerDied until it is recovered."),
    METHOD("release", release_quickly, METH_FASTCALL, "release($self)\n--\n\nRelease the lock."),
    METHOD("__enter__", enter_lock, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    METHOD("__aexit__", leave_async, METH_FASTCALL, NULL),
    METHOD("_take", take_as, METH_VARARGS, NULL),
    METHOD("_start_recovery", start_recovery, METH_VARARGS, NULL),
    METHOD("_end_recovery", end_recovery, METH_FASTCALL, NULL),
    METHOD("_end_recovery_async", end_recovery_async, METH_FASTCALL, NULL),
    METHOD("_hold", hold, METH_NOARGS, NULL),
    METHOD("_suspend", suspend, METH_NOARGS, NULL),
    METHOD("_resume", resume, METH_VARARGS, NULL),
    METHOD("_probe", probe, METH_NOARGS, NULL),
    METHOD("_disown", disown_method, METH_NOARGS, NULL),
    {0},
};

static PyMemberDef members[] = {
    {"_reentrant", T_BOOL, offsetof(Lock, reentrant), 0, NULL},
    {"_anyone_releases", T_BOOL, offsetof(Lock, anyone_releases), 0, NULL},
    {"_polls_quietly", T_BOOL, offsetof(Lock, polls_quietly), 0, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_members, members}, {Py_tp_dealloc, dealloc}, {0}};

PyType_Spec lock_spec = NATIVE_SPEC("Lock", Lock, slots);
