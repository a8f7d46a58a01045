/* The short busy wait of atomics.wait. */
#include "native.h"

/* spin_until(attempt) -> its first true result, or None once spinning stops paying. The caller has
 * just tried it. Other threads run between the attempts. */
static PyObject *spin_until(PyObject *module, PyObject *attempt) {
    static _Thread_local at_pacer pacer = {.extra_ns = AT_SPIN_FAN_OUT_NS};
    for (uint64_t deadline = 0;;) {
        PyThreadState *thread = PyEval_SaveThread();
        bool goes_on = at_spin(&pacer, &deadline);
        PyEval_RestoreThread(thread);
        if (!goes_on)
            return NONE();
        PyObject *result = PyObject_CallNoArgs(attempt);
        int is_true = result ? PyObject_IsTrue(result) : -1;
        if (is_true > 0) {
            at_spin_paid(&pacer);
            return result;
        }
        Py_XDECREF(result);
        if (is_true < 0)
            return NULL;
    }
}

PyMethodDef spin_functions[] = {METHOD("spin_until", spin_until, METH_O, NULL), {0}};
