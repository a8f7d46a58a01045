/* The block of AtomicDict.lock. Any number of callers may share one, as they would a Lock. */
#include "../sync/sync.h"
#include "objects.h"
#include "view.h"

typedef struct {
    PyObject ob_base;
    Dict *dict;
    PyObject *key, *timeout, *abort;
    uint64_t digest[2];
    View *view; /* It keeps the claim's slot, and is NULL unless this block has the lock. */
    at_key_claim claim;
} KeyLock;

static PyTypeObject *key_lock_type;
static PyObject *asyncio_name, *get_loop_name;

static PyObject *make(Dict *dict, PyObject *key_object, uint8_t purpose, PyObject *timeout,
                      PyObject *abort) {
    at_dict_key key;
    KeyLock *self =
        spell_key(key_object, &key) ? (KeyLock *)PyType_GenericAlloc(key_lock_type, 0) : NULL;
    if (self) {
        at_dict_digest_key(dict->seed, &key, purpose, self->digest);
        self->dict = (Dict *)Py_NewRef((PyObject *)dict);
        self->key = Py_NewRef(key_object);
        self->timeout = Py_NewRef(timeout);
        self->abort = Py_NewRef(abort);
    }
    return (PyObject *)self;
}

PyObject *lock_key(Dict *self, ARGS) {
    static const Signature signature = {"lock", 1, 2, {"key", "timeout", "abort"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, Py_None, Py_None};
    return bind(&signature, args, nargs, kwnames, given)
               ? make(self, given[0], 0, given[1], given[2])
               : NULL;
}

/* _lock_for(purpose, key, timeout, abort) */
PyObject *lock_key_for(Dict *self, PyObject *args) {
    PyObject *key, *timeout, *abort;
    unsigned char purpose;
    return PyArg_ParseTuple(args, "bOOO", &purpose, &key, &timeout, &abort)
               ? make(self, key, purpose, timeout, abort)
               : NULL;
}

/* Python is asked only while a loop runs. */
static bool read_task(KeyLock *self, uint64_t *task) {
    PyObject *asyncio = PyDict_GetItem(all_modules, asyncio_name);
    PyObject *loop = asyncio ? PyObject_CallMethodObjArgs(asyncio, get_loop_name, NULL) : NULL;
    bool runs = loop && loop != Py_None;
    Py_XDECREF(loop);
    if (asyncio && !loop && PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_Clear(); /* It is still being imported. */
    PyObject *found = runs ? PyObject_CallMethod((PyObject *)self->dict, "_task", NULL) : NULL;
    *task = found && found != Py_None ? (uintptr_t)found : 0;
    Py_XDECREF(found);
    return !((asyncio || runs) && PyErr_Occurred());
}

static bool begin_claim(KeyLock *self, at_key_claim *claim) {
    *claim = (at_key_claim){.digest = {self->digest[0], self->digest[1]}};
    uint64_t caller = rlock_caller((PyObject *)self->dict);
    if (!caller || !read_task(self, &claim->task))
        return false;
    if (!at_token())
        return raise_status(self->dict, AT_NO_TOKEN);
    claim->thread = at_rlock_thread_id(caller);
    return true;
}

typedef enum { PEEK, TAKE, TAKE_PATIENTLY } Way;

static at_key_status take_in(KeyLock *self, View *view, at_key_claim *claim, bool is_patient) {
    CRITICAL_SECTION(self->dict);
    at_key_status status =
        at_key_take(&view->locks, claim, is_patient ? &self->dict->handle.pacer : NULL);
    if (status == AT_KEY_OK) {
        View *of_the_parent = self->view; /* A forked child may have inherited a held block. */
        self->view = (View *)Py_NewRef((PyObject *)view);
        self->claim = *claim;
        Py_XDECREF((PyObject *)of_the_parent);
    }
    return status;
}

/* A status up to AT_KEY_HELD_BY_THREAD, or -1 with an exception. */
static int attempt(KeyLock *self, at_key_claim *claim, Way way) {
    if (!begin_claim(self, claim))
        return -1;
    for (;;) {
        View *view = view_of(self->dict);
        if (!view)
            return -1;
        uint32_t count = view->locks.count;
        at_key_status status = way == PEEK ? at_key_peek(&view->locks, claim)
                                           : take_in(self, view, claim, way == TAKE_PATIENTLY);
        Py_DECREF((PyObject *)view);
        if (status <= AT_KEY_HELD_BY_THREAD)
            return (int)status;
        if ((status == AT_KEY_NO_ROOM &&
             !has_succeeded(
                 PyObject_CallMethod((PyObject *)self->dict, "_add_key_table", "I", count))) ||
            !renew_view(self->dict))
            return -1;
    }
}

static PyObject *wait_in_python(KeyLock *self, const char *method) {
    return PyObject_CallMethod((PyObject *)self->dict, method, "OOOO", self, self->key,
                               self->timeout, self->abort);
}

static PyObject *enter(KeyLock *self, PyObject *unused) {
    at_key_claim claim;
    FastPath path = fast_path_for(self->timeout, self->abort);
    int status = path == LEAVE_TO_PYTHON
                     ? AT_KEY_BUSY
                     : attempt(self, &claim, path == TRY_PATIENTLY ? TAKE_PATIENTLY : TAKE);
    return status < 0            ? NULL
           : status == AT_KEY_OK ? BOOL(claim.owner_died)
                                 : wait_in_python(self, "_wait_for_key");
}

static PyObject *enter_async(KeyLock *self, PyObject *unused) {
    return wait_in_python(self, "_wait_for_key_async");
}

/* _take() -> whether its owner had died, or None if it is held */
static PyObject *take(KeyLock *self, PyObject *unused) {
    at_key_claim claim;
    int status = attempt(self, &claim, TAKE);
    return status < 0 ? NULL : status == AT_KEY_OK ? BOOL(claim.owner_died) : NONE();
}

/* _peek() -> one of AT_KEY_OK up to AT_KEY_HELD_BY_THREAD */
static PyObject *peek(KeyLock *self, PyObject *unused) {
    at_key_claim claim;
    int status = attempt(self, &claim, PEEK);
    return status < 0 ? NULL : PyLong_FromLong(status);
}

/* A block that never began passes on the news of a death. */
static bool release(KeyLock *self, bool has_begun) {
    CRITICAL_SECTION(self->dict);
    View *view = self->view;
    self->view = NULL;
    bool was_ours =
        view && at_key_release(&view->locks, &self->claim, !has_begun && self->claim.owner_died);
    Py_XDECREF((PyObject *)view);
    return was_ours;
}

static PyObject *leave(KeyLock *self, PyObject *const *args, Py_ssize_t nargs) {
    if (release(self, true) || (nargs && args[0] != Py_None))
        return NONE();
    return PyErr_Format(PyExc_RuntimeError,
                        "this process does not hold the lock of key %R: only the one that entered "
                        "the block can leave it, once",
                        self->key);
}

static PyObject *leave_async(KeyLock *self, PyObject *const *args, Py_ssize_t nargs) {
    return awaitable(leave(self, args, nargs));
}

static PyObject *give_back(KeyLock *self, PyObject *unused) {
    release(self, false);
    return NONE();
}

/* _place() -> (offset of its bell, its digest) */
static PyObject *place(KeyLock *self, PyObject *unused) {
    View *view = view_of(self->dict);
    if (!view)
        return NULL;
    at_key_claim claim = {.digest = {self->digest[0]}};
    Py_ssize_t offset = (char *)at_key_bell(&view->locks, &claim) - view->home->start;
    Py_DECREF((PyObject *)view);
    return Py_BuildValue("nN", offset,
                         PyBytes_FromStringAndSize((char *)self->digest, sizeof self->digest));
}

static void key_lock_dealloc(KeyLock *self) {
    release(self, false);
    Py_DECREF((PyObject *)self->dict);
    Py_DECREF(self->key);
    Py_DECREF(self->timeout);
    Py_DECREF(self->abort);
    free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", enter, METH_NOARGS, NULL),
    METHOD("__exit__", leave, METH_FASTCALL, NULL),
    METHOD("__aenter__", enter_async, METH_NOARGS, NULL),
    METHOD("__aexit__", leave_async, METH_FASTCALL, NULL),
    METHOD("_take", take, METH_NOARGS, NULL),
    METHOD("_peek", peek, METH_NOARGS, NULL),
    METHOD("_give_back", give_back, METH_NOARGS, NULL),
    METHOD("_place", place, METH_NOARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, key_lock_dealloc}, {Py_tp_methods, methods}, {0}};

static PyType_Spec spec = {"atomics._core.KeyLock", sizeof(KeyLock), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

bool install_key_lock(PyObject *module) {
    return (asyncio_name = PyUnicode_InternFromString("asyncio")) &&
           (get_loop_name = PyUnicode_InternFromString("_get_running_loop")) &&
           (key_lock_type = add_type(module, &spec, NULL));
}
