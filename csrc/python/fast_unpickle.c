/* The unpickler of fast_pickle.h. It knows the opcodes that fast_pickle.c writes, and hands
 * anything else to pickle.loads. The real pickler begins with a frame, which is refused at once. */
#include "fast_pickle.h"

/* A class or function takes two more places than it has objects, for a moment. */
#define STACK_PLACES (PLAIN_MOST_OBJECTS + 4 * PLAIN_MOST_DEPTH)
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)
#define MOST_MARKS (PLAIN_MOST_DEPTH + 1)

static PyObject *real_loads, *getattr, *setstate_name, *dict_name;

typedef struct {
    const char *next, *end;
    PyObject *buffers;
    Py_ssize_t buffers_used;
    int height, marks;
    int mark[MOST_MARKS];
    PyObject *stack[STACK_PLACES];
} Input;

static inline const char *consume(Input *in, uint64_t size) {
    if (size > (uint64_t)(in->end - in->next))
        return NULL;
    in->next += size;
    return in->next - size;
}

static inline bool read_number(Input *in, void *number, size_t size) {
    const char *data = consume(in, size);
    return data && memcpy(number, data, size);
}

static inline PyObject *read_counted(Input *in, size_t width,
                                     PyObject *(*make)(const char *, Py_ssize_t)) {
    uint64_t size = 0;
    const char *data = read_number(in, &size, width) ? consume(in, size) : NULL;
    return data ? make(data, (Py_ssize_t)size) : NULL;
}

/* Keys and tags recur from message to message, and making and hashing them is most of the work.
 * The GIL guards the table, so a free-threaded build does without it. */
static PyObject *recurring_str(const char *text, Py_ssize_t size) {
#ifndef Py_GIL_DISABLED
    static struct {
        PyObject *str;
        uint64_t words[2];
    } recent[256];
    if (size < (Py_ssize_t)sizeof recent->words) {
        uint64_t words[2] = {0, (uint64_t)size << 56};
        for (Py_ssize_t i = 0; i < size; i++)
            words[i / 8] |= (uint64_t)(uint8_t)text[i] << i % 8 * 8;
        __auto_type entry = &recent[(words[0] ^ words[1] * 31) * GOLDEN_RATIO >> 56];
        if (!entry->str || entry->words[0] != words[0] || entry->words[1] != words[1]) {
            PyObject *str = PyUnicode_FromStringAndSize(text, size);
            if (!str)
                return NULL;
            Py_XDECREF(entry->str);
            entry->str = str;
            memcpy(entry->words, words, sizeof words);
        }
        return Py_NewRef(entry->str);
    }
#endif
    return PyUnicode_FromStringAndSize(text, size);
}

/* How many objects lie above the last mark. */
static inline int above_mark(Input *in) {
    return in->height - (in->marks ? in->mark[in->marks - 1] : 0);
}

static inline void discard(Input *in, int count) {
    while (count--)
        Py_DECREF(in->stack[--in->height]);
}

static inline PyObject *pop_sequence(Input *in, int count, PyObject *(*make)(Py_ssize_t),
                                     int (*set)(PyObject *, Py_ssize_t, PyObject *)) {
    PyObject *sequence = make(count);
    while (sequence && count--)
        set(sequence, count, in->stack[--in->height]);
    return sequence;
}

static PyObject *pop_dict(Input *in, int count) {
    PyObject *dict = count % 2 ? NULL : PyDict_New();
    for (int i = in->height - count; dict && i < in->height; i += 2)
        if (PyDict_SetItem(dict, in->stack[i], in->stack[i + 1]) < 0)
            Py_CLEAR(dict);
    discard(in, count);
    return dict;
}

static PyObject *pop_marked(Input *in, int opcode) {
    if (!in->marks)
        return NULL;
    int count = above_mark(in);
    in->marks--;
    return opcode == OP_DICT   ? pop_dict(in, count)
           : opcode == OP_LIST ? pop_sequence(in, count, PyList_New, PyList_SetItem)
                               : pop_sequence(in, count, PyTuple_New, PyTuple_SetItem);
}

/* NULL without an exception if it is missing. The builtin finds that out without raising one. */
static PyObject *optional_attribute(PyObject *object, PyObject *name) {
    PyObject *found = PyObject_CallFunctionObjArgs(getattr, object, name, Py_None, NULL);
    if (found == Py_None)
        Py_CLEAR(found);
    return found;
}

PyObject *find_global(PyObject *module_name, PyObject *name) {
    PyObject *module = Py_XNewRef(PyDict_GetItemWithError(PyImport_GetModuleDict(), module_name));
    PyObject *found = module ? optional_attribute(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

/* Calls `set` with each item of a dict. */
static bool set_each(PyObject *target, PyObject *items,
                     int (*set)(PyObject *, PyObject *, PyObject *)) {
    PyObject *key, *value;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && PyDict_Next(items, &i, &key, &value);) {
        Py_INCREF(key);
        if (PyUnicode_CheckExact(key))
            PyUnicode_InternInPlace(&key);
        ok = set(target, key, value) == 0;
        Py_DECREF(key);
    }
    return ok;
}

static bool set_state(PyObject *instance, PyObject *state) {
    bool has_slots = PyTuple_CheckExact(state) && PyTuple_Size(state) == 2;
    PyObject *items = has_slots ? PyTuple_GetItem(state, 0) : state;
    if (items != Py_None) {
        PyObject *attributes = PyObject_GetAttr(instance, dict_name);
        bool ok =
            attributes && PyDict_CheckExact(items) && set_each(attributes, items, PyObject_SetItem);
        Py_XDECREF(attributes);
        if (!ok)
            return false;
    }
    return !has_slots || (PyDict_CheckExact(items = PyTuple_GetItem(state, 1)) &&
                          set_each(instance, items, PyObject_SetAttr));
}

static PyObject *build(PyObject *instance, PyObject *state) {
    PyObject *setstate = optional_attribute(instance, setstate_name);
    if (!setstate)
        return !PyErr_Occurred() && set_state(instance, state) ? Py_NewRef(instance) : NULL;
    PyObject *result = PyObject_CallFunctionObjArgs(setstate, state, NULL);
    Py_DECREF(setstate);
    Py_XDECREF(result);
    return result ? Py_NewRef(instance) : NULL;
}

/* This raises rather than give up, because earlier objects must not be built a second time. */
static PyObject *import_global(PyObject *module_name, PyObject *name) {
    PyObject *found = find_global(module_name, name);
    if (found || PyErr_Occurred())
        return found;
    PyObject *module = PyImport_Import(module_name);
    found = module ? PyObject_GetAttr(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

static PyObject *combine(int opcode, PyObject *first, PyObject *second) {
    if (opcode == OP_STACK_GLOBAL)
        return PyUnicode_CheckExact(second) ? import_global(first, second) : NULL;
    if (opcode == OP_BUILD)
        return build(first, second);
    if (!PyTuple_CheckExact(second))
        return NULL;
    if (opcode == OP_REDUCE)
        return PyObject_Call(first, second, NULL);
    newfunc make = PyType_Check(first) ? PyType_GetSlot((PyTypeObject *)first, Py_tp_new) : NULL;
    return make ? make((PyTypeObject *)first, second, NULL) : NULL;
}

static PyObject *pop_pair(Input *in, int opcode) {
    if (above_mark(in) < 2)
        return NULL;
    PyObject *result = combine(opcode, in->stack[in->height - 2], in->stack[in->height - 1]);
    discard(in, 2);
    return result;
}

static inline PyObject *read_int(Input *in, int opcode) {
    int32_t narrow;
    int64_t wide;
    uint8_t width;
    if (opcode == OP_BININT)
        return read_number(in, &narrow, 4) ? PyLong_FromLong(narrow) : NULL;
    bool ok = read_number(in, &width, 1) && width == 8 && read_number(in, &wide, 8);
    return ok ? PyLong_FromLongLong(wide) : NULL;
}

static inline PyObject *read_float(Input *in) {
    uint64_t bits;
    double value;
    if (!read_number(in, &bits, 8))
        return NULL;
    memcpy(&value, &(uint64_t){__builtin_bswap64(bits)}, 8);
    return PyFloat_FromDouble(value);
}

/* The object that this opcode pushes. NULL without an exception leaves the pickle to the real one.
 */
static inline PyObject *read_object(Input *in, int opcode) {
    switch (opcode) {
    case OP_NONE:
        return NONE();
    case OP_NEWTRUE:
    case OP_NEWFALSE:
        return BOOL(opcode == OP_NEWTRUE);
    case OP_BININT:
    case OP_LONG1:
        return read_int(in, opcode);
    case OP_BINFLOAT:
        return read_float(in);
    case OP_BINUNICODE:
        return read_counted(in, 4, recurring_str);
    case OP_BINBYTES:
        return read_counted(in, 4, PyBytes_FromStringAndSize);
    case OP_BYTEARRAY8:
        return read_counted(in, 8, PyByteArray_FromStringAndSize);
    case OP_NEXT_BUFFER:
        return in->buffers ? PySequence_GetItem(in->buffers, in->buffers_used++) : NULL;
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
        if (above_mark(in) <= opcode - OP_TUPLE1)
            return NULL;
        return pop_sequence(in, opcode - OP_TUPLE1 + 1, PyTuple_New, PyTuple_SetItem);
    case OP_TUPLE:
    case OP_LIST:
    case OP_DICT:
        return pop_marked(in, opcode);
    case OP_STACK_GLOBAL:
    case OP_REDUCE:
    case OP_NEWOBJ:
    case OP_BUILD:
        return pop_pair(in, opcode);
    default:
        return NULL;
    }
}

static PyObject *unpickle_plain(const char *data, size_t size, PyObject *buffers) {
    if (size < 2 || size > PLAIN_MOST_BYTES || (uint8_t)data[0] != OP_PROTO || data[1] != 5)
        return NULL;
    Input in;
    in.next = data + 2;
    in.end = data + size;
    in.buffers = buffers;
    in.buffers_used = in.height = in.marks = 0;
    while (in.next < in.end && in.height < STACK_PLACES) {
        int opcode = (uint8_t)*in.next++;
        if (opcode == OP_STOP && in.height == 1 && !in.marks)
            return in.stack[0];
        if (opcode == OP_MARK && in.marks < MOST_MARKS) {
            in.mark[in.marks++] = in.height;
            continue;
        }
        PyObject *object = read_object(&in, opcode);
        if (!object)
            break;
        in.stack[in.height++] = object;
    }
    discard(&in, in.height);
    return NULL;
}

static PyObject *load_really(PyObject *pickle, PyObject *buffers) {
    if (!buffers)
        return PyObject_CallFunctionObjArgs(real_loads, pickle, NULL);
    PyObject *args = PyTuple_Pack(1, pickle);
    PyObject *kwargs = args ? Py_BuildValue("{sO}", "buffers", buffers) : NULL;
    PyObject *object = kwargs ? PyObject_Call(real_loads, args, kwargs) : NULL;
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    return object;
}

PyObject *unpickle(const char *data, size_t size, PyObject *buffers) {
    PyObject *object = unpickle_plain(data, size, buffers);
    if (object || PyErr_Occurred())
        return object;
    PyObject *pickle = PyBytes_FromStringAndSize(data, (Py_ssize_t)size);
    object = pickle ? load_really(pickle, buffers) : NULL;
    Py_XDECREF(pickle);
    return object;
}

/* unpickle(data, buffers=None) */
static PyObject *unpickle_function(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    Py_buffer data;
    if (nargs < 1)
        return PyErr_Format(PyExc_TypeError, "unpickle() needs a pickle");
    if (PyObject_GetBuffer(args[0], &data, PyBUF_SIMPLE) < 0)
        return NULL;
    PyObject *buffers = nargs > 1 ? args[1] : NULL;
    PyObject *object = unpickle_plain(data.buf, (size_t)data.len, buffers);
    PyBuffer_Release(&data);
    return object || PyErr_Occurred() ? object : load_really(args[0], buffers);
}

static PyMethodDef functions[] = {METHOD("unpickle", unpickle_function, METH_FASTCALL, NULL), {0}};

bool install_unpickle(PyObject *module) {
    return (getattr = import_from("builtins", "getattr")) &&
           (real_loads = import_from("pickle", "loads")) &&
           (setstate_name = PyUnicode_InternFromString("__setstate__")) &&
           (dict_name = PyUnicode_InternFromString("__dict__")) &&
           PyModule_AddFunctions(module, functions) == 0;
}
