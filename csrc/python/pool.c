/* The loops over the items of a map's chunk, which Python would make several times as slow. */
#include "pickling.h"

#include "../core/pool_journal.h"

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

/* run_items(function, iterator, star, journal, first_is_started, rules, pack_after, overflow):
 * calls the function on each item until the parent cuts the chunk. A result that fails to pack goes
 * to `pack_after` with the error, and a message that is not for the journal to `overflow`. After an
 * exception it can be called again, for the remaining items. */
static PyObject *run_items(PyObject *module, PyObject *args) {
    PyObject *function, *iterator, *item;
    Memory *memory;
    int star, is_started;
    Recorder to;
    if (!PyArg_ParseTuple(args, "OOpO!pOOO", &function, &iterator, &star, memory_type, &memory,
                          &is_started, &to.rules, &to.pack_after, &to.overflow))
        return NULL;
    if (!PyIter_Check(iterator) || !memory->writable || (size_t)memory->size < sizeof(at_journal))
        return PyErr_Format(PyExc_TypeError, "run_items needs an iterator and a journal");
    to.journal = (at_journal *)memory->start;
    to.capacity = (size_t)memory->size - sizeof(at_journal);
    for (bool go_on = true; go_on && (item = PyIter_Next(iterator)); is_started = false) {
        PyObject *result = NULL;
        if (is_started || at_journal_start_item(to.journal))
            result = star ? PyObject_CallObject(function, item)
                          : PyObject_CallFunctionObjArgs(function, item, NULL);
        go_on = result && record(&to, result);
        Py_XDECREF(result);
        Py_DECREF(item);
    }
    return PyErr_Occurred() ? NULL : NONE();
}

/* load_records(records, offset, values) -> the offset of the next record: appends the results from
 * this offset on to the list. If one cannot be loaded, it stops after appending the exception, and
 * returns the offset negated. */
static PyObject *load_records(PyObject *module, PyObject *args) {
    PyObject *records, *values;
    Py_ssize_t at;
    if (!PyArg_ParseTuple(args, "O!nO!", &PyBytes_Type, &records, &at, &PyList_Type, &values))
        return NULL;
    const char *data = PyBytes_AsString(records);
    Py_ssize_t size = PyBytes_Size(records);
    for (uint32_t length; at >= 0 && at <= size - (Py_ssize_t)sizeof length;) {
        memcpy(&length, data + at, sizeof length);
        at += (Py_ssize_t)sizeof length;
        if (length > size - at)
            return PyErr_Format(PyExc_ValueError, "a worker's journal is damaged");
        PyObject *value = unpickle(data + at, length, NULL);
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
    METHOD("load_records", load_records, METH_VARARGS, NULL),
    {0},
};

bool install_pool(PyObject *module) { return PyModule_AddFunctions(module, functions) == 0; }
