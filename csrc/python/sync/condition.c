#include "sync.h"

#include "../../core/segment/token.h"
#include "../../core/sync/condition.h"

/* Reads a ticket, and then the handle's memory. NULL with an exception. */
static at_condition *with_ticket(Handle *self, PyObject *argument, at_ticket *ticket) {
    *ticket = PyLong_AsUnsignedLongLong(argument);
    return PyErr_Occurred() ? NULL : shared_or_raise(self);
}

/* _join() -> a ticket. The caller holds the lock, and so has a token. */
static PyObject *join(Handle *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    at_condition *condition = shared_or_raise(self);
    if (!condition)
        return NULL;
    return PyLong_FromUnsignedLongLong(at_condition_join(condition, at_token_if_taken()));
}

static PyObject *overflow_ticket(Handle *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    at_condition *condition = shared_or_raise(self);
    return condition ? PyLong_FromUnsignedLongLong(at_condition_overflow_ticket(condition)) : NULL;
}

static PyObject *bell_offset(Handle *self, PyObject *argument) {
    CRITICAL_SECTION(self);
    at_ticket ticket;
    at_condition *condition = with_ticket(self, argument, &ticket);
    if (!condition)
        return NULL;
    return PyLong_FromSsize_t((char *)at_condition_bell(condition, ticket) - (char *)condition);
}

static PyObject *is_notified(Handle *self, PyObject *argument) {
    CRITICAL_SECTION(self);
    at_ticket ticket;
    at_condition *condition = with_ticket(self, argument, &ticket);
    return condition ? BOOL(at_condition_is_notified(condition, ticket)) : NULL;
}

static PyObject *inherit(Handle *self, PyObject *argument) {
    CRITICAL_SECTION(self);
    at_ticket ticket;
    at_condition *condition = with_ticket(self, argument, &ticket);
    return condition ? BOOL(at_condition_inherit(condition, ticket)) : NULL;
}

static PyObject *leave(Handle *self, PyObject *argument) {
    CRITICAL_SECTION(self);
    at_ticket ticket;
    at_condition *condition = with_ticket(self, argument, &ticket);
    return condition ? BOOL(at_condition_leave(condition, ticket)) : NULL;
}

static PyObject *notify(Handle *self, PyObject *argument) {
    Py_ssize_t count = PyNumber_AsSsize_t(argument, NULL);
    CRITICAL_SECTION(self);
    at_condition *condition = count == -1 && PyErr_Occurred() ? NULL : shared_or_raise(self);
    if (!condition)
        return NULL;
    at_condition_notify(condition, count < 0 ? 0 : (uint64_t)count);
    return NONE();
}

static PyObject *count_waiters(Handle *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    at_condition *condition = shared_or_raise(self);
    return condition ? PyLong_FromUnsignedLong(at_condition_count(condition)) : NULL;
}

static PyMethodDef methods[] = {
    METHOD("_join", join, METH_NOARGS, NULL),
    METHOD("_overflow_ticket", overflow_ticket, METH_NOARGS, NULL),
    METHOD("_bell_offset", bell_offset, METH_O, NULL),
    METHOD("_is_notified", is_notified, METH_O, NULL),
    METHOD("_inherit", inherit, METH_O, NULL),
    METHOD("_leave", leave, METH_O, NULL),
    METHOD("_notify", notify, METH_O, NULL),
    METHOD("_count_waiters", count_waiters, METH_NOARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec condition_spec = NATIVE_SPEC("Condition", Handle, slots);
