#include "number.h"

static bool does_not_fit(PyObject *number, at_type type) {
    const char *family = at_is_float(type) ? "float" : at_is_signed(type) ? "int" : "uint";
    PyErr_Format(PyExc_OverflowError, "%R does not fit in %s%u", number, family,
                 8 * at_width(type));
    return false;
}

static bool float_to_bits(PyObject *number, at_type type, uint64_t *bits) {
    double value = PyFloat_AsDouble(number);
    if (value == -1.0 && PyErr_Occurred())
        return false;
    *bits = at_float_bits(type, value);
    return isinf(value) || !isinf(at_as_float(type, *bits)) || does_not_fit(number, type);
}

/* Splits an int into sign and magnitude; false if the magnitude needs more than 64 bits. */
static bool split(PyObject *integer, bool *negative, uint64_t *magnitude) {
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(integer, &overflow);
    *negative = overflow ? overflow < 0 : value < 0;
    *magnitude = *negative ? -(uint64_t)value : (uint64_t)value;
    if (!overflow)
        return true;
    PyObject *absolute = PyNumber_Absolute(integer);
    *magnitude = absolute ? PyLong_AsUnsignedLongLong(absolute) : 0;
    Py_XDECREF(absolute);
    bool fits = !PyErr_Occurred();
    PyErr_Clear();
    return fits;
}

bool number_to_bits_slowly(PyObject *number, at_type type, bool either_sign, uint64_t *bits) {
    if (at_is_float(type))
        return float_to_bits(number, type, bits);
    PyObject *integer = PyNumber_Index(number);
    if (!integer)
        return false;
    bool negative;
    uint64_t magnitude, mask = at_mask(type);
    bool fits = split(integer, &negative, &magnitude);
    uint64_t most = at_is_signed(type) ? mask / 2 + negative : negative && !either_sign ? 0 : mask;
    fits = (fits && magnitude <= most) || does_not_fit(integer, type);
    Py_DECREF(integer);
    *bits = (negative ? -magnitude : magnitude) & mask;
    return fits;
}

/* bits(type, number) */
static PyObject *bits_of(PyObject *module, PyObject *args) {
    int type;
    PyObject *number;
    uint64_t bits;
    if (!PyArg_ParseTuple(args, "iO", &type, &number) ||
        !number_to_bits(number, (at_type)type, false, &bits))
        return NULL;
    return PyLong_FromUnsignedLongLong(bits);
}

PyMethodDef number_functions[] = {METHOD("bits", bits_of, METH_VARARGS, NULL), {0}};
