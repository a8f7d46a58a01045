/* A pickler and an unpickler for small, plain objects. Setting up the real ones takes longer than
 * sending such a message. What is written is an ordinary pickle of protocol 5, without frames. */
#pragma once

#include "native.h"

/* Beyond these the real pickler's set-up no longer matters. */
#define PLAIN_MOST_BYTES 8192
#define PLAIN_MOST_OBJECTS 512
#define PLAIN_MOST_MUTABLES 64
#define PLAIN_MOST_DEPTH 8

/* pickletools describes these. */
enum {
    OP_PROTO = 0x80,
    OP_STOP = '.',
    OP_MARK = '(',
    OP_NONE = 'N',
    OP_NEWTRUE = 0x88,
    OP_NEWFALSE = 0x89,
    OP_BININT = 'J',
    OP_LONG1 = 0x8a,
    OP_BINFLOAT = 'G',
    OP_BINUNICODE = 'X',
    OP_BINBYTES = 'B',
    OP_BYTEARRAY8 = 0x96,
    OP_NEXT_BUFFER = 0x97,
    OP_TUPLE = 't',
    OP_TUPLE1 = 0x85,
    OP_TUPLE2 = 0x86,
    OP_TUPLE3 = 0x87,
    OP_LIST = 'l',
    OP_DICT = 'd',
    OP_STACK_GLOBAL = 0x93,
    OP_REDUCE = 'R',
    OP_NEWOBJ = 0x81,
    OP_BUILD = 'b',
};

typedef struct {
    size_t used;
    int objects, mutables;
    PyObject *rules, *buffers;
    PyObject *seen[PLAIN_MOST_MUTABLES];
    char bytes[PLAIN_MOST_BYTES];
} PlainPickle;

/* Fills out->bytes and out->used. False if the object is not plain, or with an exception.
 *
 * None, bools, ints, floats, strs, bytes, tuples, lists and dicts are plain, and then no Python
 * code runs. `rules` is NULL or a Rules of _codec/packer.py, which adds arrays and instances.
 * `buffers` is NULL or a list, which receives what goes out of band. If it is None, a list is made
 * when one is needed, and the caller has to release out->buffers unless that is still None. */
bool pickle_plain(PlainPickle *out, PyObject *object, PyObject *rules, PyObject *buffers);

/* As pickle.loads, for any pickle. `buffers` is NULL or a list. Python code may run. */
PyObject *unpickle(const char *data, size_t size, PyObject *buffers);

/* A new reference to what a module has under this name; NULL, without an exception, if nothing. */
PyObject *find_global(PyObject *module_name, PyObject *name);

/* An attribute of a module that is imported for the purpose. */
PyObject *import_from(const char *module, const char *name);

bool install_unpickle(PyObject *module);
