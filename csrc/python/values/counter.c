#include "number.h"

#include "../../core/values/counter.h"

static inline size_t bytes_of(Handle *self) { return (size_t)self->memory->size; }

AT_INLINE bool add(Handle *self, PyObject *number, bool negated, int64_t *value) {
    uint64_t amount;
    if (!number_to_bits(number, AT_INT64, false, &amount))
        return false;
    CRITICAL_SECTION(self);
    at_counter *counter = shared_or_raise(self);
    if (counter)
        *value = at_counter_add(counter, bytes_of(self), negated ? -amount : amount);
    return counter != NULL;
}

static PyObject *add_in_place(Handle *self, PyObject *number) {
    int64_t value;
    return add(self, number, false, &value) ? Py_NewRef((PyObject *)self) : NULL;
}

static PyObject *subtract_in_place(Handle *self, PyObject *number) {
    int64_t value;
    return add(self, number, true, &value) ? Py_NewRef((PyObject *)self) : NULL;
}

AT_INLINE PyObject *step(Handle *self, const Signature *signature, bool negated, ARGS) {
    PyObject *given[MAX_PARAMETERS] = {small_one};
    int64_t value;
    if (!bind(signature, args, nargs, kwnames, given) || !add(self, given[0], negated, &value))
        return NULL;
    return PyLong_FromLongLong(value);
}

static PyObject *increment(Handle *self, ARGS) {
    static const Signature signature = {"increment", 0, 1, {"n"}};
    return step(self, &signature, false, args, nargs, kwnames);
}

static PyObject *decrement(Handle *self, ARGS) {
    static const Signature signature = {"decrement", 0, 1, {"n"}};
    return step(self, &signature, true, args, nargs, kwnames);
}

static PyObject *next_ticket(Handle *self) {
    int64_t value;
    if (!add(self, small_one, false, &value))
        return NULL;
    return PyLong_FromLongLong((int64_t)((uint64_t)value - 1));
}

static PyObject *try_increment(Handle *self, ARGS) {
    static const Signature signature = {"try_increment", 0, 1, {"n", "limit"}};
    PyObject *given[MAX_PARAMETERS] = {small_one};
    uint64_t amount, limit;
    if (!bind(&signature, args, nargs, kwnames, given))
        return NULL;
    if (!given[1])
        return PyErr_Format(PyExc_TypeError, "try_increment() needs the keyword argument 'limit'");
    if (!number_to_bits(given[0], AT_INT64, false, &amount) ||
        !number_to_bits(given[1], AT_INT64, false, &limit))
        return NULL;
    CRITICAL_SECTION(self);
    at_counter *counter = shared_or_raise(self);
    return counter ? BOOL(at_counter_add_within(counter, bytes_of(self), (int64_t)amount,
                                                (int64_t)limit))
                   : NULL;
}

static PyObject *reset(Handle *self, PyObject *unused) {
    CRITICAL_SECTION(self);
    at_counter *counter = shared_or_raise(self);
    return counter ? PyLong_FromLongLong(at_counter_exchange(counter, bytes_of(self), 0)) : NULL;
}

static PyObject *get_value(Handle *self, void *unused) {
    CRITICAL_SECTION(self);
    at_counter *counter = shared_or_raise(self);
    return counter ? PyLong_FromLongLong(at_counter_load(counter)) : NULL;
}

static int refuse_value(Handle *self, PyObject *value, void *unused) {
    PyErr_SetString(PyExc_AttributeError,
                    "assigning to counter.value would lose updates: "
                    "write counter += 1, counter.increment() or counter.reset()");
    return -1;
}

static PyMethodDef methods[] = {
    METHOD("increment", increment, WITH_KEYWORDS,
           "increment($self, n=1)\n--\n\nAdd n; return the new value."),
    METHOD("decrement", decrement, WITH_KEYWORDS,
           "decrement($self, n=1)\n--\n\nSubtract n; return the new value."),
    METHOD("try_increment", try_increment, WITH_KEYWORDS,
           "try_increment($self, n=1, *, limit)\n--\n\n"
           "Add n and return True, unless the result would exceed limit."),
    METHOD("reset", reset, METH_NOARGS,
           "reset($self)\n--\n\nSet the value to 0; return the previous one."),
    {0},
};

static PyGetSetDef getters[] = {
    {"value", (getter)get_value, (setter)refuse_value, "The current value.", NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_nb_inplace_add, add_in_place}, {Py_nb_inplace_subtract, subtract_in_place},
    {Py_tp_iternext, next_ticket},     {Py_tp_methods, methods},
    {Py_tp_getset, getters},           {0},
};

PyType_Spec counter_spec = NATIVE_SPEC("Counter", Handle, slots);
