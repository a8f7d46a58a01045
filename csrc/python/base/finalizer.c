/* Calling Python while an object is freed. An exception cannot leave a finalizer, so one that a
 * signal handler raises there, as Ctrl-C does, would be ignored and would leave the work half done.
 */
#include "native.h"

typedef struct {
    PyObject *type, *value, *traceback;
    unsigned long thread;
} Postponed;

/* The interpreter runs this in the main thread, where it would have run a signal handler. */
static int raise_postponed(void *argument) {
    Postponed error = *(Postponed *)argument;
    PyMem_Free(argument);
    PyErr_Restore(error.type, error.value, error.traceback);
    if (error.thread == PyThread_get_thread_ident())
        return -1;
    PyErr_WriteUnraisable(NULL);
    return 0;
}

static bool succeeds(PyObject *callback) {
    PyObject *result = PyObject_CallNoArgs(callback);
    Py_XDECREF(result);
    return result != NULL;
}

/* If a second call succeeds, the first one's exception was not the callback's own. */
static void repeat_and_postpone(PyObject *callback) {
    Postponed *error = PyMem_Malloc(sizeof *error);
    if (error) {
        error->thread = PyThread_get_thread_ident();
        PyErr_Fetch(&error->type, &error->value, &error->traceback);
        if (succeeds(callback) && Py_AddPendingCall(raise_postponed, error) == 0)
            return;
        PyErr_Restore(error->type, error->value, error->traceback);
        PyMem_Free(error);
    }
    PyErr_WriteUnraisable(callback);
}

void call_from_finalizer(PyObject *callback) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (!succeeds(callback))
        repeat_and_postpone(callback);
    PyErr_Restore(type, value, traceback);
}
