/* The pickler of fast_pickle.h. It has no memo, so it leaves a mutable object that occurs twice to
 * the real one. It runs none of a user's code, so giving up half-way has no effect. */
#include "fast_pickle.h"
#include "parcel.h"

/* Bytes that do not fit go out of band if they are at least this long. */
#define LEAST_SEPARATE_BYTES 2048

enum { RULE_REDUCERS, RULE_CLAIMED, RULE_INLINE_BELOW, RULE_COUNT };

static PyObject *pickle_buffer_type, *module_name, *qualname_name;
static struct {
    const char *text;
    PyObject *name, *inherited;
} hooks[] = {{.text = "__getstate__"}, {.text = "__reduce_ex__"}, {.text = "__reduce__"}};
#define OBJECT_GETSTATE (hooks[0].inherited)
#define HOOK_COUNT (sizeof hooks / sizeof *hooks)

static inline bool append(PlainPickle *out, const void *data, size_t size) {
    if (size > PLAIN_MOST_BYTES - out->used)
        return false;
    memcpy(out->bytes + out->used, data, size);
    out->used += size;
    return true;
}

static inline bool code(PlainPickle *out, int byte) {
    return append(out, &(uint8_t){(uint8_t)byte}, 1);
}

static bool counted(PlainPickle *out, int opcode, const char *data, Py_ssize_t size) {
    return code(out, opcode) && append(out, &(uint32_t){(uint32_t)size}, 4) &&
           append(out, data, (size_t)size);
}

static bool write_int(PlainPickle *out, PyObject *object) {
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (value == (int32_t)value)
        return !overflow && code(out, OP_BININT) && append(out, &value, 4);
    return code(out, OP_LONG1) && code(out, 8) && append(out, &value, 8);
}

static bool write_float(PlainPickle *out, PyObject *object) {
    uint64_t bits;
    memcpy(&bits, &(double){PyFloat_AsDouble(object)}, 8);
    return code(out, OP_BINFLOAT) && append(out, &(uint64_t){__builtin_bswap64(bits)}, 8);
}

static bool write_str(PlainPickle *out, PyObject *object) {
    Py_ssize_t size;
    if (PyUnicode_GetLength(object) > PLAIN_MOST_BYTES)
        return false;
    const char *text = PyUnicode_AsUTF8AndSize(object, &size);
    if (!text) /* a lone surrogate */
        PyErr_Clear();
    return text && counted(out, OP_BINUNICODE, text, size);
}

static bool first_sight(PlainPickle *out, PyObject *object) {
    for (int i = 0; i < out->mutables; i++)
        if (out->seen[i] == object)
            return false;
    if (out->mutables == PLAIN_MOST_MUTABLES)
        return false;
    out->seen[out->mutables++] = object;
    return true;
}

static bool write_out_of_band(PlainPickle *out, PyObject *object) {
    if (out->buffers == Py_None)
        out->buffers = PyList_New(0);
    return out->buffers && PyList_Append(out->buffers, object) == 0 && code(out, OP_NEXT_BUFFER);
}

/* Leaves room for what follows, so that the object as a whole is likely to fit. */
static bool fits_inline(PlainPickle *out, Py_ssize_t size) {
    return out->used + (size_t)size < PLAIN_MOST_BYTES - 512;
}

static bool write_bytes(PlainPickle *out, PyObject *object) {
    Py_ssize_t size = PyBytes_Size(object);
    if (size >= LEAST_SEPARATE_BYTES && !fits_inline(out, size))
        return first_sight(out, object) && write_out_of_band(out, object);
    return counted(out, OP_BINBYTES, PyBytes_AsString(object), size);
}

static bool write_buffer(PlainPickle *out, PyObject *object) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_ANY_CONTIGUOUS) < 0)
        return false;
    Py_ssize_t inline_below = PyLong_AsSsize_t(PyTuple_GetItem(out->rules, RULE_INLINE_BELOW));
    bool ok = view.len < inline_below && fits_inline(out, view.len)
                  ? code(out, OP_BYTEARRAY8) && append(out, &(uint64_t){(uint64_t)view.len}, 8) &&
                        append(out, view.buf, (size_t)view.len)
                  : write_out_of_band(out, object);
    PyBuffer_Release(&view);
    return ok;
}

static bool write_object(PlainPickle *out, PyObject *object, int depth);

/* Only a reducer's arguments may be buffers: the real pickler keeps a user's read-only. */
static bool write_tuple(PlainPickle *out, PyObject *tuple, int depth, bool from_reducer) {
    Py_ssize_t size = PyTuple_Size(tuple);
    bool is_short = size >= 1 && size <= 3, ok = size >= 0 && (is_short || code(out, OP_MARK));
    for (Py_ssize_t i = 0; ok && i < size; i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        bool is_buffer = from_reducer && (PyObject *)Py_TYPE(item) == pickle_buffer_type;
        ok = is_buffer ? write_buffer(out, item) : write_object(out, item, depth);
    }
    return ok && code(out, is_short ? OP_TUPLE1 + (int)size - 1 : OP_TUPLE);
}

static bool write_mutable(PlainPickle *out, PyObject *object, int depth) {
    HOLD(object);
    bool is_list = PyList_CheckExact(object), ok = code(out, OP_MARK);
    PyObject *key = NULL, *value;
    for (Py_ssize_t i = 0; ok;) {
        if (is_list && i < PyList_Size(object))
            value = PyList_GetItem(object, i++);
        else if (is_list || !PyDict_Next(object, &i, &key, &value))
            break;
        Py_XINCREF(key); /* Holding an inner container may let another thread at this one. */
        Py_INCREF(value);
        ok = (is_list || write_object(out, key, depth)) && write_object(out, value, depth);
        Py_XDECREF(key);
        Py_DECREF(value);
    }
    return ok && code(out, is_list ? OP_LIST : OP_DICT);
}

/* A class or function, if its module still has it under its name. */
static bool write_global(PlainPickle *out, PyObject *definition) {
    PyObject *module = PyObject_GetAttr(definition, module_name);
    PyObject *name = module ? PyObject_GetAttr(definition, qualname_name) : NULL;
    PyObject *found = name && PyUnicode_CheckExact(module) ? find_global(module, name) : NULL;
    bool ok = found == definition && write_str(out, module) && write_str(out, name) &&
              code(out, OP_STACK_GLOBAL);
    Py_XDECREF(module);
    Py_XDECREF(name);
    Py_XDECREF(found);
    return ok;
}

/* A class can be given a way of pickling after Python has judged it. The first table is
 * copyreg's. The second is multiprocessing's, of which reducers take account themselves. */
static bool is_claimed(PlainPickle *out, PyObject *cls, Py_ssize_t table_count) {
    PyObject *tables = PyTuple_GetItem(out->rules, RULE_CLAIMED);
    for (Py_ssize_t i = 0; i < table_count; i++)
        if (PyDict_Contains(PyTuple_GetItem(tables, i), cls))
            return true;
    return false;
}

static bool has_no_hooks(PyObject *cls) {
    for (size_t i = 0; i < HOOK_COUNT; i++) {
        PyObject *hook = PyObject_GetAttr(cls, hooks[i].name);
        Py_XDECREF(hook);
        if (hook != hooks[i].inherited)
            return false;
    }
    return true;
}

static bool write_dict_or_none(PlainPickle *out, PyObject *object, int depth) {
    if (object == Py_None)
        return code(out, OP_NONE);
    return PyDict_CheckExact(object) && write_mutable(out, object, depth);
}

/* The state is the instance's dict, or a pair of that and a dict of its slots. */
static bool write_state(PlainPickle *out, PyObject *state, int depth) {
    if (!PyTuple_CheckExact(state))
        return write_dict_or_none(out, state, depth);
    return write_dict_or_none(out, PyTuple_GetItem(state, 0), depth) &&
           write_dict_or_none(out, PyTuple_GetItem(state, 1), depth) && code(out, OP_TUPLE2);
}

static bool write_instance(PlainPickle *out, PyObject *object, int depth) {
    PyObject *cls = (PyObject *)Py_TYPE(object);
    if (!has_no_hooks(cls) || !write_global(out, cls))
        return false;
    if (PyTuple_Check(object)) /* It is a named tuple. */
        return write_tuple(out, object, depth, false) && code(out, OP_NEWOBJ);
    PyObject *state = PyObject_CallFunctionObjArgs(OBJECT_GETSTATE, object, NULL);
    bool ok = state && append(out, (uint8_t[]){OP_MARK, OP_TUPLE, OP_NEWOBJ}, 3) &&
              (state == Py_None || (write_state(out, state, depth) && code(out, OP_BUILD)));
    Py_XDECREF(state);
    return ok;
}

static bool write_reduced(PlainPickle *out, PyObject *reducer, PyObject *object, int depth) {
    PyObject *call = PyObject_CallFunctionObjArgs(reducer, object, NULL);
    bool ok = call && PyTuple_CheckExact(call) && PyTuple_Size(call) == 2 &&
              write_global(out, PyTuple_GetItem(call, 0)) &&
              write_tuple(out, PyTuple_GetItem(call, 1), depth, true) && code(out, OP_REDUCE);
    Py_XDECREF(call);
    return ok;
}

/* The table of reducers only grows, so its borrowed references stay valid. */
static bool write_by_rule(PlainPickle *out, PyObject *object, int depth) {
    PyObject *reducers = PyTuple_GetItem(out->rules, RULE_REDUCERS);
    PyObject *rule = PyDict_GetItemWithError(reducers, (PyObject *)Py_TYPE(object));
    if (!rule || rule == Py_False || !first_sight(out, object))
        return false;
    if (is_claimed(out, (PyObject *)Py_TYPE(object), rule == Py_True ? 2 : 1))
        return false;
    return rule == Py_True ? write_instance(out, object, depth)
                           : write_reduced(out, rule, object, depth);
}

static bool write_object(PlainPickle *out, PyObject *object, int depth) {
    if (++out->objects > PLAIN_MOST_OBJECTS)
        return false;
    if (PyLong_CheckExact(object))
        return write_int(out, object);
    if (PyUnicode_CheckExact(object))
        return write_str(out, object);
    if (PyFloat_CheckExact(object))
        return write_float(out, object);
    if (PyBytes_CheckExact(object))
        return write_bytes(out, object);
    if (object == Py_None)
        return code(out, OP_NONE);
    if (PyBool_Check(object))
        return code(out, object == Py_True ? OP_NEWTRUE : OP_NEWFALSE);
    if (depth == PLAIN_MOST_DEPTH)
        return false;
    if (PyTuple_CheckExact(object))
        return write_tuple(out, object, depth + 1, false);
    if (PyList_CheckExact(object) || PyDict_CheckExact(object))
        return first_sight(out, object) && write_mutable(out, object, depth + 1);
    return out->rules && write_by_rule(out, object, depth + 1);
}

bool pickle_plain(PlainPickle *out, PyObject *object, PyObject *rules, PyObject *buffers) {
    out->used = 0;
    out->objects = out->mutables = 0;
    out->rules = rules;
    out->buffers = buffers;
    return code(out, OP_PROTO) && code(out, 5) && write_object(out, object, 0) &&
           code(out, OP_STOP);
}

/* pickle_plain(obj, rules=None, buffers=None) -> the pickle, or None if it is not plain. */
static PyObject *pickle_plain_function(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    PyObject *rules = nargs > 1 ? args[1] : NULL, *buffers = nargs > 2 ? args[2] : NULL;
    if (nargs < 1 || (rules && PyTuple_Size(rules) != RULE_COUNT) || buffers == Py_None)
        return PyErr_Format(PyExc_TypeError, "pickle_plain() takes an object, rules and a list");
    PlainPickle out;
    if (pickle_plain(&out, args[0], rules, buffers))
        return PyBytes_FromStringAndSize(out.bytes, (Py_ssize_t)out.used);
    return PyErr_Occurred() ? NULL : NONE();
}

static PyMethodDef functions[] = {
    METHOD("pickle_plain", pickle_plain_function, METH_FASTCALL, NULL),
    {0},
};

PyObject *import_from(const char *module_text, const char *name) {
    PyObject *module = PyImport_ImportModule(module_text);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

bool install_codec(PyObject *module) {
    for (size_t i = 0; i < HOOK_COUNT; i++)
        if (!(hooks[i].name = PyUnicode_InternFromString(hooks[i].text)) ||
            !(hooks[i].inherited = PyObject_GetAttr((PyObject *)&PyBaseObject_Type, hooks[i].name)))
            return false;
    return (module_name = PyUnicode_InternFromString("__module__")) &&
           (qualname_name = PyUnicode_InternFromString("__qualname__")) &&
           (pickle_buffer_type = import_from("pickle", "PickleBuffer")) &&
           PyModule_AddFunctions(module, functions) == 0 && install_unpickle(module) &&
           install_parcel(module);
}
