/* A named object that this process has open. Every handle of the library starts with one. */
#pragma once

#include "../core/segment/json.h"
#include "../os/files.h"
#include "errors.h"

typedef struct {
    char *payload;
    size_t payload_bytes;
    at_json traits;
    bool is_transient; /* Its name goes with its last holder. */
    char *start;       /* of the mapping, which keeps the hold; NULL if there is none */
    size_t bytes;
    at_os_kept hold;
    uint64_t nonce, inode;
    char name[AT_MAX_NAME_BYTES + 1];
} at_object;

typedef struct {
    const char *name;
    size_t handle_bytes;
    /* Completes a handle, whose object is held. It must check what it reads. */
    atomics_status (*configure)(void *handle);
} at_kind;

/* Gives a new handle, which is NULL after a failure. */
void *at_object_open(const at_kind *kind, const char *name, double seconds, atomics_status *status);

/* Frees the handle, which may be NULL. */
void at_object_close(void *handle);

/* Reads the header at `start`, which has to be of this kind. */
atomics_status at_object_read(at_object *object, const char *kind);

atomics_status at_object_damaged(const at_object *object);

static inline atomics_status at_object_require(const at_object *object, uint64_t payload_bytes) {
    return object->payload_bytes < payload_bytes ? at_object_damaged(object) : ATOMICS_OK;
}
