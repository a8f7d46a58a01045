/* Python objects to a dict's keys and values, and back. Any of these may run Python code.
 *
 * A key is a tag and then its content: UTF-8, bytes, an int64, a larger int in hexadecimal, or for
 * a tuple each element as a length of 2 bytes and a key. Equal keys have equal bytes. */
#pragma once

#include "../base/native.h"

#include "../../core/dict/dict.h"

/* The key is not sealed yet. */
bool spell_key(PyObject *object, at_dict_key *key);
/* NULL without an exception if the bytes are no key. */
PyObject *decode_key(const char *data, size_t bytes);

/* A value, and the object that keeps its data, if one is needed. */
typedef struct {
    at_dict_value value;
    PyObject *owner;
} Value;

/* `handle` lends its rules, `_loads` and `_as_number`. The value has no expiry yet. */
bool encode_value(PyObject *handle, PyObject *object, Value *out);
/* NULL without an exception if the bytes are no value. */
PyObject *decode_value(PyObject *handle, const Value *stored);

/* Whether the other object is equal to a stored value's copy, or is itself an unchanged copy. -1
 * with an exception. */
int matches(PyObject *handle, const at_dict_value *stored, PyObject *copy, PyObject *other);

bool encode_number(PyObject *handle, PyObject *object, const char *what, at_dict_value *number);

static inline PyObject *decode_number(const at_dict_value *number) {
    return number->type == AT_DICT_INT ? PyLong_FromLongLong(number->integer)
                                       : PyFloat_FromDouble(number->real);
}

/* None is AT_DICT_FOR_EVER. */
bool encode_ttl(PyObject *object, uint64_t *ttl_ns);
