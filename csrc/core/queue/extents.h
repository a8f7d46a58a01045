/* What the files of the queue's core share. Each function needs the lock of the operation's side.
 */
#pragma once

#include "queue.h"

static inline at_queue_side *at_own_side(const at_queue_op *op) {
    return &op->user->queue->side[op->side];
}

static inline at_queue_end *at_own_end(const at_queue_op *op) {
    return &op->user->queue->end[op->side];
}

static inline uint64_t at_file_extent_bytes(uint64_t extent) {
    return (extent >> 1 & AT_EXTENT_MOST_PAGES) * AT_EXTENT_PAGE;
}

static inline uint64_t at_extent_bytes(const at_queue_shape *shape, uint64_t extent) {
    return extent == AT_EXTENT_HOME ? shape->home_bytes : at_file_extent_bytes(extent);
}

/* The extent that a side stands in, as this process sees it. */
typedef struct {
    char *bytes;
    uint64_t size, offset;
} at_window;

/* Takes the lock, and reads this side's cursor into the operation. */
at_queue_status at_queue_op_lock(at_queue_op *op);

/* Maps the extent of the operation's cursor, in the stead of the one that this side had mapped. */
at_queue_status at_extent_map(at_queue_op *op);

void at_extent_unmap(at_queue_view *view);

static inline at_queue_status at_extent_window(at_queue_op *op, at_window *window) {
    at_queue_user *user = op->user;
    at_address at = op->cursor.at;
    window->size = at_extent_bytes(&user->shape, at.extent);
    if (!window->size || (at.position - at.start) % 8)
        return AT_QUEUE_CORRUPT;
    window->offset = (at.position - at.start) % window->size;
    if (at.extent != AT_EXTENT_HOME && at.extent != user->view[op->side].extent) {
        at_queue_status status = op->may_be_slow ? at_extent_map(op) : AT_QUEUE_SLOW;
        if (status != AT_QUEUE_OK)
            return status;
    }
    window->bytes =
        at.extent == AT_EXTENT_HOME ? (char *)(user->queue + 1) : user->view[op->side].mapping;
    return AT_QUEUE_OK;
}

static inline _Atomic uint64_t *at_header_at(char *bytes) { return (_Atomic uint64_t *)bytes; }

/* Returns where the payload goes. */
static inline char *at_record_start(at_queue_op *op, char *bytes, at_queue_kind kind,
                                    uint64_t length) {
    uint64_t header = length << AT_RECORD_LENGTH_SHIFT | kind;
    at_extent_write(op, bytes, &header, sizeof header);
    return bytes + AT_RECORD_HEADER;
}

static inline at_queue_status at_link_write(at_queue_op *op, char *bytes, at_address target) {
    at_extent_write(op, at_record_start(op, bytes, AT_QUEUE_LINK, sizeof target), &target,
                    sizeof target);
    return op->write_failed ? AT_QUEUE_FAILED : AT_QUEUE_OK;
}

/* Makes `op->growth` as this side's loose extent. It must hold `least_bytes`. */
at_queue_status at_extent_make(at_queue_op *op, uint64_t least_bytes, uint64_t *extent);

typedef struct {
    char path[AT_OS_PATH_BYTES];
} at_folder;
at_folder at_folder_of(const at_queue_user *user, uint64_t extent);

/* Notes the result of a system call on an extent's file. */
at_queue_status at_extent_outcome(at_queue_op *op, uint64_t extent, int result);

/* It is needed if an end is in it, or a slot keeps it. True if not. */
bool at_extent_remove_unless_needed(at_queue_op *op, uint64_t extent);

/* Does that for this side's loose extent. */
void at_extent_settle(at_queue_op *op);

/* The two halves of at_queue_begin, under the lock. */
at_queue_status at_queue_find_room(at_queue_op *op);
at_queue_status at_queue_find_message(at_queue_op *op);

/* Reads the other side's cursor afresh into the view. False if the two make no sense together. */
bool at_queue_op_look(at_queue_op *op);

/* Whether a message that counts for so many bytes is within the bounds. It needs no lock. */
bool at_queue_admits(const at_queue_user *user, const at_queue_cursor *head,
                     const at_queue_cursor *tail, uint64_t bytes, uint64_t waiting_since);
