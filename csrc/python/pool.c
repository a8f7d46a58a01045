/* The loops over a map's items, which Python would make several times as slow. */
#include "codec/pickling.h"

#include "../core/pool/journal.h"

typedef struct {
    at_journal *journal;
    size_t capacity;
    PyObject *rules, *pack_after, *overflow;
} Recorder;

/* Takes the exception that is set. */
static PyObject *take_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

static bool record(const Recorder *to, PyObject *result) {
    Packed packed;
    PyObject *message = NULL;
    if (pack(&packed, to->rules, result)) {
        if (packed.parcel ||
            !at_journal_append(to->journal, to->capacity, packed.data, packed.size))
            message = packed_message(&packed);
        release_packed(&packed);
    } else if (PyErr_ExceptionMatches(PyExc_Exception))
        message = PyObject_CallFunction(to->pack_after, "ON", result, take_error());
    if (message)
        Py_XDECREF(PyObject_CallFunctionObjArgs(to->overflow, message, NULL));
    Py_XDECREF(message);
    return !PyErr_Occurred();
}

/* An item is the bytes of its message, or else stands for itself. This takes over the reference. */
static PyObject *load_item(PyObject *item, PyObject *by_id, PyObject *load_parcel) {
    if (!PyBytes_CheckExact(item))
        return item;
    const char *data = PyBytes_AsString(item);
    PyObject *loaded = (uint8_t)*data == OP_PROTO
                           ? unpickle_with_ids(data, (size_t)Py_SIZE(item), NULL, by_id)
                           : PyObject_CallFunctionObjArgs(load_parcel, item, by_id, NULL);
    Py_DECREF(item);
    return loaded;
}

/* run_items(function, iterator, star, journal, first_is_started, by_id, load_parcel, rules,
 * pack_after, overflow): calls the function on each item until the parent cuts the chunk. A result
 * that fails to pack goes to `pack_after` with the error, and a message that is not for the journal
 * to `overflow`. After an exception it can be called again, for the remaining items. */
static PyObject *run_items(PyObject *module, PyObject *args) {
    PyObject *function, *iterator, *item, *by_id, *load_parcel;
    Memory *memory;
    int star, is_started;
    Recorder to;
    if (!PyArg_ParseTuple(args, "OOpO!pOOOOO", &function, &iterator, &star, memory_type, &memory,
                          &is_started, &by_id, &load_parcel, &to.rules, &to.pack_after,
                          &to.overflow))
        return NULL;
    if (!PyIter_Check(iterator) || !memory->writable || (size_t)memory->size < sizeof(at_journal))
        return PyErr_Format(PyExc_TypeError, "run_items needs an iterator and a journal");
    to.journal = (at_journal *)memory->start;
    to.capacity = (size_t)memory->size - sizeof(at_journal);
    for (bool go_on = true; go_on && (item = PyIter_Next(iterator)); is_started = false) {
        PyObject *result = NULL;
        if ((is_started || at_journal_start_item(to.journal)) &&
            (item = load_item(item, by_id, load_parcel)))
            result = star ? PyObject_CallObject(function, item)
                          : PyObject_CallFunctionObjArgs(function, item, NULL);
        go_on = result && record(&to, result);
        Py_XDECREF(result);
        Py_XDECREF(item);
    }
    return PyErr_Occurred() ? NULL : NONE();
}

/* The bytes in an object that cannot change, or -1 for any other. */
static Py_ssize_t plain_size(PyObject *object, bool may_be_tuple) {
    if (PyLong_CheckExact(object) || PyFloat_CheckExact(object))
        return 0;
    if (PyUnicode_CheckExact(object) || PyBytes_CheckExact(object))
        return PyObject_Size(object);
    Py_ssize_t total = may_be_tuple && PyTuple_CheckExact(object) ? 0 : -1;
    for (Py_ssize_t i = 0, size; total >= 0 && i < Py_SIZE(object); i++)
        total = (size = plain_size(PyTuple_GetItem(object, i), false)) < 0 ? -1 : total + size;
    return total;
}

/* What load_item takes. `flatten` is given a Parcel, and `pack_after` an item and its error. */
static PyObject *keep_item(PyObject *item, PyObject *rules, PyObject *flatten,
                           PyObject *pack_after) {
    if (!PyBytes_CheckExact(item) && plain_size(item, true) >= 0)
        return Py_NewRef(item);
    Packed packed;
    if (!pack(&packed, rules, item))
        return PyErr_ExceptionMatches(PyExc_Exception)
                   ? PyObject_CallFunction(pack_after, "ON", item, take_error())
                   : NULL;
    PyObject *kept = packed.parcel ? PyObject_CallFunctionObjArgs(flatten, packed.parcel, NULL)
                                   : packed_message(&packed);
    release_packed(&packed);
    return kept;
}

/* read_items(iterator, list, most, seconds, rules, flatten, pack_after) appends items to the list,
 * and gives (their bytes, whether the iterator has ended, whether time is up). */
static PyObject *read_items(PyObject *module, PyObject *args) {
    PyObject *iterator, *list, *rules, *flatten, *pack_after, *item = Py_None;
    Py_ssize_t most, bytes = 0;
    double seconds;
    if (!PyArg_ParseTuple(args, "OO!ndOOO", &iterator, &PyList_Type, &list, &most, &seconds, &rules,
                          &flatten, &pack_after))
        return NULL;
    if (!PyIter_Check(iterator))
        return PyErr_Format(PyExc_TypeError, "read_items needs an iterator");
    /* Reading the clock would take as long as reading one of these. */
    bool is_quick =
        Py_IS_TYPE(iterator, &PyListIter_Type) || Py_IS_TYPE(iterator, &PyRangeIter_Type);
    uint64_t deadline = at_os_now_ns() + (uint64_t)(seconds * 1e9);
    bool is_late = false;
    for (Py_ssize_t i = 1; i <= most && !is_late && (item = PyIter_Next(iterator)); i++) {
        PyObject *kept = keep_item(item, rules, flatten, pack_after);
        Py_DECREF(item);
        if (!kept)
            return NULL;
        Py_ssize_t size = PyBytes_Check(kept) ? Py_SIZE(kept) : plain_size(kept, true);
        int failed = PyList_Append(list, kept);
        Py_DECREF(kept);
        if (failed)
            return NULL;
        bytes += size;
        is_late = (!is_quick || size > 256 || i % 32 == 0) && at_os_now_ns() > deadline;
    }
    return PyErr_Occurred() ? NULL : Py_BuildValue("nNN", bytes, BOOL(!item), BOOL(is_late));
}

/* load_records(records, offset, values, by_id) -> the offset of the next record: appends the
 * results from this offset on to the list. If one cannot be loaded, it stops after appending the
 * exception, and returns the offset negated. */
static PyObject *load_records(PyObject *module, PyObject *args) {
    PyObject *records, *values, *by_id;
    Py_ssize_t at;
    if (!PyArg_ParseTuple(args, "O!nO!O", &PyBytes_Type, &records, &at, &PyList_Type, &values,
                          &by_id))
        return NULL;
    const char *data = PyBytes_AsString(records);
    Py_ssize_t size = PyBytes_Size(records);
    for (uint32_t length; at >= 0 && at <= size - (Py_ssize_t)sizeof length;) {
        memcpy(&length, data + at, sizeof length);
        at += (Py_ssize_t)sizeof length;
        if (length > size - at)
            return PyErr_Format(PyExc_ValueError, "a worker's journal is damaged");
        PyObject *value = unpickle_with_ids(data + at, length, NULL, by_id);
        at += length;
        if (!value) {
            value = take_error();
            at = -at;
        }
        int failed = PyList_Append(values, value);
        Py_DECREF(value);
        if (failed)
            return NULL;
    }
    return PyLong_FromSsize_t(at);
}

static PyMethodDef functions[] = {
    METHOD("run_items", run_items, METH_VARARGS, NULL),
    METHOD("read_items", read_items, METH_VARARGS, NULL),
    METHOD("load_records", load_records, METH_VARARGS, NULL),
    {0},
};

bool install_pool(PyObject *module) { return PyModule_AddFunctions(module, functions) == 0; }
