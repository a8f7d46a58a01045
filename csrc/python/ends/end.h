/* An end is one process's role in a ring or a broadcast, from its claim to its close. */
#pragma once

#include "../base/native.h"

#include "../../core/segment/token.h"

typedef struct End End;
struct End {
    Handle handle;
    uint64_t token;             /* of the process that claimed the role */
    void (*give_up)(End *self); /* NULL unless the role is held */
    bool in_block;              /* A block has the sole use of this end. */
    bool in_record;             /* Someone works on a record's bytes, so a close has to wait. */
    bool closed_on_purpose;
};

extern PyTypeObject *end_type;

/* False in a forked child, which must leave its parent's end alone. */
static inline bool end_is_ours(const End *self) { return self->token == at_token_if_taken(); }

static inline bool end_is_open(const End *self) { return self->handle.shared && end_is_ours(self); }

/* As end_is_open, with an exception that says why not. */
bool end_check_open(End *self);

/* The result of a `_claim` method, given that of the core's claim. */
PyObject *end_claimed(End *self, at_status status, void (*give_up)(End *));

/* Completes a close that had to wait for the record. */
void end_leave_record(End *self);

void end_dealloc(End *self);

/* Each of these adds the types of one channel's ends and blocks to the module. */
bool install_ring(PyObject *module), install_broadcast(PyObject *module);
