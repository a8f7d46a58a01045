/* Bells and sleeping, on words named by a Memory and an offset. */
#include "native.h"

#include "../../core/base/bell.h"
#include "../../core/base/sleep.h"

static at_bell *bell_from(PyObject *const *args, Py_ssize_t nargs, Py_ssize_t wanted) {
    if (nargs != wanted)
        return (void *)PyErr_Format(PyExc_TypeError, "expected %zd arguments", wanted);
    return memory_word(args[0], args[1]);
}

static PyObject *arm(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    at_bell *bell = bell_from(args, nargs, 3);
    uint32_t mode = bell && args[2] == Py_True ? AT_BELL_ONE : AT_BELL_ALL;
    return bell ? PyLong_FromUnsignedLong(at_bell_arm(bell, mode)) : NULL;
}

static PyObject *ring_bell(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    at_bell *bell = bell_from(args, nargs, 2);
    if (bell)
        at_bell_ring(bell);
    return bell ? NONE() : NULL;
}

static PyObject *pass_on(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    at_bell *bell = bell_from(args, nargs, 2);
    if (bell)
        at_bell_pass_on(bell);
    return bell ? NONE() : NULL;
}

/* Reads a tuple of (memory, offset, expected), which keeps every word mapped. A 64-bit word adds
 * its expected high half. Free the result. */
static at_watch *read_watches(PyObject *tuple, Py_ssize_t *count) {
    if ((*count = PyTuple_Size(tuple)) < 0)
        return NULL;
    at_watch *watches = PyMem_Calloc((size_t)*count, sizeof *watches);
    if (!watches)
        return (void *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < *count; i++) {
        PyObject *memory, *offset;
        PyObject *watch = PyTuple_GetItem(tuple, i);
        if (!PyArg_ParseTuple(watch, "OOI|I", &memory, &offset, &watches[i].expected,
                              &watches[i].expected_high) ||
            !(watches[i].word = memory_word(memory, offset))) {
            PyMem_Free(watches);
            return NULL;
        }
        watches[i].wide = PyTuple_Size(watch) == 4;
    }
    return watches;
}

/* sleep(watches, seconds) -> the index of the watch that was woken, or -1 */
static PyObject *sleep_on(PyObject *module, PyObject *args) {
    PyObject *tuple;
    double seconds;
    Py_ssize_t count;
    at_watch *watches;
    if (!PyArg_ParseTuple(args, "Od", &tuple, &seconds) || !(watches = read_watches(tuple, &count)))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int woken = at_sleep(watches, (size_t)count, seconds > 0 ? (uint64_t)(seconds * 1e9) : 0);
    PyEval_RestoreThread(thread);
    PyMem_Free(watches);
    /* Signals are handled now, so that Ctrl-C comes before the caller takes anything. */
    return PyErr_CheckSignals() < 0 ? NULL : PyLong_FromLong(woken);
}

/* stale(watches) -> those whose word no longer holds the expected value */
static PyObject *stale(PyObject *module, PyObject *tuple) {
    Py_ssize_t count;
    at_watch *watches = read_watches(tuple, &count);
    PyObject *found = watches ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; found && i < count; i++)
        if (at_watch_is_stale(&watches[i]) && PyList_Append(found, PyTuple_GetItem(tuple, i)) < 0)
            Py_CLEAR(found);
    PyMem_Free(watches);
    return found;
}

PyMethodDef sleep_functions[] = {
    METHOD("arm", arm, METH_FASTCALL, NULL),
    METHOD("ring_bell", ring_bell, METH_FASTCALL, NULL),
    METHOD("pass_on", pass_on, METH_FASTCALL, NULL),
    METHOD("sleep", sleep_on, METH_VARARGS, NULL),
    METHOD("stale", stale, METH_O, NULL),
    {0},
};
