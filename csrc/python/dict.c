/* The methods of AtomicDict. */
#include "dict_calls.h"

/* A pass over more buckets than this releases the GIL, and clear() looks for signals as often. */
#define BUCKETS_IN_A_BATCH 4096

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
    if (!encode_key(&self->dict, key_object, &key))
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
    if (!bind(&signature, args, nargs, kwnames, given) ||
        !encode_key(&self->dict, given[0], &key) || !encode_ttl(given[2], &ttl_ns) ||
        !encode_value((PyObject *)self, given[1], &new))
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
    if (!bind(&signature, args, nargs, kwnames, given) ||
        !encode_key(&self->dict, given[0], &key) || !encode_ttl(given[2], &ttl_ns))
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

/* The comparison runs with no lock held, and the write then needs the same bytes to be there. */
static Outcome replace_if_equal(Dict *self, const at_dict_key *key, PyObject *expected,
                                at_dict_value *new, uint64_t ttl_ns) {
    Stored stored;
    PyObject *object;
    Outcome outcome = load(self, key, &stored, TO_COMPARE, &object);
    if (object) {
        int equal = PyObject_RichCompareBool(object, expected, Py_EQ);
        if (!equal && stored.copy.value.type >= AT_DICT_PLAIN)
            equal = pickle_alike((PyObject *)self, object, expected);
        outcome = equal < 0 ? FAILED
                  : equal   ? again_if_unmet(put_for(self, key, new, ttl_ns, &stored.copy.value))
                            : UNMET;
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
    if (!bind(&signature, args, nargs, kwnames, given) ||
        !encode_key(&self->dict, given[0], &key) || !encode_ttl(given[3], &ttl_ns) ||
        !encode_value((PyObject *)self, given[2], &new))
        return NULL;
    Outcome outcome = AGAIN;
    while (outcome == AGAIN)
        outcome = replace_if_equal(self, &key, given[1], &new.value, ttl_ns);
    Py_XDECREF(new.owner);
    return outcome == FAILED ? NULL : BOOL(outcome == DONE);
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
    if (!bind(&signature, args, nargs, kwnames, given) || !encode_key(&self->dict, given[0], &key))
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
    if (!encode_key(&self->dict, key_object, &key))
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
    if (!encode_key(&self->dict, given[0], &key) ||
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
    static const Signature signature = {"try_increment", 1, 4, {"key", "n", "limit", "ttl"}};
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

static PyObject *clear(Dict *self, PyObject *unused) {
    uint32_t bucket = 0, count = self->dict.bucket_count;
    do {
        Call call;
        uint32_t end = count - bucket > BUCKETS_IN_A_BATCH ? bucket + BUCKETS_IN_A_BATCH : count;
        if (!begin_call(self, &call, count > BUCKETS_IN_A_BATCH) ||
            end_call(self, &call, at_dict_clear(&call.writer, &bucket, end)) == FAILED ||
            PyErr_CheckSignals() < 0)
            return NULL;
    } while (bucket < count);
    return NONE();
}

static bool measure(Dict *self, at_dict_fill *fill) {
    Call call;
    if (!begin_call(self, &call, false))
        return false;
    Outcome outcome = end_call(self, &call, at_dict_tally(&self->dict, fill));
    if (outcome != UNMET)
        return outcome == DONE;
    return begin_call(self, &call, self->dict.bucket_count > BUCKETS_IN_A_BATCH) &&
           end_call(self, &call, at_dict_count(&self->dict, fill)) == DONE;
}

static Py_ssize_t length(Dict *self) {
    at_dict_fill fill;
    return measure(self, &fill) ? (Py_ssize_t)fill.entries : -1;
}

/* _measure() -> (entries, bytes, evictions) */
static PyObject *measure_all(Dict *self, PyObject *unused) {
    at_dict_fill fill;
    Call call;
    if (!measure(self, &fill) || !begin_call(self, &call, false))
        return NULL;
    uint64_t evictions = atomic_load_explicit(&self->dict.head->evictions, memory_order_relaxed);
    end_call(self, &call, AT_DICT_OK);
    return Py_BuildValue("KKK", (unsigned long long)fill.entries, (unsigned long long)fill.bytes,
                         (unsigned long long)evictions);
}

/* A key that has gone meanwhile is left out. */
static Outcome append_item(Dict *self, PyObject *items, PyObject *key_object) {
    at_dict_key key;
    PyObject *value;
    Outcome outcome =
        encode_key(&self->dict, key_object, &key) ? fetch(self, &key, TO_LIST, &value) : FAILED;
    if (outcome != DONE)
        return outcome;
    PyObject *item = Py_BuildValue("ON", key_object, value);
    outcome = item && PyList_Append(items, item) == 0 ? DONE : FAILED;
    Py_XDECREF(item);
    return outcome;
}

typedef struct {
    PyObject *list;
    bool with_values;
} Listing;

static Outcome append_keys(Dict *self, Listing listing, const uint64_t *words, uint64_t count) {
    for (uint64_t at = 0; at < count; at += 1 + (words[at] + 7) / 8) {
        PyObject *key = decode_key((const char *)&words[at + 1], words[at]);
        bool ok = key && (listing.with_values ? append_item(self, listing.list, key) != FAILED
                                              : PyList_Append(listing.list, key) == 0);
        Py_XDECREF(key);
        if (!ok)
            return PyErr_Occurred() ? FAILED : raise_corrupt(self);
    }
    return DONE;
}

static Outcome append_bucket(Dict *self, Listing listing, uint32_t bucket) {
    uint64_t local[LOCAL_BYTES / 8], *buffer = local, size = LOCAL_BYTES / 8;
    Outcome outcome = AGAIN;
    for (Call call; outcome == AGAIN;) {
        uint64_t words = size;
        outcome = begin_call(self, &call, false)
                      ? end_call(self, &call, at_dict_list(&self->dict, bucket, buffer, &words))
                      : FAILED;
        if (outcome == DONE)
            outcome = words <= size ? append_keys(self, listing, buffer, words) : AGAIN;
        if (buffer != local)
            PyMem_Free(buffer);
        if (outcome == AGAIN && !(buffer = PyMem_Calloc(size = words, 8))) {
            PyErr_NoMemory();
            outcome = FAILED;
        }
    }
    return outcome;
}

/* _snapshot(with_values) -> a list of keys, or of pairs */
static PyObject *snapshot(Dict *self, PyObject *with_values) {
    Call call; /* This one only keeps the memory, for the search of the next bucket. */
    if (!begin_call(self, &call, false))
        return NULL;
    Listing listing = {PyList_New(0), with_values == Py_True};
    for (uint32_t i = 0;
         listing.list && (i = at_dict_next_bucket(&self->dict, i)) < self->dict.bucket_count; i++)
        if (append_bucket(self, listing, i) == FAILED || PyErr_CheckSignals() < 0)
            Py_CLEAR(listing.list);
    end_call(self, &call, AT_DICT_OK);
    return listing.list;
}

/* _attach(capacity_bytes, evict) */
static PyObject *attach(Dict *self, PyObject *args) {
    unsigned long long capacity;
    int evict;
    if (!PyArg_ParseTuple(args, "Kp", &capacity, &evict))
        return NULL;
    HOLD(self);
    if (!shared_or_raise(self))
        return NULL;
    if (self->dict.head || capacity < AT_DICT_MIN_CAPACITY || capacity > AT_DICT_MAX_CAPACITY ||
        at_dict_bytes(capacity) > (uint64_t)self->handle.memory->size)
        return PyErr_Format(PyExc_ValueError, "a dict is attached once, to memory of its size");
    at_dict_attach(&self->dict, self->handle.shared, capacity, evict);
    return NONE();
}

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
           "Store new and return True if the key has a value that is == expected."),
    METHOD("increment", increment, WITH_KEYWORDS,
           "increment($self, key, n=1, ttl=None)\n--\n\n"
           "Add n; return the new value. A missing key starts at 0, and only then takes the ttl."),
    METHOD("try_increment", try_increment, WITH_KEYWORDS,
           "try_increment($self, key, n=1, limit=..., ttl=None)\n--\n\n"
           "As increment, but return True, or False with no change if the result would exceed "
           "limit, which must be given."),
    METHOD("pop", pop, WITH_KEYWORDS,
           "pop($self, key, default=...)\n--\n\n"
           "Remove the key and return its value. If it is missing, return the default or raise "
           "KeyError."),
    METHOD("clear", clear, METH_NOARGS,
           "clear($self)\n--\n\nRemove every entry. One that is stored meanwhile may stay."),
    METHOD("time_left", time_left, WITH_KEYWORDS,
           "time_left($self, key)\n--\n\n"
           "The seconds until the key expires, or None if it never does. Raises KeyError."),
    METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
    METHOD("_measure", measure_all, METH_NOARGS, NULL),
    METHOD("_snapshot", snapshot, METH_O, NULL),
    METHOD("_attach", attach, METH_VARARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {
    {Py_mp_subscript, get_item}, {Py_mp_ass_subscript, assign_item}, {Py_mp_length, length},
    {Py_sq_contains, contains},  {Py_tp_methods, methods},           {0},
};

static PyType_Spec dict_spec = NATIVE_SPEC("Dict", Dict, slots);

bool install_dict(PyObject *module) { return add_type(module, &dict_spec, handle_type); }
