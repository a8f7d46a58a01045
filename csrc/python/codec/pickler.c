/* Pickling the built-in types. */
#include "pickler.h"

#define BATCH_ITEMS 1000
/* Shorter bytes are copied into the pickle, which is quicker than a section of their own. */
#define LEAST_SEPARATE_BYTES (32 * 1024)
#define STACK_CHECK_DEPTH 16

static PyObject *pickle_buffer_type, *pickling_error, *bit_length, *to_bytes;

bool grow_packed(Packed *out, size_t more) {
    size_t room = 2 * out->room + (more > out->room ? more : 0);
    bool is_first = out->data == out->first;
    char *data = PyMem_Realloc(is_first ? NULL : out->data, room);
    if (!data)
        return PyErr_NoMemory();
    out->data = is_first ? memcpy(data, out->first, out->size) : data;
    out->room = room;
    return true;
}

/* An opcode, and the low bytes of a number. */
static inline bool write_number(Pickler *self, int opcode, uint64_t number, size_t width) {
    char *next = reserve(self, 1 + sizeof number);
    if (next) {
        *next = (char)opcode;
        memcpy(next + 1, &number, sizeof number);
        self->out->size += 1 + width;
    }
    return next;
}

bool write_reference(Pickler *self, int64_t number) {
    return number <= UINT8_MAX ? write_number(self, OP_BINGET, (uint64_t)number, 1)
                               : write_number(self, OP_LONG_BINGET, (uint64_t)number, 4);
}

/* Writes a number in two's complement, in as few bytes as that takes. */
static bool write_long_bytes(Pickler *self, const int8_t *bytes, size_t size) {
    while (size > 1 && bytes[size - 1] == (bytes[size - 2] < 0 ? -1 : 0))
        size--;
    if (size > INT32_MAX)
        return PyErr_Format(PyExc_OverflowError, "int too large to pickle");
    bool ok = size <= UINT8_MAX ? write_number(self, OP_LONG1, size, 1)
                                : write_number(self, OP_LONG4, size, 4);
    return ok && write_raw(self, bytes, size);
}

/* The limited API has no call for this. A negative number's bytes are its inverse's, inverted. */
__attribute__((noinline)) static bool write_large_int(Pickler *self, PyObject *object, int sign) {
    PyObject *positive = sign < 0 ? PyNumber_Invert(object) : Py_NewRef(object);
    PyObject *bits = positive ? PyObject_CallFunctionObjArgs(bit_length, positive, NULL) : NULL;
    PyObject *size = bits ? PyLong_FromSize_t(PyLong_AsSize_t(bits) / 8 + 1) : NULL;
    PyObject *bytes =
        size ? PyObject_CallFunctionObjArgs(to_bytes, positive, size, names.little, NULL) : NULL;
    if (bytes && sign < 0)
        invert(bytes);
    bool ok =
        bytes && write_long_bytes(self, (int8_t *)PyBytes_AsString(bytes), (size_t)Py_SIZE(bytes));
    Py_XDECREF(bytes);
    Py_XDECREF(size);
    Py_XDECREF(bits);
    Py_XDECREF(positive);
    return ok;
}

static inline bool write_int(Pickler *self, PyObject *object) {
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    uint64_t bits = (uint64_t)value;
    if (overflow)
        return write_large_int(self, object, overflow);
    if (value != (int32_t)value)
        return write_long_bytes(self, (int8_t *)&value, sizeof value);
    return bits <= UINT8_MAX    ? write_number(self, OP_BININT1, bits, 1)
           : bits <= UINT16_MAX ? write_number(self, OP_BININT2, bits, 2)
                                : write_number(self, OP_BININT, bits, 4);
}

static inline bool write_float(Pickler *self, PyObject *object) {
    uint64_t bits;
    memcpy(&bits, &(double){PyFloat_AsDouble(object)}, 8);
    return write_number(self, OP_BINFLOAT, __builtin_bswap64(bits), 8);
}

/* The opcodes for a length of 1, 4 and 8 bytes. */
typedef const uint8_t Spellings[3];
static Spellings as_str = {OP_SHORT_BINUNICODE, OP_BINUNICODE, OP_BINUNICODE8};
static Spellings as_bytes = {OP_SHORT_BINBYTES, OP_BINBYTES, OP_BINBYTES8};

static inline bool write_counted(Pickler *self, Spellings codes, const char *data, size_t size) {
    bool ok = size <= UINT8_MAX    ? write_number(self, codes[0], size, 1)
              : size <= UINT32_MAX ? write_number(self, codes[1], size, 4)
                                   : write_number(self, codes[2], size, 8);
    return ok && write_raw(self, data, size);
}

static inline bool write_str(Pickler *self, PyObject *object) {
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(object, &size);
    if (text)
        return write_counted(self, as_str, text, (size_t)size);
    PyErr_Clear();
    PyObject *encoded = PyUnicode_AsEncodedString(object, "utf-8", "surrogatepass");
    bool ok =
        encoded && write_counted(self, as_str, PyBytes_AsString(encoded), (size_t)Py_SIZE(encoded));
    Py_XDECREF(encoded);
    return ok;
}

static bool is_inline(Pickler *self, Py_ssize_t size) {
    return size < PyLong_AsSsize_t(rule(self, RULE_INLINE_BELOW));
}

static bool write_out_of_band(Pickler *self, PyObject *object) {
    return (self->buffers || (self->buffers = PyList_New(0))) &&
           PyList_Append(self->buffers, object) == 0 && write_code(self, OP_NEXT_BUFFER);
}

static bool write_bytes(Pickler *self, PyObject *object) {
    Py_ssize_t size = Py_SIZE(object);
    return size < LEAST_SEPARATE_BYTES || is_inline(self, size)
               ? write_counted(self, as_bytes, PyBytes_AsString(object), (size_t)size)
               : write_out_of_band(self, object);
}

static bool write_mutable_bytes(Pickler *self, const char *data, size_t size) {
    return write_number(self, OP_BYTEARRAY8, size, 8) && write_raw(self, data, size);
}

static bool write_bytearray(Pickler *self, PyObject *object) {
    CRITICAL_SECTION(object);
    return write_mutable_bytes(self, PyByteArray_AsString(object), (size_t)Py_SIZE(object));
}

static bool write_buffer(Pickler *self, PyObject *object) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_FULL_RO) < 0)
        return false;
    size_t size = (size_t)view.len;
    bool ok;
    if (view.suboffsets || !PyBuffer_IsContiguous(&view, 'A'))
        ok = leave_to_pickle(self, object, NULL);
    else if (!is_inline(self, view.len))
        ok = write_out_of_band(self, object) &&
             (!view.readonly || write_code(self, OP_READONLY_BUFFER));
    else
        ok = (view.readonly ? write_counted(self, as_bytes, view.buf, size)
                            : write_mutable_bytes(self, view.buf, size)) &&
             memoize(self, object);
    PyBuffer_Release(&view);
    return ok;
}

/* A tuple or frozenset that is inside one of its own items has been written with that item. Then
 * the items are dropped again: `unmarked` of them, or else all since the mark. */
static bool finish_immutable(Pickler *self, PyObject *object, int opcode, Py_ssize_t unmarked) {
    int64_t number = memo_find(&self->memo, object);
    if (number < 0)
        return write_code(self, opcode) && memoize(self, object);
    bool ok = unmarked || write_code(self, OP_POP_MARK);
    while (ok && unmarked--)
        ok = write_code(self, OP_POP);
    return ok && write_reference(self, number);
}

static bool write_tuple(Pickler *self, PyObject *tuple) {
    Py_ssize_t size = Py_SIZE(tuple);
    if (!size)
        return write_code(self, OP_EMPTY_TUPLE);
    bool ok = size <= 3 || write_code(self, OP_MARK);
    for (Py_ssize_t i = 0; ok && i < size; i++)
        ok = write_object(self, PyTuple_GetItem(tuple, i));
    return ok && (size <= 3 ? finish_immutable(self, tuple, OP_TUPLE1 + (int)size - 1, size)
                            : finish_immutable(self, tuple, OP_TUPLE, 0));
}

/* This takes over the reference, which may be NULL with an exception. */
static inline bool write_owned(Pickler *self, PyObject *object) {
    bool ok = object && write_object(self, object);
    Py_XDECREF(object);
    return ok;
}

/* Counts an item of a container that is written in batches, and opens the next batch if need be. */
static inline bool start_item(Pickler *self, Py_ssize_t place, int closing) {
    return place % BATCH_ITEMS ||
           ((!place || write_code(self, closing)) && write_code(self, OP_MARK));
}

/* An item's own code may change the list, so its length is read each time. */
static bool write_list(Pickler *self, PyObject *list) {
    if (!write_code(self, OP_EMPTY_LIST) || !memoize(self, list))
        return false;
    CRITICAL_SECTION(list);
    if (Py_SIZE(list) == 1)
        return write_owned(self, Py_NewRef(PyList_GetItem(list, 0))) && write_code(self, OP_APPEND);
    Py_ssize_t i = 0;
    for (; i < Py_SIZE(list); i++)
        if (!start_item(self, i, OP_APPENDS) ||
            !write_owned(self, Py_NewRef(PyList_GetItem(list, i))))
            return false;
    return !i || write_code(self, OP_APPENDS);
}

static bool write_dict(Pickler *self, PyObject *dict) {
    if (!write_code(self, OP_EMPTY_DICT) || !memoize(self, dict))
        return false;
    CRITICAL_SECTION(dict);
    Py_ssize_t size = PyDict_Size(dict), at = 0;
    PyObject *key, *value;
    for (Py_ssize_t i = 0; PyDict_Next(dict, &at, &key, &value); i++) {
        Py_INCREF(value);
        bool ok = (size == 1 || start_item(self, i, OP_SETITEMS)) &&
                  write_owned(self, Py_NewRef(key)) && write_object(self, value);
        Py_DECREF(value);
        if (!ok || size == 1)
            return ok && write_code(self, OP_SETITEM);
        if (i % BATCH_ITEMS == BATCH_ITEMS - 1 && PyDict_Size(dict) != size)
            break;
    }
    if (PyDict_Size(dict) != size)
        return PyErr_Format(PyExc_RuntimeError, "dictionary changed size during iteration");
    return !size || write_code(self, OP_SETITEMS);
}

static bool write_set(Pickler *self, PyObject *set) {
    bool is_frozen = PyFrozenSet_CheckExact(set);
    bool ok = is_frozen ? write_code(self, OP_MARK)
                        : write_code(self, OP_EMPTY_SET) && memoize(self, set);
    PyObject *iterator = ok ? PyObject_GetIter(set) : NULL, *item;
    Py_ssize_t count = 0;
    while (ok && iterator && (item = PyIter_Next(iterator))) {
        ok = (is_frozen || start_item(self, count++, OP_ADDITEMS)) && write_object(self, item);
        Py_DECREF(item);
    }
    Py_XDECREF(iterator);
    if (!ok || PyErr_Occurred())
        return false;
    return is_frozen ? finish_immutable(self, set, OP_FROZENSET, 0)
                     : !count || write_code(self, OP_ADDITEMS);
}

static bool write_item(Pickler *self, PyObject *item, bool is_pair) {
    if (!is_pair)
        return write_object(self, item);
    if (!PyTuple_Check(item) || Py_SIZE(item) != 2)
        return PyErr_Format(PyExc_TypeError, "dict items iterator must return 2-tuples");
    return write_object(self, PyTuple_GetItem(item, 0)) &&
           write_object(self, PyTuple_GetItem(item, 1));
}

/* The first two items of a batch are read before either is written, since one alone needs no mark.
 * Returns how many it had, or -1. */
static int write_batch(Pickler *self, PyObject *iterator, bool are_pairs) {
    PyObject *first = PyIter_Next(iterator), *item = first ? PyIter_Next(iterator) : NULL;
    int count = first != NULL;
    bool ok = !PyErr_Occurred() && (!item || write_code(self, OP_MARK)) &&
              (!first || write_item(self, first, are_pairs));
    Py_XDECREF(first);
    while (item) {
        ok = ok && write_item(self, item, are_pairs);
        Py_DECREF(item);
        item = ++count < BATCH_ITEMS && ok ? PyIter_Next(iterator) : NULL;
    }
    int closing =
        count == 1 ? (are_pairs ? OP_SETITEM : OP_APPEND) : (are_pairs ? OP_SETITEMS : OP_APPENDS);
    return ok && !PyErr_Occurred() && (!count || write_code(self, closing)) ? count : -1;
}

bool write_iterated(Pickler *self, PyObject *iterator, bool are_pairs) {
    int count;
    while ((count = write_batch(self, iterator, are_pairs)) == BATCH_ITEMS)
        continue;
    return count >= 0;
}

static bool write_compound(Pickler *self, PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    if (type == &PyTuple_Type)
        return write_tuple(self, object);
    if (type == &PyDict_Type)
        return write_dict(self, object);
    if (type == &PyList_Type)
        return write_list(self, object);
    if (type == &PySet_Type || type == &PyFrozenSet_Type)
        return write_set(self, object);
    if (type == &PyByteArray_Type)
        return write_bytearray(self, object) && memoize(self, object);
    if ((PyObject *)type == pickle_buffer_type)
        return write_buffer(self, object);
    return write_reducible(self, object);
}

/* The interpreter's own check is not enough, once a program has raised the recursion limit. */
__attribute__((noinline)) static bool write_nested(Pickler *self, PyObject *object) {
    if (self->depth >= STACK_CHECK_DEPTH && at_os_stack_is_low())
        return PyErr_Format(PyExc_RecursionError,
                            "maximum recursion depth exceeded while pickling an object");
    if (Py_EnterRecursiveCall(" while pickling an object"))
        return false;
    self->depth++;
    bool ok = write_compound(self, object);
    self->depth--;
    Py_LeaveRecursiveCall();
    return ok;
}

bool write_object(Pickler *self, PyObject *object) {
    if (PyLong_CheckExact(object))
        return write_int(self, object);
    if (PyFloat_CheckExact(object))
        return write_float(self, object);
    if (object == Py_None)
        return write_code(self, OP_NONE);
    if (PyBool_Check(object))
        return write_code(self, object == Py_True ? OP_NEWTRUE : OP_NEWFALSE);
    int64_t number = memo_find(&self->memo, object);
    if (number >= 0)
        return write_reference(self, number);
    if (PyUnicode_CheckExact(object))
        return write_str(self, object) && memoize(self, object);
    if (PyBytes_CheckExact(object))
        return write_bytes(self, object) && memoize(self, object);
    return write_nested(self, object);
}

static bool make_parcel_if_needed(Pickler *self) {
    if (!self->buffers) {
        PyObject *needed = PyObject_GetAttr(self->packer, names.needs_parcel);
        Py_XDECREF(needed);
        if (needed != Py_True)
            return needed;
    }
    PyObject *pickle = packer_of(self) ? packed_message(self->out) : NULL;
    if (pickle)
        self->out->parcel =
            PyObject_CallMethodObjArgs(self->packer, names.parcel, pickle, self->buffers, NULL);
    Py_XDECREF(pickle);
    return self->out->parcel;
}

bool pack(Packed *out, PyObject *rules, PyObject *object) {
    if (!rules || !PyTuple_Check(rules) || Py_SIZE(rules) != RULE_COUNT)
        return PyErr_Format(PyExc_ValueError, "this handle is closed, or was never opened");
    Pickler self;
    self.out = out;
    self.rules = rules;
    self.packer = self.buffers = NULL;
    self.depth = 0;
    start_memo(&self.memo);
    out->data = out->first;
    out->size = 0;
    out->room = sizeof out->first;
    out->parcel = NULL;
    bool ok = write_number(&self, OP_PROTO, 5, 1) && write_object(&self, object) &&
              write_code(&self, OP_STOP) &&
              (!(self.packer || self.buffers) || make_parcel_if_needed(&self));
    release_memo(&self.memo);
    Py_XDECREF(self.packer);
    Py_XDECREF(self.buffers);
    if (!ok)
        release_packed(out);
    return ok;
}

bool is_refusal_to_pickle(void) {
    return PyErr_ExceptionMatches(pickling_error) || PyErr_ExceptionMatches(PyExc_TypeError) ||
           PyErr_ExceptionMatches(PyExc_AttributeError);
}

/* pack(rules, obj) -> bytes or a Parcel */
static PyObject *pack_function(PyObject *module, PyObject *const *args, Py_ssize_t nargs) {
    Packed packed;
    if (!expect_arguments(nargs, 2) || !pack(&packed, args[0], args[1]))
        return NULL;
    PyObject *message = packed_message(&packed);
    release_packed(&packed);
    return message;
}

static PyMethodDef functions[] = {METHOD("pack", pack_function, METH_FASTCALL, NULL), {0}};

bool install_pickler(PyObject *module) {
    return (pickle_buffer_type = import_from("pickle", "PickleBuffer")) &&
           (pickling_error = import_from("pickle", "PicklingError")) &&
           (bit_length = PyObject_GetAttrString((PyObject *)&PyLong_Type, "bit_length")) &&
           (to_bytes = PyObject_GetAttrString((PyObject *)&PyLong_Type, "to_bytes")) &&
           install_reducing() && PyModule_AddFunctions(module, functions) == 0;
}
