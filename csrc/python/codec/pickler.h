/* The pickler of pickling.h. pickler.c writes the built-in types, and pickler_reduce.c the rest.
 * Every function here that returns false has set an exception. */
#pragma once

#include "pickle_memo.h"

/* The fields of a Rules. */
enum {
    RULE_PACKER,
    RULE_INLINE_BELOW,
    RULE_HANDLING,
    RULE_BY_REFERENCE,
    RULE_BY_NAME,
    RULE_SPELL,
    RULE_RECURRING,
    RULE_COUNT
};

typedef struct {
    Packed *out;
    PyObject *rules;
    PyObject *packer, *buffers; /* These are made when they are first needed. */
    int depth;
    Memo memo;
} Pickler;

static inline PyObject *rule(Pickler *self, int field) {
    return PyTuple_GetItem(self->rules, field);
}

bool grow_packed(Packed *out, size_t more);

/* Where the next bytes go, of which so many fit. NULL with an exception. */
static inline char *reserve(Pickler *self, size_t size) {
    Packed *out = self->out;
    bool fits = __builtin_expect(size <= out->room - out->size, 1) || grow_packed(out, size);
    return fits ? out->data + out->size : NULL;
}

static inline bool write_raw(Pickler *self, const void *data, size_t size) {
    char *next = reserve(self, size);
    if (next) {
        memcpy(next, data, size);
        self->out->size += size;
    }
    return next;
}

static inline bool write_code(Pickler *self, int opcode) {
    return write_raw(self, &(uint8_t){(uint8_t)opcode}, 1);
}

static inline bool memoize(Pickler *self, PyObject *object) {
    return memo_add(&self->memo, object) && write_code(self, OP_MEMOIZE);
}

bool write_object(Pickler *self, PyObject *object);
bool write_reference(Pickler *self, int64_t number);

/* Appends an iterator's items, or sets its pairs, in the object that has just been written. */
bool write_iterated(Pickler *self, PyObject *iterator, bool are_pairs);

/* Writes an object that is of none of the built-in types. */
bool write_reducible(Pickler *self, PyObject *object);

/* Has `pickle` write the object, as if it had this reduction unless that is NULL. */
bool leave_to_pickle(Pickler *self, PyObject *object, PyObject *reduction);

/* The message's Packer, borrowed. */
PyObject *packer_of(Pickler *self);

bool install_reducing(void);
