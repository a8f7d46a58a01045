#include "objects.h"

enum { TAG_STR = 's', TAG_BYTES = 'b', TAG_INT = 'i', TAG_LARGE_INT = 'x', TAG_TUPLE = 't' };

/* Lone surrogates, as in file names, are kept. */
#define UTF8_ERRORS "surrogatepass"

static bool refuse_length(void) {
    PyErr_Format(PyExc_ValueError, "this key exceeds the limit of %d bytes: use a digest of it",
                 AT_DICT_MAX_KEY_BYTES);
    return false;
}

static inline bool append(at_dict_key *key, const void *data, size_t bytes) {
    if (bytes > AT_DICT_MAX_KEY_BYTES + 1 - key->bytes)
        return refuse_length();
    memcpy((char *)key->words + key->bytes, data, bytes);
    key->bytes += (uint32_t)bytes;
    return true;
}

static inline bool append_tagged(at_dict_key *key, char tag, const void *data, Py_ssize_t bytes) {
    return append(key, &tag, 1) && append(key, data, (size_t)bytes);
}

static inline bool append_text(at_dict_key *key, char tag, PyObject *text) {
    Py_ssize_t bytes;
    const char *data = PyUnicode_AsUTF8AndSize(text, &bytes);
    if (data)
        return append_tagged(key, tag, data, bytes);
    PyErr_Clear();
    PyObject *encoded = PyUnicode_AsEncodedString(text, "utf-8", UTF8_ERRORS);
    bool ok = encoded && append_tagged(key, tag, PyBytes_AsString(encoded), PyBytes_Size(encoded));
    Py_XDECREF(encoded);
    return ok;
}

static bool append_int(at_dict_key *key, PyObject *integer) {
    int overflow;
    int64_t number = PyLong_AsLongLongAndOverflow(integer, &overflow);
    if (!overflow)
        return append_tagged(key, TAG_INT, &number, sizeof number);
    PyObject *digits = PyNumber_ToBase(integer, 16);
    bool ok = digits && append_text(key, TAG_LARGE_INT, digits);
    Py_XDECREF(digits);
    return ok;
}

static bool append_object(at_dict_key *key, PyObject *object);

/* Every level adds bytes, so the limit on those also bounds the depth. */
static bool append_tuple(at_dict_key *key, PyObject *tuple) {
    if (!append_tagged(key, TAG_TUPLE, "", 0))
        return false;
    for (Py_ssize_t i = 0, count = PyTuple_Size(tuple); i < count; i++) {
        uint32_t start = key->bytes;
        uint16_t length = 0;
        if (!append(key, &length, sizeof length) || !append_object(key, PyTuple_GetItem(tuple, i)))
            return false;
        length = (uint16_t)(key->bytes - start - sizeof length);
        memcpy((char *)key->words + start, &length, sizeof length);
    }
    return true;
}

static bool refuse_type(PyObject *object, const char *format) {
    PyObject *name = PyType_GetName(Py_TYPE(object));
    if (name)
        PyErr_Format(PyExc_TypeError, format, name);
    Py_XDECREF(name);
    return false;
}

/* A bool, an enum's member or a NumPy scalar stands for its plain value, as it does in a dict. An
 * object with another hash than that value has its own idea of equality, which we cannot follow. */
static bool stands_for(PyObject *object, PyTypeObject *base, PyObject *plain) {
    if (Py_IS_TYPE(object, base))
        return true;
    Py_hash_t hash = PyObject_Hash(object);
    return hash != -1 && (hash == ((hashfunc)PyType_GetSlot(base, Py_tp_hash))(plain) ||
                          refuse_type(object, "a %U does not compare as its plain value does, so "
                                              "it cannot be a key: convert it first"));
}

static bool append_object(at_dict_key *key, PyObject *object) {
    if (PyLong_CheckExact(object))
        return append_int(key, object);
    if (PyUnicode_Check(object))
        return stands_for(object, &PyUnicode_Type, object) && append_text(key, TAG_STR, object);
    if (PyBytes_Check(object))
        return stands_for(object, &PyBytes_Type, object) &&
               append_tagged(key, TAG_BYTES, PyBytes_AsString(object), PyBytes_Size(object));
    if (PyTuple_Check(object))
        return append_tuple(key, object) && stands_for(object, &PyTuple_Type, object);
    if (!PyIndex_Check(object))
        return refuse_type(object,
                           "a key must be a str, bytes, an int or a tuple of those, not %U");
    PyObject *integer = PyNumber_Index(object);
    bool ok = integer && stands_for(object, &PyLong_Type, integer) && append_int(key, integer);
    Py_XDECREF(integer);
    return ok;
}

bool spell_key(PyObject *object, at_dict_key *key) {
    key->bytes = 0;
    return PyUnicode_CheckExact(object) ? append_text(key, TAG_STR, object)
                                        : append_object(key, object);
}

static PyObject *decode_tuple(const char *data, size_t bytes) {
    PyObject *elements = PyList_New(0);
    for (uint16_t length; elements && bytes >= sizeof length; data += length, bytes -= length) {
        memcpy(&length, data, sizeof length);
        data += sizeof length;
        bytes -= sizeof length;
        PyObject *element = length <= bytes ? decode_key(data, length) : NULL;
        if (!element || PyList_Append(elements, element) < 0)
            Py_CLEAR(elements);
        Py_XDECREF(element);
    }
    PyObject *tuple = elements && !bytes ? PyList_AsTuple(elements) : NULL;
    Py_XDECREF(elements);
    return tuple;
}

static PyObject *decode_content(char tag, const char *data, Py_ssize_t bytes) {
    int64_t number;
    switch (tag) {
    case TAG_STR:
        return PyUnicode_DecodeUTF8(data, bytes, UTF8_ERRORS);
    case TAG_BYTES:
        return PyBytes_FromStringAndSize(data, bytes);
    case TAG_INT:
        if (bytes != sizeof number)
            return NULL;
        memcpy(&number, data, sizeof number);
        return PyLong_FromLongLong(number);
    case TAG_LARGE_INT:
        return PyObject_CallFunction((PyObject *)&PyLong_Type, "Ni",
                                     PyBytes_FromStringAndSize(data, bytes), 16);
    case TAG_TUPLE:
        return decode_tuple(data, (size_t)bytes);
    default:
        return NULL;
    }
}

PyObject *decode_key(const char *data, size_t bytes) {
    PyObject *key = bytes ? decode_content(*data, data + 1, (Py_ssize_t)bytes - 1) : NULL;
    if (!key && PyErr_ExceptionMatches(PyExc_ValueError))
        PyErr_Clear();
    return key;
}
