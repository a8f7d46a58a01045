#include "objects.h"

#include "../codec/pickling.h"

/* A longer ttl, of some 285 years, is for ever. An expiry then cannot overflow. */
#define LONGEST_TTL_SECONDS 9e9

/* False for anything but a float, or an int of 64 bits. */
static inline bool is_plain_number(PyObject *object, at_dict_value *number) {
    int overflow = 0;
    if (PyLong_CheckExact(object))
        *number = (at_dict_value){.type = AT_DICT_INT,
                                  .integer = PyLong_AsLongLongAndOverflow(object, &overflow)};
    else if (PyFloat_CheckExact(object))
        *number = (at_dict_value){.type = AT_DICT_FLOAT, .real = PyFloat_AsDouble(object)};
    else
        return false;
    number->bytes = sizeof number->bits;
    return !overflow;
}

bool encode_number(PyObject *handle, PyObject *object, const char *what, at_dict_value *number) {
    if (is_plain_number(object, number))
        return true;
    PyObject *plain = PyObject_CallMethod(handle, "_as_number", "Os", object, what);
    bool ok = plain && is_plain_number(plain, number);
    if (plain && !ok)
        PyErr_Format(PyExc_OverflowError, "%s does not fit in int64", what);
    Py_XDECREF(plain);
    return ok;
}

/* The object's message, in one piece. */
static PyObject *dump(PyObject *handle, PyObject *object) {
    Packed packed;
    if (!pack(&packed, ((Handle *)handle)->rules, object))
        return NULL;
    PyObject *data = packed.parcel ? PyObject_Bytes(packed.parcel) : packed_message(&packed);
    release_packed(&packed);
    return data;
}

static int pickle_alike(PyObject *handle, PyObject *copy, PyObject *other) {
    if (Py_TYPE(copy) != Py_TYPE(other))
        return false;
    PyObject *first = dump(handle, copy), *second = first ? dump(handle, other) : NULL;
    int alike = second ? PyObject_RichCompareBool(first, second, Py_EQ) : -1;
    if (first && !second && is_refusal_to_pickle()) { /* Then it is no copy of what is stored. */
        PyErr_Clear();
        alike = false;
    }
    Py_XDECREF(first);
    Py_XDECREF(second);
    return alike;
}

int matches(PyObject *handle, const at_dict_value *stored, PyObject *copy, PyObject *other) {
    at_dict_value number;
    if (stored->type == AT_DICT_FLOAT && PyFloat_CheckExact(other) &&
        is_plain_number(other, &number) && number.bits == stored->bits)
        return true; /* It may be a NaN. */
    int equal = PyObject_RichCompareBool(copy, other, Py_EQ);
    if (equal > 0 || stored->type < AT_DICT_PLAIN)
        return equal;
    /* These are what arrays, tables and tensors raise, whose comparison is not one truth. */
    if (equal < 0 && !PyErr_ExceptionMatches(PyExc_ValueError) &&
        !PyErr_ExceptionMatches(PyExc_RuntimeError))
        return equal;
    PyErr_Clear();
    return pickle_alike(handle, copy, other);
}

bool encode_value(PyObject *handle, PyObject *object, Value *out) {
    at_dict_value *value = &out->value;
    Py_ssize_t bytes = 0;
    out->owner = NULL;
    if (is_plain_number(object, value))
        return true;
    *value = (at_dict_value){.type = AT_DICT_OBJECT};
    if (object == Py_None || PyBool_Check(object)) {
        value->type = object == Py_None   ? AT_DICT_NONE
                      : object == Py_True ? AT_DICT_TRUE
                                          : AT_DICT_FALSE;
        return true;
    }
    if (PyUnicode_CheckExact(object)) {
        if ((value->data = PyUnicode_AsUTF8AndSize(object, &bytes))) {
            value->type = AT_DICT_STR;
            value->bytes = (uint64_t)bytes;
            return true;
        }
        PyErr_Clear(); /* It has a lone surrogate, which a pickle can hold. */
    }
    if (PyBytes_CheckExact(object)) {
        value->type = AT_DICT_BYTES;
        out->owner = Py_NewRef(object);
    } else
        out->owner = dump(handle, object);
    if (!out->owner || PyBytes_AsStringAndSize(out->owner, (char **)&value->data, &bytes) < 0) {
        Py_CLEAR(out->owner);
        return false;
    }
    value->bytes = (uint64_t)bytes;
    return true;
}

/* The data as bytes or a bytearray, which is the owner itself if that holds no more. */
static PyObject *data_of(const Value *stored) {
    Py_ssize_t bytes = (Py_ssize_t)stored->value.bytes;
    if (stored->owner && PyObject_Size(stored->owner) == bytes &&
        (stored->value.type == AT_DICT_OBJECT || PyBytes_CheckExact(stored->owner)))
        return Py_NewRef(stored->owner);
    return PyBytes_FromStringAndSize(stored->value.data, bytes);
}

PyObject *decode_value(PyObject *handle, const Value *stored) {
    const at_dict_value *value = &stored->value;

    switch (value->type) {
    case AT_DICT_INT:
    case AT_DICT_FLOAT:
        return decode_number(value);
    case AT_DICT_NONE:
        return NONE();
    case AT_DICT_FALSE:
    case AT_DICT_TRUE:
        return BOOL(value->type == AT_DICT_TRUE);
    case AT_DICT_BYTES:
        return data_of(stored);
    case AT_DICT_STR:
        return unless_nonsense(PyUnicode_DecodeUTF8(value->data, (Py_ssize_t)value->bytes, NULL));
    default:
        if (value->type == AT_DICT_PLAIN || (value->bytes && (uint8_t)*value->data == OP_PROTO))
            return unpickle_stored(value->data, value->bytes);
        return PyObject_CallMethod(handle, "_loads", "(N)", data_of(stored));
    }
}

bool encode_ttl(PyObject *object, uint64_t *ttl_ns) {
    double seconds = object == Py_None           ? INFINITY
                     : PyLong_CheckExact(object) ? PyLong_AsDouble(object)
                                                 : PyFloat_AsDouble(object);
    if (seconds >= 0) {
        *ttl_ns = seconds < LONGEST_TTL_SECONDS ? (uint64_t)(seconds * 1e9) : AT_DICT_FOR_EVER;
        return true;
    }
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "ttl must not be negative or NaN, but is %R", object);
    else if (PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        PyErr_Format(PyExc_TypeError, "ttl must be a number of seconds or None, not %R", object);
    }
    return false;
}
