/* Copying a small container takes half the time of unpickling it. So a process keeps the values
 * that it reads again and again as templates, which nobody else sees, and hands out copies. A
 * template is found by the stored bytes themselves, so it cannot go stale. */
#include "dict_objects.h"

#include "fast_pickle.h"

/* These bound the memory that templates take, at a few megabytes. */
#define SLOT_BITS 8
#define MOST_BYTES 1024

typedef struct {
    uint64_t last_missed; /* A value gets the slot when it misses twice in a row. */
    PyObject *pickle, *template;
} Slot;

static Slot slots[1 << SLOT_BITS];

/* A collision costs no more than unpickling. */
static inline uint64_t fingerprint_of(const char *data, size_t bytes) {
    uint64_t sum = bytes, word;
    for (size_t at = 0; at + 8 <= bytes; at += 8) {
        memcpy(&word, data + at, 8);
        sum = (sum << 7 | sum >> 57) + word;
    }
    return (sum ^ sum >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

static inline bool is_container(PyObject *object) {
    return PyDict_CheckExact(object) || PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

static PyObject *copy_of(PyObject *template, int depth);

static PyObject *copy_dict(PyObject *template, int depth) {
    PyObject *copy = PyDict_Copy(template), *key, *value;
    for (Py_ssize_t at = 0; copy && PyDict_Next(template, &at, &key, &value);) {
        if (!is_container(value))
            continue;
        if (!(value = copy_of(value, depth + 1)) || PyDict_SetItem(copy, key, value) < 0)
            Py_CLEAR(copy);
        Py_XDECREF(value);
    }
    return copy;
}

/* In a plain value, all but the containers is immutable, and no container occurs twice. */
static PyObject *copy_of(PyObject *template, int depth) {
    if (!is_container(template))
        return Py_NewRef(template);
    if (depth > PLAIN_MOST_DEPTH)
        return NULL;
    if (PyDict_CheckExact(template))
        return copy_dict(template, depth);
    bool is_list = PyList_CheckExact(template);
    Py_ssize_t count = Py_SIZE(template);
    PyObject *copy = is_list ? PyList_New(count) : PyTuple_New(count);
    for (Py_ssize_t i = 0; copy && i < count; i++) {
        PyObject *item =
            copy_of((is_list ? PyList_GetItem : PyTuple_GetItem)(template, i), depth + 1);
        if (!item || (is_list ? PyList_SetItem : PyTuple_SetItem)(copy, i, item) < 0)
            Py_CLEAR(copy);
    }
    return copy;
}

/* A new reference, or NULL. The type is only something to hold. */
static inline PyObject *find_template(Slot *slot, const char *data, size_t bytes,
                                      uint64_t fingerprint, bool *deserves_one) {
    HOLD(memory_type);
    bool found = slot->pickle && (size_t)Py_SIZE(slot->pickle) == bytes &&
                 memcmp(PyBytes_AsString(slot->pickle), data, bytes) == 0;
    *deserves_one = slot->last_missed == fingerprint;
    slot->last_missed = found ? 0 : fingerprint;
    return found ? Py_NewRef(slot->template) : NULL;
}

static PyObject *make_template(Slot *slot, const char *data, size_t bytes) {
    PyObject *template = unpickle(data, bytes, NULL);
    PyObject *pickle = template ? PyBytes_FromStringAndSize(data, (Py_ssize_t)bytes) : NULL;
    if (!pickle) {
        Py_XDECREF(template);
        return NULL;
    }
    Slot old;
    {
        HOLD(memory_type);
        old = *slot;
        *slot = (Slot){0, pickle, Py_NewRef(template)};
    }
    Py_XDECREF(old.pickle);
    Py_XDECREF(old.template);
    return template;
}

PyObject *load_plain(const char *data, size_t bytes) {
    if (bytes > MOST_BYTES)
        return unpickle(data, bytes, NULL);
    uint64_t fingerprint = fingerprint_of(data, bytes);
    Slot *slot = &slots[fingerprint >> (64 - SLOT_BITS)];
    bool deserves_one;
    PyObject *template = find_template(slot, data, bytes, fingerprint, &deserves_one);
    if (!template && !deserves_one)
        return unpickle(data, bytes, NULL);
    if (!template && !(template = make_template(slot, data, bytes)))
        return NULL;
    PyObject *copy = copy_of(template, 0);
    Py_DECREF(template);
    return copy;
}
