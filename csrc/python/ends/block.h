/* A block is the sole use of an end for one message, by `with` or `async with`.
 *
 * Entering begins, finds a record and gives a view of it where it lies. Leaving retires the view
 * and, unless there is an exception, commits the record. A ring's calls that may wait use a block
 * too, but one with no options, whose entering only begins. */
#pragma once

#include "end.h"

typedef struct Block Block;

/* What differs between channels. False, NULL and -1 come with an exception. */
typedef struct {
    bool (*begin)(Block *self);
    /* This gives 1 if there is a record, and 0 to wait. With LEAVE_TO_PYTHON, which is the attempt
     * between two sleeps, it also reports a peer that is gone. */
    int (*find)(Block *self, FastPath path);
    /* This gives what the user sees, and sets `view`. */
    PyObject *(*show)(Block *self);
    bool (*commit)(Block *self);
} BlockSteps;

struct Block {
    PyObject ob_base;
    const BlockSteps *steps;
    End *end;
    PyObject *timeout, *abort;
    PyObject *view; /* a memoryview, an array or a list of arrays, or NULL */
    bool is_open;
    bool has_end; /* It has set the end's `in_block`. */
};

/* Only an end makes a block. */
#define BLOCK_SPEC(name, Struct, slots)                                                            \
    {"atomics._core." name, sizeof(Struct), 0,                                                     \
     Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots}

extern PyType_Spec block_spec;
extern PyTypeObject *block_type;

/* The options may be NULL. */
Block *block_new(PyTypeObject *type, const BlockSteps *steps, End *end, PyObject *timeout,
                 PyObject *abort);
void block_dealloc(Block *self);

bool block_begin(Block *self);
bool block_check_open(Block *self);

/* The caller holds the end, which no block has. */
static inline void block_take_end(Block *self) { self->has_end = self->end->in_block = true; }

/* Finds the record, and waits for it as the options say. */
bool block_wait(Block *self, PyObject *timeout, PyObject *abort);

/* A Memory of these bytes of the end's. */
Memory *block_window(Block *self, const char *start, uint64_t length);

/* These end the block if it is open. With the last two, an exception that is already set stays. */
bool block_leave(Block *self, bool commits);
void block_leave_keeping_error(Block *self, bool commits);
static inline void block_abandon(Block *self) { block_leave_keeping_error(self, false); }
