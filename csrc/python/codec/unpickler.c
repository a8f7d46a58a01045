/* The unpickler of pickling.h. It knows the opcodes that our pickler writes, or has written in any
 * release. On any other, and on damage, it starts again with pickle.loads. A pickle of the standard
 * library's begins with a frame, and so goes there before anything has been built.
 *
 * A function here that fails without an exception asks for that. */
#include "pickle_support.h"

static PyObject *standard_loads, *audit, *find_class_event, *from_bytes;

typedef struct {
    const char *opcode, *next, *end;
    PyObject *buffers, *by_id;
    Py_ssize_t buffers_used;
    bool names_classes; /* It may, by what has been read so far. */
    size_t floor;       /* The objects since the last mark start here. */
    /* A mark's place in the stack holds the floor from before it, as an odd number. */
    Objects stack, memo;
} Input;

static inline const char *consume(Input *in, uint64_t size) {
    if (size > (uint64_t)(in->end - in->next))
        return NULL;
    in->next += size;
    return in->next - size;
}

static inline bool read_number(Input *in, size_t width, uint64_t *number) {
    const char *data = consume(in, width);
    *number = 0;
    return data && memcpy(number, data, width);
}

/* This takes over the reference, which may be NULL. The stack has room for one in each step. */
static inline bool push(Input *in, PyObject *object) {
    if (object)
        in->stack.items[in->stack.count++] = object;
    return object;
}

/* The top objects, or NULL if there are not so many since the last mark. */
static inline PyObject **top(Input *in, size_t count) {
    return in->stack.count - in->floor < count ? NULL : in->stack.items + in->stack.count - count;
}

static inline void drop(Input *in, size_t count) {
    PyObject **items = in->stack.items + (in->stack.count -= count);
    while (count--)
        Py_DECREF(items[count]);
}

static inline bool replace(Input *in, size_t count, PyObject *result) {
    drop(in, count);
    return push(in, result);
}

static inline void push_mark(Input *in) {
    in->stack.items[in->stack.count++] = (PyObject *)(in->floor << 1 | 1);
    in->floor = in->stack.count;
}

/* Drops the last mark and all that lies above it. */
static inline void drop_marked(Input *in) {
    drop(in, in->stack.count - in->floor);
    in->floor = (uintptr_t)in->stack.items[--in->stack.count] >> 1;
}

static PyObject *load_with_pickle(PyObject *pickle, PyObject *buffers) {
    if (!buffers)
        return PyObject_CallFunctionObjArgs(standard_loads, pickle, NULL);
    PyObject *args = PyTuple_Pack(1, pickle);
    PyObject *kwargs = args ? Py_BuildValue("{sO}", "buffers", buffers) : NULL;
    PyObject *object = kwargs ? PyObject_Call(standard_loads, args, kwargs) : NULL;
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    return object;
}

static inline PyObject *list_of(PyObject **items, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++)
        PyList_SetItem(list, (Py_ssize_t)i, Py_NewRef(items[i]));
    return list;
}

/* Has `pickle` carry out just this opcode, on the top objects. It takes them for buffers. */
static bool run_with_pickle(Input *in, size_t count) {
    size_t length = (size_t)(in->next - in->opcode);
    PyObject *operands = top(in, count) ? list_of(top(in, count), count) : NULL;
    PyObject *pickle =
        operands ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(count + length + 3)) : NULL;
    PyObject *result = NULL;
    if (pickle) {
        char *data = memcpy(PyBytes_AsString(pickle), (uint8_t[]){OP_PROTO, 5}, 2);
        memset(data + 2, OP_NEXT_BUFFER, count);
        memcpy(data + 2 + count, in->opcode, length);
        data[2 + count + length] = OP_STOP;
        result = load_with_pickle(pickle, operands);
    }
    Py_XDECREF(pickle);
    Py_XDECREF(operands);
    return result && replace(in, count, result);
}

static inline PyObject *decode(const char *text, Py_ssize_t size) {
    return PyUnicode_DecodeUTF8(text, size, "surrogatepass");
}

/* Keys and names recur from message to message, and making and hashing them is most of the work.
 * The GIL guards the table, so a free-threaded build does without it. */
static inline PyObject *recurring_str(const char *text, Py_ssize_t size) {
#ifndef Py_GIL_DISABLED
    typedef struct {
        PyObject *str;
        uint64_t head, tail, size;
    } Entry;
    static Entry recent[512];
    if (size >= 2 && size <= 16) {
        /* The two parts may overlap, and together they cover the text. */
        size_t width = size >= 8 ? 8 : size >= 4 ? 4 : 2;
        Entry key = {.size = (uint64_t)size};
#define READ_ENDS(bytes)                                                                           \
    (memcpy(&key.head, text, bytes), memcpy(&key.tail, text + size - bytes, bytes))
        width == 8 ? READ_ENDS(8) : width == 4 ? READ_ENDS(4) : READ_ENDS(2);
        Entry *entry = &recent[(key.head + key.tail * 31) * UINT64_C(0x9e3779b97f4a7c15) >> 55];
        if (entry->head != key.head || entry->tail != key.tail || entry->size != key.size) {
            if (!(key.str = decode(text, size)))
                return NULL;
            Py_XDECREF(entry->str);
            *entry = key;
        }
        return Py_NewRef(entry->str);
    }
#endif
    return decode(text, size);
}

static inline bool load_counted(Input *in, size_t width,
                                PyObject *(*make)(const char *, Py_ssize_t)) {
    uint64_t size;
    const char *data = read_number(in, width, &size) ? consume(in, size) : NULL;
    return data && push(in, make(data, (Py_ssize_t)size));
}

static inline bool load_int(Input *in, size_t width) {
    uint64_t bits;
    return read_number(in, width, &bits) && push(in, PyLong_FromLong((int32_t)bits));
}

/* This undoes write_large_int. */
static PyObject *large_int(const char *data, size_t size, bool is_negative) {
    PyObject *bytes = PyBytes_FromStringAndSize(data, (Py_ssize_t)size);
    if (!bytes)
        return NULL;
    if (is_negative)
        invert(bytes);
    PyObject *positive = PyObject_CallFunctionObjArgs(from_bytes, bytes, names.little, NULL);
    PyObject *number = positive && is_negative ? PyNumber_Invert(positive) : Py_XNewRef(positive);
    Py_XDECREF(positive);
    Py_DECREF(bytes);
    return number;
}

static bool load_long(Input *in, size_t width) {
    uint64_t size;
    const char *data = read_number(in, width, &size) ? consume(in, size) : NULL;
    if (!data)
        return false;
    bool is_negative = size && data[size - 1] & 0x80;
    int64_t value = -is_negative;
    if (size <= sizeof value)
        return memcpy(&value, data, size) && push(in, PyLong_FromLongLong(value));
    return push(in, large_int(data, size, is_negative));
}

static inline bool load_float(Input *in) {
    uint64_t bits;
    double value;
    return read_number(in, 8, &bits) && memcpy(&value, &(uint64_t){__builtin_bswap64(bits)}, 8) &&
           push(in, PyFloat_FromDouble(value));
}

static inline bool load_reference(Input *in, size_t width) {
    uint64_t number;
    return read_number(in, width, &number) && number < in->memo.count &&
           push(in, Py_NewRef(in->memo.items[number]));
}

/* Moves the top objects into a new tuple or list. */
static inline PyObject *pop_into(Input *in, size_t count, PyObject *(*make)(Py_ssize_t),
                                 int (*set)(PyObject *, Py_ssize_t, PyObject *)) {
    PyObject *sequence = top(in, count) ? make((Py_ssize_t)count) : NULL;
    while (sequence && count--)
        set(sequence, (Py_ssize_t)count, in->stack.items[--in->stack.count]);
    return sequence;
}

static inline bool set_pairs(PyObject *target, PyObject **items, size_t count) {
    __auto_type set = PyDict_CheckExact(target) ? PyDict_SetItem : PyObject_SetItem;
    bool ok = count % 2 == 0;
    for (size_t i = 0; ok && i < count; i += 2)
        ok = set(target, items[i], items[i + 1]) == 0;
    return ok;
}

/* Moves the top objects to the end of something that stands in for a list. */
static bool extend(Input *in, PyObject *target, size_t count) {
    PyObject *items = pop_into(in, count, PyList_New, PyList_SetItem);
    PyObject *method = items ? optional_attribute(target, names.extend) : NULL;
    bool ok = method ? has_succeeded(PyObject_CallFunctionObjArgs(method, items, NULL))
                     : !PyErr_Occurred();
    for (Py_ssize_t i = 0; ok && !method && i < Py_SIZE(items); i++)
        ok = has_succeeded(PyObject_CallMethod(target, "append", "(O)", PyList_GetItem(items, i)));
    Py_XDECREF(method);
    Py_XDECREF(items);
    return ok;
}

static inline bool append_all(Input *in, PyObject *target, size_t count) {
    if (!PyList_CheckExact(target))
        return extend(in, target, count);
    PyObject **items = top(in, count);
    size_t done = 0;
    while (done < count && PyList_Append(target, items[done]) == 0)
        done++;
    drop(in, count);
    return done == count;
}

/* Puts the objects since the last mark into the one before it. */
static inline bool load_batch(Input *in, int opcode) {
    PyObject **items = in->stack.items + in->floor;
    size_t count = in->stack.count - in->floor;
    if (in->floor < 2 || (uintptr_t)items[-2] & 1)
        return false;
    PyObject *target = items[-2];
    bool ok = true;
    if (opcode == OP_SETITEMS)
        ok = set_pairs(target, items, count);
    else if (opcode == OP_APPENDS)
        ok = !count || append_all(in, target, count);
    else
        for (size_t i = 0; ok && i < count; i++)
            ok = Py_IS_TYPE(target, &PySet_Type) && PySet_Add(target, items[i]) == 0;
    drop_marked(in);
    return ok;
}

/* Makes a container of the objects since the last mark. */
static bool load_marked(Input *in, int opcode) {
    size_t count = in->stack.count - in->floor;
    PyObject *made = NULL;
    if (!in->floor)
        return false;
    if (opcode == OP_DICT) {
        if ((made = PyDict_New()) && !set_pairs(made, top(in, count), count))
            Py_CLEAR(made);
    } else if (opcode == OP_LIST)
        made = pop_into(in, count, PyList_New, PyList_SetItem);
    else
        made = pop_into(in, count, PyTuple_New, PyTuple_SetItem);
    drop_marked(in);
    return push(in, made) && (opcode != OP_FROZENSET || replace(in, 1, PyFrozenSet_New(made)));
}

static bool load_global(Input *in, PyObject **operands) {
    PyObject *found = find_global(operands[0], operands[1]);
    if (!found)
        return !PyErr_Occurred() && run_with_pickle(in, 2);
    if (!has_succeeded(
            PyObject_CallFunctionObjArgs(audit, find_class_event, operands[0], operands[1], NULL)))
        Py_CLEAR(found);
    return replace(in, 2, found);
}

/* The operands are a class, its arguments, and perhaps its keywords. */
static bool load_new(Input *in, size_t count) {
    PyObject **operands = top(in, count);
    if (!operands)
        return false;
    PyTypeObject *cls = (PyTypeObject *)operands[0];
    PyObject *keywords = count == 3 ? operands[2] : NULL;
    newfunc make = PyType_Check(operands[0]) ? PyType_GetSlot(cls, Py_tp_new) : NULL;
    if (!make || !PyTuple_Check(operands[1]) || (keywords && !PyDict_Check(keywords)))
        return run_with_pickle(in, count);
    return replace(in, count, make(cls, operands[1], keywords));
}

/* Calls `set` with each item of a dict, which that may change. */
static inline bool set_each(PyObject *target, PyObject *items, bool interns,
                            int (*set)(PyObject *, PyObject *, PyObject *)) {
    CRITICAL_SECTION(items);
    PyObject *key, *value;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && PyDict_Next(items, &i, &key, &value);) {
        Py_INCREF(key);
        Py_INCREF(value);
        if (interns && PyUnicode_CheckExact(key))
            PyUnicode_InternInPlace(&key);
        ok = set(target, key, value) == 0;
        Py_DECREF(key);
        Py_DECREF(value);
    }
    return ok;
}

/* Without __setstate__, the state is the instance's dict, or a pair of that and its slots. */
static bool load_state(Input *in, PyObject *instance, PyObject *state) {
    PyObject *method = optional_attribute(instance, names.__setstate__);
    bool ok = !PyErr_Occurred();
    if (method) {
        ok = has_succeeded(PyObject_CallFunctionObjArgs(method, state, NULL));
        Py_DECREF(method);
    } else if (ok) {
        bool is_pair = PyTuple_Check(state) && Py_SIZE(state) == 2;
        PyObject *attributes = is_pair ? PyTuple_GetItem(state, 0) : state;
        PyObject *slots = is_pair ? PyTuple_GetItem(state, 1) : NULL;
        if ((attributes != Py_None && !PyDict_Check(attributes)) || (slots && !PyDict_Check(slots)))
            return run_with_pickle(in, 2);
        if (attributes != Py_None) {
            PyObject *dict = PyObject_GetAttr(instance, names.__dict__);
            ok = dict && set_each(dict, attributes, true, PyObject_SetItem);
            Py_XDECREF(dict);
        }
        ok = ok && (!slots || set_each(instance, slots, false, PyObject_SetAttr));
    }
    drop(in, 1);
    return ok;
}

static inline bool step(Input *in, int opcode) {
    PyObject **operands;
    switch (opcode) {
    case OP_MARK:
        return push_mark(in), true;
    case OP_POP:
        return top(in, 1) && (drop(in, 1), true);
    case OP_POP_MARK:
        return in->floor && (drop_marked(in), true);
    case OP_MEMOIZE:
        return (operands = top(in, 1)) && keep(&in->memo, *operands);
    case OP_BINGET:
        return load_reference(in, 1);
    case OP_LONG_BINGET:
        return load_reference(in, 4);
    case OP_NONE:
        return push(in, NONE());
    case OP_NEWTRUE:
    case OP_NEWFALSE:
        return push(in, BOOL(opcode == OP_NEWTRUE));
    case OP_BININT1:
        return load_int(in, 1);
    case OP_BININT2:
        return load_int(in, 2);
    case OP_BININT:
        return load_int(in, 4);
    case OP_LONG1:
    case OP_LONG4:
        return load_long(in, opcode == OP_LONG1 ? 1 : 4);
    case OP_BINFLOAT:
        return load_float(in);
    case OP_SHORT_BINUNICODE:
        return load_counted(in, 1, recurring_str);
    case OP_BINUNICODE:
    case OP_BINUNICODE8:
        return load_counted(in, opcode == OP_BINUNICODE ? 4 : 8, decode);
    case OP_SHORT_BINBYTES:
        return load_counted(in, 1, PyBytes_FromStringAndSize);
    case OP_BINBYTES:
    case OP_BINBYTES8:
        return load_counted(in, opcode == OP_BINBYTES ? 4 : 8, PyBytes_FromStringAndSize);
    case OP_BYTEARRAY8:
        return load_counted(in, 8, PyByteArray_FromStringAndSize);
    case OP_NEXT_BUFFER:
        return in->buffers && in->buffers_used < PyList_Size(in->buffers) &&
               push(in, PySequence_GetItem(in->buffers, in->buffers_used++));
    case OP_READONLY_BUFFER:
        return run_with_pickle(in, 1);
    case OP_EMPTY_TUPLE:
        return push(in, PyTuple_New(0));
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
        return push(in, pop_into(in, (size_t)opcode - OP_TUPLE1 + 1, PyTuple_New, PyTuple_SetItem));
    case OP_EMPTY_LIST:
        return push(in, PyList_New(0));
    case OP_EMPTY_DICT:
        return push(in, PyDict_New());
    case OP_EMPTY_SET:
        return push(in, PySet_New(NULL));
    case OP_TUPLE:
    case OP_FROZENSET:
    case OP_LIST:
    case OP_DICT:
        return load_marked(in, opcode);
    case OP_APPEND:
        return (operands = top(in, 2)) && append_all(in, *operands, 1);
    case OP_SETITEM:
        return (operands = top(in, 3)) && set_pairs(*operands, operands + 1, 2) &&
               (drop(in, 2), true);
    case OP_APPENDS:
    case OP_SETITEMS:
    case OP_ADDITEMS:
        return load_batch(in, opcode);
    case OP_FRAME:
        in->names_classes = true;
        return false;
    case OP_STACK_GLOBAL:
        in->names_classes = true;
        return (operands = top(in, 2)) && load_global(in, operands);
    case OP_BINPERSID:
        return in->by_id && (operands = top(in, 1)) &&
               replace(in, 1, PyObject_GetItem(in->by_id, *operands));
    case OP_EXT1:
    case OP_EXT2:
    case OP_EXT4:
        in->names_classes = true;
        return consume(in, 1u << (opcode - OP_EXT1)) && run_with_pickle(in, 0);
    case OP_REDUCE:
        return (operands = top(in, 2)) &&
               replace(in, 2, PyObject_CallObject(operands[0], operands[1]));
    case OP_NEWOBJ:
    case OP_NEWOBJ_EX:
        return load_new(in, opcode == OP_NEWOBJ ? 2 : 3);
    case OP_BUILD:
        return (operands = top(in, 2)) && load_state(in, operands[0], operands[1]);
    default:
        return false;
    }
}

static PyObject *load_natively(const char *data, size_t size, PyObject *buffers, PyObject *by_id,
                               bool *names_classes) {
    if (size < 2 || (uint8_t)data[0] != OP_PROTO || data[1] != 5)
        return NULL;
    Input in;
    in.next = data + 2;
    in.end = data + size;
    in.buffers = buffers;
    in.by_id = by_id;
    in.buffers_used = 0;
    in.floor = 0;
    in.names_classes = false;
    start_objects(&in.stack);
    start_objects(&in.memo);
    PyObject *result = NULL;
    while (in.next < in.end && has_room(&in.stack)) {
        int opcode = (uint8_t)*(in.opcode = in.next++);
        if (!step(&in, opcode)) {
            if (opcode == OP_STOP && top(&in, 1))
                result = in.stack.items[--in.stack.count];
            break;
        }
    }
    while (in.floor)
        drop_marked(&in);
    release_objects(&in.stack);
    release_objects(&in.memo);
    *names_classes = in.names_classes;
    return result;
}

static inline PyObject *load(const char *data, size_t size, PyObject *buffers, PyObject *by_id,
                             bool *names_classes) {
    PyObject *object = load_natively(data, size, buffers, by_id, names_classes);
    if (object || PyErr_Occurred())
        return object;
    PyObject *pickle = PyBytes_FromStringAndSize(data, (Py_ssize_t)size);
    object = pickle ? load_with_pickle(pickle, buffers) : NULL;
    Py_XDECREF(pickle);
    return object;
}

PyObject *unpickle(const char *data, size_t size, PyObject *buffers) {
    return load(data, size, buffers, NULL, &(bool){false});
}

PyObject *unpickle_with_ids(const char *data, size_t size, PyObject *buffers, PyObject *by_id) {
    return load(data, size, buffers, by_id, &(bool){false});
}

PyObject *unpickle_stored(const char *data, size_t size) {
    bool names_classes = false;
    PyObject *object = load(data, size, NULL, NULL, &names_classes);
    return names_classes ? object : unless_nonsense(object);
}

/* unpickle(data, buffers=None, by_id=None) */
static PyObject *unpickle_function(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    Py_buffer data;
    PyObject *buffers = nargs > 1 ? args[1] : NULL;
    if (nargs < 1 || (buffers && !PyList_Check(buffers)))
        return PyErr_Format(PyExc_TypeError, "unpickle() takes a pickle and a list of buffers");
    if (PyObject_GetBuffer(args[0], &data, PyBUF_SIMPLE) < 0)
        return NULL;
    PyObject *object = unpickle_with_ids(data.buf, (size_t)data.len, buffers,
                                         nargs > 2 && args[2] != Py_None ? args[2] : NULL);
    PyBuffer_Release(&data);
    return object;
}

static PyMethodDef functions[] = {METHOD("unpickle", unpickle_function, METH_FASTCALL, NULL), {0}};

bool install_unpickler(PyObject *module) {
    return (standard_loads = import_from("pickle", "loads")) &&
           (audit = import_from("sys", "audit")) &&
           (find_class_event = PyUnicode_InternFromString("pickle.find_class")) &&
           (from_bytes = PyObject_GetAttrString((PyObject *)&PyLong_Type, "from_bytes")) &&
           PyModule_AddFunctions(module, functions) == 0;
}
