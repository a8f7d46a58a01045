/* pickle_plain(obj): the pickle of a small object made only of None, bools, ints, floats, strs,
 * bytes, tuples, lists and dicts, or None for anything else. Setting up the real pickler takes
 * longer than sending such a message. The result is an ordinary protocol 5 pickle. */
#include "native.h"

/* Beyond these the real pickler's set-up no longer matters. */
#define MOST_BYTES 1024
#define MOST_MUTABLES 16
#define MOST_DEPTH 8

/* pickletools describes these. */
enum {
    PROTO = 0x80,
    STOP = '.',
    MARK = '(',
    PICKLE_NONE = 'N',
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    BININT = 'J',
    LONG1 = 0x8a,
    BINFLOAT = 'G',
    BINUNICODE = 'X',
    BINBYTES = 'B',
    TUPLE = 't',
    TUPLE1 = 0x85,
    LIST = 'l',
    DICT = 'd',
};

typedef struct {
    size_t used;
    int mutables;
    PyObject *seen[MOST_MUTABLES];
    unsigned char bytes[MOST_BYTES];
} Output;

static inline bool append(Output *out, const void *data, size_t size) {
    if (size > MOST_BYTES - out->used)
        return false;
    memcpy(out->bytes + out->used, data, size);
    out->used += size;
    return true;
}

static inline bool code(Output *out, int byte) { return append(out, &(uint8_t){(uint8_t)byte}, 1); }

static bool counted(Output *out, int opcode, const char *data, Py_ssize_t size) {
    return code(out, opcode) && append(out, &(uint32_t){(uint32_t)size}, 4) &&
           append(out, data, (size_t)size);
}

static bool write_int(Output *out, PyObject *object) {
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (value == (int32_t)value)
        return !overflow && code(out, BININT) && append(out, &value, 4);
    return code(out, LONG1) && code(out, 8) && append(out, &value, 8);
}

static bool write_float(Output *out, PyObject *object) {
    uint64_t bits;
    memcpy(&bits, &(double){PyFloat_AsDouble(object)}, 8);
    return code(out, BINFLOAT) && append(out, &(uint64_t){__builtin_bswap64(bits)}, 8);
}

static bool write_str(Output *out, PyObject *object) {
    Py_ssize_t size;
    if (PyUnicode_GetLength(object) > MOST_BYTES)
        return false;
    const char *text = PyUnicode_AsUTF8AndSize(object, &size);
    if (!text) /* a lone surrogate */
        PyErr_Clear();
    return text && counted(out, BINUNICODE, text, size);
}

static bool write_object(Output *out, PyObject *object, int depth);

static bool write_tuple(Output *out, PyObject *tuple, int depth) {
    Py_ssize_t size = PyTuple_Size(tuple);
    bool is_short = size >= 1 && size <= 3, ok = is_short || code(out, MARK);
    for (Py_ssize_t i = 0; ok && i < size; i++)
        ok = write_object(out, PyTuple_GetItem(tuple, i), depth);
    return ok && code(out, is_short ? TUPLE1 + (int)size - 1 : TUPLE);
}

/* There is no memo, so a list or dict that occurs twice is left to the real pickler. */
static bool write_mutable(Output *out, PyObject *object, int depth) {
    for (int i = 0; i < out->mutables; i++)
        if (out->seen[i] == object)
            return false;
    if (out->mutables == MOST_MUTABLES)
        return false;
    out->seen[out->mutables++] = object;
    HOLD(object);
    bool is_list = PyList_CheckExact(object), ok = code(out, MARK);
    PyObject *key = NULL, *value;
    for (Py_ssize_t i = 0; ok;) {
        if (is_list && i < PyList_Size(object))
            value = PyList_GetItem(object, i++);
        else if (is_list || !PyDict_Next(object, &i, &key, &value))
            break;
        Py_XINCREF(key); /* holding an inner container may let another thread at this one */
        Py_INCREF(value);
        ok = (is_list || write_object(out, key, depth)) && write_object(out, value, depth);
        Py_XDECREF(key);
        Py_DECREF(value);
    }
    return ok && code(out, is_list ? LIST : DICT);
}

static bool write_object(Output *out, PyObject *object, int depth) {
    if (PyLong_CheckExact(object))
        return write_int(out, object);
    if (PyUnicode_CheckExact(object))
        return write_str(out, object);
    if (PyFloat_CheckExact(object))
        return write_float(out, object);
    if (PyBytes_CheckExact(object))
        return counted(out, BINBYTES, PyBytes_AsString(object), PyBytes_Size(object));
    if (object == Py_None || PyBool_Check(object))
        return code(out, object == Py_None ? PICKLE_NONE : object == Py_True ? NEWTRUE : NEWFALSE);
    if (depth == MOST_DEPTH)
        return false;
    if (PyTuple_CheckExact(object))
        return write_tuple(out, object, depth + 1);
    return (PyList_CheckExact(object) || PyDict_CheckExact(object)) &&
           write_mutable(out, object, depth + 1);
}

static PyObject *pickle_plain(PyObject *module, PyObject *object) {
    Output out;
    out.used = 0;
    out.mutables = 0;
    if (code(&out, PROTO) && code(&out, 5) && write_object(&out, object, 0) && code(&out, STOP))
        return PyBytes_FromStringAndSize((char *)out.bytes, (Py_ssize_t)out.used);
    return NONE();
}

static PyMethodDef functions[] = {METHOD("pickle_plain", pickle_plain, METH_O, NULL), {0}};

bool install_codec(PyObject *module) { return PyModule_AddFunctions(module, functions) == 0; }
