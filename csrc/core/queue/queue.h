/* A chain of rings, called extents, with a lock on each side, for any number of senders and
 * receivers. Senders go round the last extent until it is full, and then link a new one to it.
 * Receivers remove each extent as they leave it. An empty queue goes back to its home extent.
 *
 * Invariant: from the head's address, whole records and links lead to the tail's, and hold as many
 * messages as the two cursors differ by. A lock's holder prepares everything out of the other
 * side's sight, and then commits its new cursor with one compare-exchange (cursor.h). So the queue
 * is valid at every instruction, and a dead holder's lock is simply taken over. The one file that
 * it may have left is named by `loose_extent`. Nobody sleeps on a bell while holding a lock.
 *
 * A sender writes only below the floor plus the extent's size, and always leaves room for a link.
 * The floor is the head's position, or that of the first record which a receiver still has in hand
 * (slots.h). The dead letters are a second queue in the same memory.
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

#include "../../os/files.h"
#include "../sync/lock.h"
#include "cursor.h"

/* What a queue's users know of it, and never read from shared memory. */
typedef struct {
    uint64_t home_bytes;
    uint64_t capacity, max_count; /* its first bounds, or 0 */
    bool from_version_1;          /* Its home extent may have no room for a link. */
    const char *stem[2];          /* of the extents' folders in shared memory, and on disk */
} at_queue_shape;

/* A process's mappings of the slots, by level. The first level is in the ledger. */
typedef struct {
    int levels;
    at_slot *slots[AT_SLOT_LEVELS];
    uint64_t files[AT_SLOT_LEVELS];
} at_tables;

/* A process's private view from one side. That side's lock guards it. */
typedef struct {
    uint64_t extent;
    char *mapping;
    at_os_kept file; /* An extent on disk is written through this, and its mapping is read-only. */
    at_queue_cursor peer; /* It may lag, which only understates what this side can do. */
    uint64_t floor;       /* So may this. */
    at_tables tables;
} at_queue_view;

typedef struct {
    at_queue *queue; /* This is the main queue, or its dead letters. */
    at_queue *main;
    at_ledger *ledger;
    at_queue_shape shape;
    at_queue_view view[2]; /* by at_side */
    uint64_t likely_returned;
    _Atomic uint64_t likely_free, slots_held[AT_SLOT_LEVELS];
} at_queue_user;

/* What a receiver knows of a slot. The address is that of its first record. */
typedef struct {
    at_slot *slot;
    uint64_t number, state;
    at_address at;
    uint64_t deliveries;
} at_held;

/* An extent to make, if one is needed. */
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
    /* With a limit on its deliveries, a receiver takes the message in hand. `held` then has it. */
    uint64_t limit;
    at_take_option options;
    /* With this, a receiver only looks: at the dead letter there or else the first, or at the
     * record of its own slot. `cursor` is then the bookmark for the next letter. */
    const at_queue_cursor *bookmark;
    /* With these, a sender's commit also ends a slot or a dead letter, as at_intent has them. */
    uint64_t subject, subject_state;

    at_queue_kind kind; /* A sender states these two, and a receiver is told them. */
    uint64_t length;
    char *payload;

    int error; /* with AT_QUEUE_FAILED: the errno, and the extent that it concerns */
    uint64_t failed_extent;
    bool write_failed, worth_waiting, involves_slot;

    uint64_t peer_word, word, known_messages;
    at_queue_cursor cursor;
    bool is_any_held;
    uint64_t charge, count; /* A receiver has found so many records. */
    at_held held, source;   /* These are set only if it involves a slot. */
} at_queue_op;

/* Zeroing all of it would be a twentieth of a small put. */
static inline void at_queue_op_clear(at_queue_op *op) {
    memset(op, 0, offsetof(at_queue_op, word));
}

/* Finds room for a message, or the next message. The side's lock is held exactly if the result is
 * AT_QUEUE_OK, and then one of the next two must follow. */
at_queue_status at_queue_begin(at_queue_op *op);

void at_extent_write_to_disk(at_queue_op *op, char *cursor, const void *bytes, size_t length);

/* Writes in the operation's extent. A failure is noted in the operation. */
static inline void at_extent_write(at_queue_op *op, char *cursor, const void *bytes,
                                   size_t length) {
    if (__builtin_expect(op->cursor.at.extent & AT_EXTENT_ON_DISK, 0))
        at_extent_write_to_disk(op, cursor, bytes, length);
    else
        memcpy(cursor, bytes, length);
}

/* Commits and unlocks. AT_QUEUE_SHUT if a put lost the race against a shutdown, and AT_QUEUE_FAILED
 * if a write has failed. */
at_queue_status at_queue_finish(at_queue_op *op);

/* Unlocks and leaves the messages as they were. */
void at_queue_cancel(at_queue_op *op);

/* Adds the next record to a receiver's operation, if it is a pickle of up to this length that lies
 * right behind the last. They will share a slot. */
#define AT_MOST_IN_SLOT 256
bool at_queue_take_next(at_queue_op *op, uint64_t longest);

/* It is not, in a forked child. */
static inline bool at_held_is_ours(const at_held *held) {
    return held->state % AT_SLOT_ONE_MESSAGE == at_token_if_taken();
}

/* These end a slot that this process holds, without a lock. If one gives true, at_held_tidy has a
 * extent to remove. A claim keeps the slot for at_held_finish, and lets go of the record. */
bool at_held_finish(at_queue_user *user, const at_held *held);
bool at_held_claim(at_queue_user *user, const at_held *held);
void at_held_return(at_queue_user *user, const at_held *held, uint64_t left, bool has_failed);
bool at_held_forget(at_queue_user *user, const at_held *held); /* It has been buried. */
void at_held_tidy(at_queue_user *user, const at_held *held);

/* Removes a pin from the queue's folder in shared memory. */
void at_queue_remove_file(const at_queue_user *user, const char *name);

/* Makes `op->growth` a table of slots, unless another receiver has seen to that. */
at_queue_status at_queue_add_table(at_queue_op *op);
uint64_t at_queue_next_table_bytes(const at_queue_user *user);

/* Counts this many dead letters as gone in all. Any call settles a dead process's requeue. */
at_queue_status at_queue_dismiss_letters(at_queue_user *user, uint64_t count);

/* A snapshot of the slots, as a review would leave them. It only reads, and takes no lock. */
typedef struct {
    uint64_t returned, borrowed, doomed, claims, losses;
} at_census;
at_queue_status at_queue_census(at_queue_op *op, at_census *census);

/* Takes an empty queue back to its home extent. AT_QUEUE_WAIT if it has messages, a sender is at
 * work, a slot keeps that extent, or the mode forbids it. AT_QUEUE_OK shows that each extent made
 * before the call is unused, unless by a slot. */
at_queue_status at_queue_shrink(at_queue_user *user, at_shrink_mode mode);

/* A queue that grows this soon after shrinking carries a stream, and keeps its memory when it is
 * empty, for this long after each at_queue_keep. */
#define AT_STREAM_GAP_NS 1000000000

static inline bool at_queue_is_streaming(at_queue *queue) {
    uint64_t then = atomic_load_explicit(&queue->streaming_at, memory_order_relaxed);
    return then && at_os_now_ns() - then < AT_STREAM_GAP_NS;
}

/* Unmaps the user's extents. It must have no operation in progress. */
void at_queue_leave(at_queue_user *user);

/* A snapshot. It only reads. */
typedef struct {
    at_queue_cursor head, tail;
    uint64_t extent_bytes; /* of the tail's extent */
    bool shut, full;
} at_queue_fill;
at_queue_status at_queue_measure(const at_queue_user *user, at_queue_fill *fill);

static inline uint64_t at_queue_span(uint64_t length) {
    return AT_RECORD_HEADER + ((length + 7) & ~UINT64_C(7));
}

/* What a message counts against the capacity. One that could never fit counts as just over a fifth
 * of it, so that such messages pass too, at most four at a time. */
static inline uint64_t at_queue_charge(uint64_t capacity, uint64_t length) {
    uint64_t span = at_queue_span(length);
    return capacity && span > capacity ? at_queue_span(capacity / 5) : span;
}

typedef struct {
    uint64_t capacity, max_count; /* 0 for no bound */
} at_bounds;

static inline at_bounds at_queue_bounds(const at_queue_user *user) {
    at_queue_side *side = &user->queue->side[AT_PRODUCER];
    uint64_t capacity = atomic_load_explicit(&side->capacity, memory_order_seq_cst);
    uint64_t max_count = atomic_load_explicit(&side->max_count, memory_order_seq_cst);
    return (at_bounds){capacity ? capacity : user->shape.capacity,
                       max_count ? max_count : user->shape.max_count};
}

/* After a get: whether that may have been the last message of a queue that has grown. */
static inline bool at_queue_may_shrink(const at_queue_op *op) {
    return op->cursor.at.extent != AT_EXTENT_HOME && op->known_messages == op->cursor.messages;
}
