/* A round is given by its number, or as -1 for AT_NO_ROUND. */
#include "sync.h"

#include <structmember.h>

#include "../../core/sync/barrier.h"

typedef struct {
    Handle handle;
    unsigned int parties;
} Barrier;

/* _arrive(regrouping_from, has_action) -> (round, index), or None while an action runs */
static PyObject *arrive(Barrier *self, PyObject *args) {
    unsigned int regrouping_from;
    int has_action;
    if (!PyArg_ParseTuple(args, "Ip", &regrouping_from, &has_action))
        return NULL;
    CRITICAL_SECTION(self);
    at_state *barrier = shared_or_raise(self);
    if (!barrier)
        return NULL;
    at_arrival arrival;
    at_status status =
        at_barrier_arrive(barrier, self->parties, regrouping_from, has_action, &arrival);
    if (status == AT_OK)
        return Py_BuildValue("II", arrival.round, arrival.index);
    return status == AT_WAIT ? NONE() : raise_status(self, status);
}

static PyObject *look_up(Barrier *self, PyObject *number, at_outcome read(at_state *, uint32_t)) {
    unsigned long round = PyLong_AsUnsignedLong(number);
    CRITICAL_SECTION(self);
    at_state *barrier = PyErr_Occurred() ? NULL : shared_or_raise(self);
    return barrier ? PyLong_FromLong(read(barrier, (uint32_t)round)) : NULL;
}

static PyObject *outcome(Barrier *self, PyObject *round) {
    return look_up(self, round, at_barrier_outcome);
}

static PyObject *next_outcome(Barrier *self, PyObject *round) {
    return look_up(self, round, at_barrier_next_outcome);
}

/* _end(round, outcome, broken) -> whether it did */
static PyObject *end(Barrier *self, PyObject *args) {
    unsigned int round, how;
    int broken;
    if (!PyArg_ParseTuple(args, "IIp", &round, &how, &broken))
        return NULL;
    CRITICAL_SECTION(self);
    at_state *barrier = shared_or_raise(self);
    return barrier ? BOOL(at_barrier_end(barrier, self->parties, round, (at_outcome)how, broken))
                   : NULL;
}

static PyObject *get_waiting(Barrier *self, void *unused) {
    CRITICAL_SECTION(self);
    at_state *barrier = shared_or_raise(self);
    return barrier ? PyLong_FromUnsignedLong(at_barrier_word(barrier) & AT_BARRIER_ARRIVED) : NULL;
}

static PyObject *get_broken(Barrier *self, void *unused) {
    CRITICAL_SECTION(self);
    at_state *barrier = shared_or_raise(self);
    return barrier ? BOOL(at_barrier_word(barrier) & AT_BARRIER_BROKEN) : NULL;
}

static PyMethodDef methods[] = {
    METHOD("_arrive", arrive, METH_VARARGS, NULL),
    METHOD("_outcome", outcome, METH_O, NULL),
    METHOD("_next_outcome", next_outcome, METH_O, NULL),
    METHOD("_end", end, METH_VARARGS, NULL),
    {0},
};

static PyGetSetDef getters[] = {
    {"n_waiting", (getter)get_waiting, NULL, "How many parties have arrived. A snapshot.", NULL},
    {"broken", (getter)get_broken, NULL, "Whether waits raise BrokenBarrierError.", NULL},
    {0},
};

static PyMemberDef members[] = {{"_parties", T_UINT, offsetof(Barrier, parties), 0, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_getset, getters}, {Py_tp_members, members}, {0}};

PyType_Spec barrier_spec = NATIVE_SPEC("Barrier", Barrier, slots);
