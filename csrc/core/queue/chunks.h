/* What the files of the queue's core share. Each function needs the lock of the turn's side. */
#pragma once

#include "queue.h"

static inline at_queue_side *at_own_side(const at_turn *turn) {
    return &turn->user->queue->side[turn->side];
}

static inline at_queue_end *at_own_end(const at_turn *turn) {
    return &turn->user->queue->end[turn->side];
}

static inline uint64_t at_file_chunk_bytes(uint64_t chunk) {
    return (chunk >> 1 & AT_CHUNK_MOST_PAGES) * AT_CHUNK_PAGE;
}

static inline uint64_t at_chunk_bytes(const at_queue_shape *shape, uint64_t chunk) {
    return chunk == AT_CHUNK_HOME ? shape->home_bytes : at_file_chunk_bytes(chunk);
}

/* The chunk that a side stands in, as this process sees it. */
typedef struct {
    char *bytes;
    uint64_t size, offset;
} at_window;

/* Takes the lock, and reads this side's place into the turn. */
at_queue_status at_turn_lock(at_turn *turn);

/* Maps the chunk of the turn's place, in the stead of the one that this side had mapped. */
at_queue_status at_chunk_map(at_turn *turn);

void at_chunk_unmap(at_queue_view *view);

static inline at_queue_status at_chunk_window(at_turn *turn, at_window *window) {
    at_queue_user *user = turn->user;
    at_address at = turn->place.at;
    window->size = at_chunk_bytes(&user->shape, at.chunk);
    if (!window->size || (at.position - at.start) % 8)
        return AT_QUEUE_CORRUPT;
    window->offset = (at.position - at.start) % window->size;
    if (at.chunk != AT_CHUNK_HOME && at.chunk != user->view[turn->side].chunk) {
        at_queue_status status = turn->may_be_slow ? at_chunk_map(turn) : AT_QUEUE_SLOW;
        if (status != AT_QUEUE_OK)
            return status;
    }
    window->bytes =
        at.chunk == AT_CHUNK_HOME ? (char *)(user->queue + 1) : user->view[turn->side].mapping;
    return AT_QUEUE_OK;
}

static inline _Atomic uint64_t *at_header_at(char *bytes) { return (_Atomic uint64_t *)bytes; }

/* Returns where the payload goes. */
static inline char *at_record_start(at_turn *turn, char *bytes, at_queue_kind kind,
                                    uint64_t length) {
    uint64_t header = length << AT_RECORD_LENGTH_SHIFT | kind;
    at_chunk_write(turn, bytes, &header, sizeof header);
    return bytes + AT_RECORD_HEADER;
}

static inline at_queue_status at_link_write(at_turn *turn, char *bytes, at_address target) {
    at_chunk_write(turn, at_record_start(turn, bytes, AT_QUEUE_LINK, sizeof target), &target,
                   sizeof target);
    return turn->write_failed ? AT_QUEUE_FAILED : AT_QUEUE_OK;
}

/* Makes `turn->growth` as this side's loose chunk. It must hold `least_bytes`. */
at_queue_status at_chunk_make(at_turn *turn, uint64_t least_bytes, uint64_t *chunk);

typedef struct {
    char path[AT_OS_PATH_BYTES];
} at_folder;
at_folder at_folder_of(const at_queue_user *user, uint64_t chunk);

/* Notes the result of a system call on a chunk's file. */
at_queue_status at_chunk_outcome(at_turn *turn, uint64_t chunk, int result);

/* It is needed if an end is in it, or a slot keeps it. True if not. */
bool at_chunk_remove_unless_needed(at_turn *turn, uint64_t chunk);

/* Does that for this side's loose chunk. */
void at_chunk_settle(at_turn *turn);

/* The two halves of at_queue_begin, under the lock. */
at_queue_status at_queue_find_room(at_turn *turn);
at_queue_status at_queue_find_message(at_turn *turn);

/* Reads the other side's place afresh into the view. False if the two make no sense together. */
bool at_turn_look(at_turn *turn);

/* Whether a message that counts for so many bytes is within the bounds. It needs no lock. */
bool at_queue_admits(const at_queue_user *user, const at_place *head, const at_place *tail,
                     uint64_t bytes, uint64_t waiting_since);
