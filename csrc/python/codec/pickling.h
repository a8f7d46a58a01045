/* The pickler and the unpickler of messages. Most of the time that `pickle` spends on a small
 * message goes into setting itself up and into importing classes, and these two skip that.
 *
 * They take the steps of `pickle` for protocol 5, in its order, and remember nothing about a class
 * from one message to the next. What is written is the pickle that it would write, without frames.
 * A step that is rare, or is going to fail, is handed to `pickle` alone, so the errors are its own
 * and no other step is taken twice. */
#pragma once

#include "../base/native.h"

/* pickletools describes these. */
enum {
    OP_PROTO = 0x80,
    OP_FRAME = 0x95,
    OP_STOP = '.',
    OP_MARK = '(',
    OP_POP = '0',
    OP_POP_MARK = '1',
    OP_MEMOIZE = 0x94,
    OP_BINGET = 'h',
    OP_LONG_BINGET = 'j',
    OP_NONE = 'N',
    OP_NEWTRUE = 0x88,
    OP_NEWFALSE = 0x89,
    OP_BININT1 = 'K',
    OP_BININT2 = 'M',
    OP_BININT = 'J',
    OP_LONG1 = 0x8a,
    OP_LONG4 = 0x8b,
    OP_BINFLOAT = 'G',
    OP_SHORT_BINUNICODE = 0x8c,
    OP_BINUNICODE = 'X',
    OP_BINUNICODE8 = 0x8d,
    OP_SHORT_BINBYTES = 'C',
    OP_BINBYTES = 'B',
    OP_BINBYTES8 = 0x8e,
    OP_BYTEARRAY8 = 0x96,
    OP_NEXT_BUFFER = 0x97,
    OP_READONLY_BUFFER = 0x98,
    OP_EMPTY_TUPLE = ')',
    OP_TUPLE1 = 0x85,
    OP_TUPLE2 = 0x86,
    OP_TUPLE3 = 0x87,
    OP_TUPLE = 't',
    OP_EMPTY_LIST = ']',
    OP_APPEND = 'a',
    OP_APPENDS = 'e',
    OP_LIST = 'l',
    OP_EMPTY_DICT = '}',
    OP_SETITEM = 's',
    OP_SETITEMS = 'u',
    OP_DICT = 'd',
    OP_EMPTY_SET = 0x8f,
    OP_ADDITEMS = 0x90,
    OP_FROZENSET = 0x91,
    OP_STACK_GLOBAL = 0x93,
    OP_BINPERSID = 'Q',
    OP_EXT1 = 0x82,
    OP_EXT2 = 0x83,
    OP_EXT4 = 0x84,
    OP_REDUCE = 'R',
    OP_NEWOBJ = 0x81,
    OP_NEWOBJ_EX = 0x92,
    OP_BUILD = 'b',
};

/* A message is a bare pickle in `data`, unless it has a Parcel of _codec/parcel.py. */
typedef struct {
    char *data;
    size_t size, room;
    PyObject *parcel;
    char first[2048]; /* `data` starts here, and moves to the heap when it has to grow. */
} Packed;

/* `rules` is a Rules of _codec/packer.py. Python code may run. If this returns true, the caller
 * has to call release_packed; otherwise there is an exception. */
bool pack(Packed *out, PyObject *rules, PyObject *object);

/* Whether the exception that is set is one of those that `pickle` refuses an object with. */
bool is_refusal_to_pickle(void);

/* A new reference to the message as Python has it: bytes or a Parcel. */
static inline PyObject *packed_message(const Packed *packed) {
    return packed->parcel ? Py_NewRef(packed->parcel)
                          : PyBytes_FromStringAndSize(packed->data, (Py_ssize_t)packed->size);
}

static inline void release_packed(Packed *packed) {
    Py_XDECREF(packed->parcel);
    if (packed->data != packed->first)
        PyMem_Free(packed->data);
}

/* As pickle.loads, for any pickle. `buffers` is NULL or a list. Python code may run, and `data`
 * has to stay as it is meanwhile. */
PyObject *unpickle(const char *data, size_t size, PyObject *buffers);

/* The same for a pickle with persistent ids, whose objects this mapping gives. */
PyObject *unpickle_with_ids(const char *data, size_t size, PyObject *buffers, PyObject *by_id);

/* What we have stored of the built-in types always loads, given the memory. So this clears any
 * other error, and NULL without an exception then means damage. */
static inline PyObject *unless_nonsense(PyObject *loaded) {
    if (!loaded && PyErr_ExceptionMatches(PyExc_Exception) &&
        !PyErr_ExceptionMatches(PyExc_MemoryError))
        PyErr_Clear();
    return loaded;
}

/* The same for a pickle, unless it may name a class, whose errors are its own. */
PyObject *unpickle_stored(const char *data, size_t size);
