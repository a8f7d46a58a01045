/* A chain of rings, called chunks, with a lock on each side, for any number of senders and
 * receivers. Senders go round the last chunk until it is full, and then link a new one to it.
 * Receivers remove each chunk as they leave it. An empty queue goes back to its home chunk.
 *
 * Invariant: from the head's address, whole records and links lead to the tail's, and hold as many
 * messages as the two places differ by. A lock's holder prepares everything out of the other side's
 * sight, and then commits its new place with one compare-exchange (queue_place.h). So the queue is
 * valid at every instruction, and a dead holder's lock is simply taken over. The one file that it
 * may have left is named by `loose_chunk`. Nobody sleeps on a bell while holding a lock.
 *
 * A sender writes only below the head's position plus the chunk's size, and always leaves room for
 * a link. A receiver may put messages back, in a chunk that links to where the head stood. That
 * chunk's positions lie before the head's, so senders only underestimate their room.
 *
 * Shutting sets a bit in the tail's word. So a put either comes before the shutdown, and receivers
 * will drain it, or fails to commit.
 *
 * At a bound, the sender that has waited longest claims the room that it needs, and the others
 * leave that free. A claim lapses unless it is renewed, so a dead sender's harms no one.
 *
 * Nothing read from shared memory is used before it is checked. */
#pragma once

#include <string.h>

#include "../os/files.h"
#include "lock.h"
#include "queue_place.h"

/* What a queue's users know of it, and never read from shared memory. */
typedef struct {
    uint64_t home_bytes;
    uint64_t capacity, max_count; /* 0 for no bound */
    bool from_version_1;          /* Its home chunk may have no room for a link. */
    const char *stem[2];          /* of the chunks' folders in shared memory, and on disk */
} at_queue_shape;

/* A process's private view from one side. That side's lock guards it. */
typedef struct {
    uint64_t chunk;
    char *mapping;
    at_os_kept file; /* A chunk on disk is written through this, and its mapping is read-only. */
    at_place peer;   /* It may lag, which only understates what this side can do. */
} at_queue_view;

typedef struct {
    at_queue *queue;
    at_queue_shape shape;
    at_queue_view view[2]; /* by at_side */
} at_queue_user;

/* A chunk to make, if one is needed. */
typedef struct {
    uint64_t bytes;
    bool on_disk;
} at_growth;

/* One put or get. The caller sets the first group, and zeroes what it does not use. */
typedef struct {
    at_queue_user *user;
    at_side side;
    at_pacer *pacer; /* With one it may spin, and a sender may wait briefly instead of growing. */
    bool may_be_slow;
    at_queue_kind ready_up_to; /* The last kind that needs files which a receiver can take. */
    uint64_t waiting_since;    /* A sender that states this may claim room. */
    at_growth growth;

    at_queue_kind kind; /* A sender states these two, and a receiver is told them. */
    uint64_t length;
    char *payload;

    int error; /* with AT_QUEUE_FAILED: the errno, and the chunk that it concerns */
    uint64_t failed_chunk;
    bool write_failed;

    uint64_t word, peer_word, known_messages;
    at_place place;
    bool worth_waiting;
} at_turn;

/* Finds room for a message, or the next message. The side's lock is held exactly if the result is
 * AT_QUEUE_OK, and then one of the next two must follow. */
at_queue_status at_queue_begin(at_turn *turn);

void at_chunk_write_to_disk(at_turn *turn, char *place, const void *bytes, size_t length);

/* Writes at a place in the turn's chunk. A failure is noted in the turn. */
static inline void at_chunk_write(at_turn *turn, char *place, const void *bytes, size_t length) {
    if (__builtin_expect(turn->place.at.chunk & AT_CHUNK_ON_DISK, 0))
        at_chunk_write_to_disk(turn, place, bytes, length);
    else
        memcpy(place, bytes, length);
}

/* Commits and unlocks. AT_QUEUE_SHUT if a put lost the race against a shutdown, and AT_QUEUE_FAILED
 * if a write has failed. */
at_queue_status at_queue_finish(at_turn *turn);

/* Unlocks and leaves the messages as they were. */
void at_queue_cancel(at_turn *turn);

/* In place of at_queue_begin, for a receiver that puts messages back. It makes `turn->growth`.
 * at_queue_add_returned then gives the place for each payload, first to last, and at_queue_finish
 * follows. `spans` and `bytes` are the sums of at_queue_span and at_queue_charge. */
at_queue_status at_queue_begin_return(at_turn *turn, uint64_t messages, uint64_t spans,
                                      uint64_t bytes);
char *at_queue_add_returned(at_turn *turn, at_queue_kind kind, uint64_t length);

/* Takes an empty queue back to its home chunk. AT_QUEUE_WAIT if it has messages, a sender is at
 * work, or the mode forbids it. AT_QUEUE_OK shows that each chunk made before the call is unused.
 */
at_queue_status at_queue_shrink(at_queue_user *user, at_shrink_mode mode);

/* A queue that grows this soon after shrinking carries a stream, and keeps its memory when it is
 * empty, for this long after each at_queue_keep. */
#define AT_STREAM_GAP_NS 1000000000

static inline bool at_queue_is_streaming(at_queue *queue) {
    uint64_t then = atomic_load_explicit(&queue->streaming_at, memory_order_relaxed);
    return then && at_os_now_ns() - then < AT_STREAM_GAP_NS;
}

/* Unmaps the user's chunks. It must have no turn in progress. */
void at_queue_leave(at_queue_user *user);

/* A snapshot. It only reads. */
typedef struct {
    at_place head, tail;
    uint64_t chunk_bytes; /* of the tail's chunk */
    bool shut, full;
} at_queue_fill;
at_queue_status at_queue_measure(const at_queue_user *user, at_queue_fill *fill);

static inline uint64_t at_queue_span(uint64_t length) {
    return AT_RECORD_HEADER + ((length + 7) & ~UINT64_C(7));
}

/* What a message counts against the capacity. One that could never fit counts as just over a fifth
 * of it, so that such messages pass too, at most four at a time. */
static inline uint64_t at_queue_charge(const at_queue_shape *shape, uint64_t length) {
    uint64_t span = at_queue_span(length);
    return shape->capacity && span > shape->capacity ? at_queue_span(shape->capacity / 5) : span;
}

/* After a get: whether that may have been the last message of a queue that has grown. */
static inline bool at_queue_may_shrink(const at_turn *turn) {
    return turn->place.at.chunk != AT_CHUNK_HOME && turn->known_messages == turn->place.messages;
}
