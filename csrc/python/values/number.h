/* Python numbers to and from the bits of a cell. */
#pragma once

#include "../base/native.h"

#include "../../core/values/cell.h"

extern PyMethodDef number_functions[];
extern PyType_Spec counter_spec;

bool number_to_bits_slowly(PyObject *number, at_type type, bool either_sign, uint64_t *bits);

/* `either_sign` lets an unsigned cell take a negative step. */
AT_INLINE bool number_to_bits(PyObject *number, at_type type, bool either_sign, uint64_t *bits) {
    if (number == small_one && !at_is_float(type)) {
        *bits = 1;
        return true;
    }
    if (PyLong_CheckExact(number) && (type == AT_INT64 || type == AT_UINT64)) {
        int overflow;
        long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
        *bits = (uint64_t)value;
        if (!overflow && (value >= 0 || type == AT_INT64))
            return true;
    }
    return number_to_bits_slowly(number, type, either_sign, bits);
}

AT_INLINE PyObject *number_from_bits(at_type type, uint64_t bits) {
    if (at_is_signed(type))
        return PyLong_FromLongLong(at_as_signed(type, bits));
    if (at_is_float(type))
        return PyFloat_FromDouble(at_as_float(type, bits));
    return PyLong_FromUnsignedLongLong(bits);
}
