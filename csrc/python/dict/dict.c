/* The methods of AtomicDict that concern one key. */
#include "calls.h"

static void *raise_missing(PyObject *key) {
    PyObject *arguments = PyTuple_Pack(1, key); /* A tuple would be taken for the arguments. */
    if (arguments)
        PyErr_SetObject(PyExc_KeyError, arguments);
    Py_XDECREF(arguments);
    return NULL;
}

/* Without a fallback, a missing key is an error. */
static inline PyObject *look_up(Dict *self, PyObject *key_object, PyObject *fallback) {
    at_dict_key key;
    PyObject *object;
    if (!encode_key(self, key_object, &key))
        return NULL;
    if (fetch(self, &key, TO_USE, &object) != UNMET)
        return object;
    return fallback ? Py_NewRef(fallback) : raise_missing(key_object);
}

static PyObject *get_item(Dict *self, PyObject *key) { return look_up(self, key, NULL); }

static PyObject *get(Dict *self, ARGS) {
    static const Signature signature = {"get", 1, 2, {"key", "default"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, Py_None};
    return bind(&signature, args, nargs, kwnames, given) ? look_up(self, given[0], given[1]) : NULL;
}

static int contains(Dict *self, PyObject *key) {
    at_dict_value value;
    Outcome outcome = describe(self, key, &value);
    return outcome == FAILED ? -1 : outcome == DONE;
}

static PyObject *time_left(Dict *self, ARGS) {
    static const Signature signature = {"time_left", 1, 1, {"key"}};
    PyObject *given[MAX_PARAMETERS] = {NULL};
    at_dict_value value;
    if (!bind(&signature, args, nargs, kwnames, given))
        return NULL;
    Outcome outcome = describe(self, given[0], &value);
    if (outcome != DONE)
        return outcome == UNMET ? raise_missing(given[0]) : NULL;
    if (!value.expiry)
        return NONE();
    uint64_t now = at_os_wall_ns();
    return PyFloat_FromDouble(value.expiry > now ? (double)(value.expiry - now) / 1e9 : 0);
}

static PyObject *set(Dict *self, ARGS) {
    static const Signature signature = {"set", 2, 3, {"key", "value", "ttl"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, NULL, Py_None};
    at_dict_key key;
    uint64_t ttl_ns;
    Value new;
    if (!bind(&signature, args, nargs, kwnames, given) || !encode_key(self, given[0], &key) ||
        !encode_ttl(given[2], &ttl_ns) || !encode_value((PyObject *)self, given[1], &new))
        return NULL;
    Outcome outcome = put_for(self, &key, &new.value, ttl_ns, AT_DICT_ALWAYS);
    Py_XDECREF(new.owner);
    return outcome == DONE ? NONE() : NULL;
}

static PyObject *setdefault(Dict *self, ARGS) {
    static const Signature signature = {"setdefault", 2, 3, {"key", "value", "ttl"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, NULL, Py_None}, *object;
    at_dict_key key;
    uint64_t ttl_ns;
    Value new;
    if (!bind(&signature, args, nargs, kwnames, given) || !encode_key(self, given[0], &key) ||
        !encode_ttl(given[2], &ttl_ns))
        return NULL;
    if (fetch(self, &key, TO_USE, &object) != UNMET ||
        !encode_value((PyObject *)self, given[1], &new))
        return object;
    Outcome outcome;
    do {
        outcome = again_if_unmet(put_for(self, &key, &new.value, ttl_ns, &at_dict_absent));
    } while (outcome == AGAIN && fetch(self, &key, TO_USE, &object) == UNMET);
    Py_XDECREF(new.owner);
    return outcome == DONE ? Py_NewRef(given[1]) : object;
}

/* The comparison runs with no lock held, and the write then needs the same bytes to be there.
 * Without `ttl_ns`, the expiry stays. */
static Outcome replace_if_equal(Dict *self, const at_dict_key *key, PyObject *expected,
                                at_dict_value *new, const uint64_t *ttl_ns) {
    Stored stored;
    const at_dict_value *old = &stored.copy.value;
    PyObject *object;
    Outcome outcome = load(self, key, &stored, TO_COMPARE, &object);
    if (object) {
        int equal = matches((PyObject *)self, old, object, expected);
        new->expiry = ttl_ns ? at_dict_expiry_after(*ttl_ns) : old->expiry;
        outcome = equal < 0 ? FAILED : equal ? again_if_unmet(put(self, key, new, old)) : UNMET;
        Py_DECREF(object);
    }
    Py_XDECREF(stored.copy.owner);
    return outcome;
}

static PyObject *compare_and_set(Dict *self, ARGS) {
    static const Signature signature = {"compare_and_set", 3, 4, {"key", "expected", "new", "ttl"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, NULL, NULL, Py_None};
    at_dict_key key;
    uint64_t ttl_ns;
    Value new;
    if (!bind(&signature, args, nargs, kwnames, given) || !encode_key(self, given[0], &key) ||
        !encode_ttl(given[3], &ttl_ns) || !encode_value((PyObject *)self, given[2], &new))
        return NULL;
    Outcome outcome = AGAIN;
    while (outcome == AGAIN)
        outcome = replace_if_equal(self, &key, given[1], &new.value,
                                   given[3] == Py_None ? NULL : &ttl_ns);
    Py_XDECREF(new.owner);
    return outcome == FAILED ? NULL : BOOL(outcome == DONE);
}

/* _read(key) -> (value, witness), or None. A witness is the entry's type, expiry and bytes. */
static PyObject *read_with_witness(Dict *self, PyObject *key_object) {
    at_dict_key key;
    Stored stored;
    const at_dict_value *value = &stored.copy.value;
    PyObject *object, *result = NULL;
    if (!encode_key(self, key_object, &key))
        return NULL;
    Outcome outcome = load(self, &key, &stored, TO_COMPARE, &object);
    if (outcome == DONE) {
        const char *data = value->data ? value->data : (const char *)&value->bits;
        Py_ssize_t bytes = value->data ? (Py_ssize_t)value->bytes : (Py_ssize_t)sizeof value->bits;
        result =
            Py_BuildValue("N(iKN)", object, (int)value->type, (unsigned long long)value->expiry,
                          PyBytes_FromStringAndSize(data, bytes));
    }
    Py_XDECREF(stored.copy.owner);
    return outcome == UNMET ? NONE() : result;
}

static bool read_witness(PyObject *witness, at_dict_value *value) {
    int type;
    unsigned long long expiry;
    PyObject *data;
    if (!PyArg_ParseTuple(witness, "iKS", &type, &expiry, &data))
        return false;
    *value = (at_dict_value){.type = (at_dict_type)type,
                             .data = PyBytes_AsString(data),
                             .bytes = (uint64_t)PyBytes_Size(data),
                             .expiry = expiry};
    memcpy(&value->bits, value->data, at_min(value->bytes, sizeof value->bits));
    return true;
}

/* _replace(key, witness, value, ttl) -> whether the entry was still as the witness says. Only a key
 * that was missing, whose witness is None, takes the ttl. */
static PyObject *replace(Dict *self, PyObject *const *args, Py_ssize_t nargs) {
    at_dict_key key;
    at_dict_value old;
    uint64_t ttl_ns;
    Value new;
    if (!expect_arguments(nargs, 4) || !encode_key(self, args[0], &key) ||
        (args[1] != Py_None && !read_witness(args[1], &old)) || !encode_ttl(args[3], &ttl_ns) ||
        !encode_value((PyObject *)self, args[2], &new))
        return NULL;
    new.value.expiry = args[1] == Py_None ? at_dict_expiry_after(ttl_ns) : old.expiry;
    Outcome outcome = put(self, &key, &new.value, args[1] == Py_None ? &at_dict_absent : &old);
    Py_XDECREF(new.owner);
    return outcome == FAILED ? NULL : BOOL(outcome == DONE);
}

static PyObject *check_ttl(Dict *self, PyObject *ttl) {
    return encode_ttl(ttl, &(uint64_t){0}) ? NONE() : NULL;
}

/* The value is loaded first, so one that cannot be loaded stays. */
static Outcome take(Dict *self, const at_dict_key *key, PyObject **object) {
    Stored stored;
    at_dict_value *value = &stored.copy.value;
    Outcome outcome = load(self, key, &stored, TO_COMPARE, object);
    if (outcome == DONE) {
        outcome = again_if_unmet(remove_key(self, key, value));
        if (outcome != DONE || at_dict_is_number(value->type))
            Py_CLEAR(*object);
        if (outcome == DONE && !*object) /* A number may have changed until it was removed. */
            *object = decode_number(value);
    }
    Py_XDECREF(stored.copy.owner);
    return outcome;
}

static PyObject *pop(Dict *self, ARGS) {
    static const Signature signature = {"pop", 1, 2, {"key", "default"}};
    PyObject *given[MAX_PARAMETERS] = {NULL}, *object = NULL;
    at_dict_key key;
    if (!bind(&signature, args, nargs, kwnames, given) || !encode_key(self, given[0], &key))
        return NULL;
    Outcome outcome = AGAIN;
    while (outcome == AGAIN)
        outcome = take(self, &key, &object);
    if (outcome != UNMET)
        return object;
    return given[1] ? Py_NewRef(given[1]) : raise_missing(given[0]);
}

static int assign_item(Dict *self, PyObject *key_object, PyObject *value) {
    at_dict_key key;
    if (value) {
        PyErr_SetString(PyExc_TypeError,
                        "assigning to a key, as d[key] += 1 does, would lose updates: "
                        "write d.increment(key) or d.set(key, value)");
        return -1;
    }
    if (!encode_key(self, key_object, &key))
        return -1;
    Outcome outcome = remove_key(self, &key, AT_DICT_ALWAYS);
    if (outcome == UNMET)
        raise_missing(key_object);
    return outcome == DONE ? 0 : -1;
}

/* A number of another type, such as NumPy's, was pickled. This stores it as a plain one. */
__attribute__((noinline)) static Outcome make_plain_number(Dict *self, const at_dict_key *key) {
    Stored stored;
    PyObject *object;
    at_dict_value number;
    Outcome outcome = load(self, key, &stored, TO_COMPARE, &object);
    if (object && encode_number((PyObject *)self, object, "the value of this key", &number)) {
        number.expiry = stored.copy.value.expiry;
        outcome = put(self, key, &number, &stored.copy.value);
    } else if (object)
        outcome = FAILED;
    Py_XDECREF(object);
    Py_XDECREF(stored.copy.owner);
    return outcome == FAILED ? FAILED : AGAIN;
}

/* `given` has the key, the amount and the ttl. */
static inline Outcome add(Dict *self, PyObject **given, const at_dict_value *limit,
                          at_dict_value *sum) {
    at_dict_key key;
    at_dict_value amount = {.type = AT_DICT_INT, .integer = 1};
    uint64_t ttl_ns = AT_DICT_FOR_EVER;
    if (!encode_key(self, given[0], &key) ||
        (given[1] != small_one && !encode_number((PyObject *)self, given[1], "n", &amount)) ||
        (given[2] != Py_None && !encode_ttl(given[2], &ttl_ns)))
        return FAILED;
    Outcome outcome = AGAIN;
    for (Call call; outcome == AGAIN;) {
        if (!begin_call(self, &call, false))
            return FAILED;
        outcome =
            end_call(self, &call, at_dict_add(&call.writer, &key, &amount, limit, ttl_ns, sum));
        if (outcome == NOT_NUMBER)
            outcome = make_plain_number(self, &key);
    }
    return outcome;
}

static PyObject *increment(Dict *self, ARGS) {
    static const Signature signature = {"increment", 1, 3, {"key", "n", "ttl"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, small_one, Py_None};
    at_dict_value sum;
    if (!bind(&signature, args, nargs, kwnames, given) || add(self, given, NULL, &sum) != DONE)
        return NULL;
    return decode_number(&sum);
}

static PyObject *try_increment(Dict *self, ARGS) {
    static const Signature signature = {"try_increment", 1, 2, {"key", "n", "limit", "ttl"}};
    PyObject *given[MAX_PARAMETERS] = {NULL, small_one, NULL, Py_None};
    at_dict_value limit, sum;
    if (!bind(&signature, args, nargs, kwnames, given))
        return NULL;
    if (!given[2])
        return PyErr_Format(PyExc_TypeError, "try_increment() is missing its argument 'limit'");
    if (!encode_number((PyObject *)self, given[2], "limit", &limit))
        return NULL;
    if (limit.type == AT_DICT_FLOAT && isnan(limit.real))
        return PyErr_Format(PyExc_ValueError, "limit must not be NaN");
    Outcome outcome = add(self, (PyObject *[]){given[0], given[1], given[3]}, &limit, &sum);
    return outcome == FAILED ? NULL : BOOL(outcome == DONE);
}

static PyObject *get_view(Dict *self, void *unused) { return (PyObject *)view_of(self); }

/* Another thread may have closed the handle since the view was made. */
static int set_view(Dict *self, PyObject *object, void *unused) {
    View *view = (View *)object, *old;
    if (!object || !PyObject_TypeCheck(object, view_type)) {
        PyErr_Format(PyExc_TypeError, "expected a DictView");
        return -1;
    }
    {
        CRITICAL_SECTION(self);
        if (view->home != self->handle.memory)
            return 0;
        if (!(old = self->view))
            memcpy(self->seed, view->dict.seed, sizeof self->seed);
        self->view = (View *)Py_NewRef(object);
    }
    Py_XDECREF((PyObject *)old);
    return 0;
}

static PyObject *unbind(Dict *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    View *view = self->view;
    self->view = NULL;
    handle_drop_memory(&self->handle);
    Py_XDECREF((PyObject *)view);
    return NONE();
}

static void dict_dealloc(Dict *self) {
    Py_CLEAR(self->view);
    handle_dealloc((PyObject *)self);
}

#define LOCK_SIGNATURE "($self, key, timeout=None, *, abort=None)\n--\n\n"

static PyMethodDef methods[] = {
    METHOD("get", get, WITH_KEYWORDS,
           "get($self, key, default=None)\n--\n\nA copy of the key's value, or the default."),
    METHOD("set", set, WITH_KEYWORDS,
           "set($self, key, value, ttl=None)\n--\n\n"
           "Store a copy of the value, for ttl seconds or for ever."),
    METHOD("setdefault", setdefault, WITH_KEYWORDS,
           "setdefault($self, key, value, ttl=None)\n--\n\n"
           "Store the value if the key is missing; return the value that is now there."),
    METHOD("compare_and_set", compare_and_set, WITH_KEYWORDS,
           "compare_and_set($self, key, expected, new, ttl=None)\n--\n\n"
           "Store new and return True if the key's value is == expected, or expected is a copy of "
           "it. The expiry stays unless a ttl is given."),
    METHOD("increment", increment, WITH_KEYWORDS,
           "increment($self, key, n=1, ttl=None)\n--\n\n"
           "Add n; return the new value. A missing key starts at 0, and only then takes the ttl."),
    METHOD("try_increment", try_increment, WITH_KEYWORDS,
           "try_increment($self, key, n=1, *, limit, ttl=None)\n--\n\n"
           "As increment, but return True, or False with no change if the result would exceed "
           "limit, which must be given."),
    METHOD("pop", pop, WITH_KEYWORDS,
           "pop($self, key, default=...)\n--\n\n"
           "Remove the key and return its value. If it is missing, return the default or raise "
           "KeyError."),
    METHOD("lock", lock_key, WITH_KEYWORDS,
           "lock" LOCK_SIGNATURE "A block that holds the key's lock, and tells whether its last "
           "holder died. Entering it raises TimeoutError on timeout."),
    METHOD("lock_async", lock_key, WITH_KEYWORDS,
           "lock_async" LOCK_SIGNATURE "As `lock`, for `async with`."),
    METHOD("time_left", time_left, WITH_KEYWORDS,
           "time_left($self, key)\n--\n\n"
           "The seconds until the key expires, or None if it never does. Raises KeyError."),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    METHOD("_read", read_with_witness, METH_O, NULL),
    METHOD("_replace", replace, METH_FASTCALL, NULL),
    METHOD("_check_ttl", check_ttl, METH_O, NULL),
    METHOD("_lock_for", lock_key_for, METH_VARARGS, NULL),
    METHOD("_empty", empty_dict, METH_NOARGS, NULL),
    METHOD("_measure", measure_dict, METH_NOARGS, NULL),
    METHOD("_snapshot", snapshot_dict, METH_O, NULL),
    METHOD("_unbind", unbind, METH_NOARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {{"_view", (getter)get_view, (setter)set_view, NULL, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_mp_subscript, get_item},   {Py_mp_ass_subscript, assign_item},
    {Py_mp_length, dict_length},   {Py_sq_contains, contains},
    {Py_tp_methods, methods},      {Py_tp_getset, properties},
    {Py_tp_dealloc, dict_dealloc}, {0},
};

static PyType_Spec dict_spec = NATIVE_SPEC("Dict", Dict, slots);

bool install_dict(PyObject *module) {
    return (view_type = add_type(module, &view_spec, NULL)) && install_key_lock(module) &&
           add_type(module, &dict_spec, handle_type);
}
