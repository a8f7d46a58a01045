/* The queue, as Python calls it. */
#pragma once

#include "../base/api.h"

typedef enum {
    AT_QUEUE_OK,
    AT_QUEUE_WAIT,       /* It is empty, or at a bound. */
    AT_QUEUE_BUSY,       /* A live process holds this side's lock. */
    AT_QUEUE_NO_ROOM,    /* A put needs a new extent, or a take a new table of slots. */
    AT_QUEUE_UNPREPARED, /* The next message needs files, and the receiver is not ready for it. */
    AT_QUEUE_DOOMED, /* Some messages have had their last delivery, and are to be buried first. */
    AT_QUEUE_OVERTAKEN, /* Someone else has requeued or cleared that dead letter. */
    AT_QUEUE_SLOW,      /* It needs system calls or a sleep, which the caller did not allow. */
    AT_QUEUE_SHUT,
    AT_QUEUE_CORRUPT,
    AT_QUEUE_NO_TOKEN, /* See errno. */
    AT_QUEUE_FAILED,   /* An extent's file could not be made or mapped. */
} at_queue_status;

/* The kinds of a queue's records. Release 0.1 wrote those up to the skip, which it shares. */
typedef enum {
    AT_QUEUE_OLD_PICKLE = 1,
    AT_QUEUE_OLD_PARCEL = 3,
    AT_QUEUE_OLD_FILE, /* It starts with the nonce of a pin that has the parcel. */
    AT_QUEUE_SKIP,     /* The next record starts at offset 0. */
    AT_QUEUE_LINK,     /* The next record is in another extent. */
    AT_QUEUE_PICKLE,
    AT_QUEUE_PARCEL,
    AT_QUEUE_PARCEL_WITH_PINS,
    AT_QUEUE_PARCEL_ONCE, /* Loading it fetches descriptors from its sender, which works once. */
} at_queue_kind;

typedef enum {
    AT_SHRINK_UNLESS_STREAMING,
    AT_SHRINK_NOW,
    AT_SHRINK_DISCARDING, /* It first discards every message that waits, without reading it. */
    AT_SHRINK_DISCARDING_DOOMED, /* It first discards those that wait to be buried, and no other. */
} at_shrink_mode;

typedef enum {
    AT_TAKE_REVIEWING = 1,   /* It looks for dead holders now, and not only when that is due. */
    AT_TAKE_DOOMED = 2,      /* It takes only a message that has had its last delivery. */
    AT_TAKE_PAST_DOOMED = 4, /* It does not stop for those. */
    AT_TAKE_BORROWING = 8,   /* After a shutdown, it waits for messages that may yet be returned. */
} at_take_option;

/* Sizes and offsets of layout.h. The arrays are by at_side. */
typedef struct {
    size_t bytes, record_overhead, page, folders, moved[2], lock_bell[2], old_index[2], word[2];
    size_t line, ledger_bytes, letters_bytes;
} at_queue_layout_facts;
extern const at_queue_layout_facts at_queue_layout;

void at_queue_shut(void *queue);

/* A bound of 0 stays as it is. */
void at_queue_set_bounds(void *queue, uint64_t capacity, uint64_t max_count);

/* If the queue carries a stream, this says that it still does. */
void at_queue_keep(void *queue);

/* Ends a sender's claim, if it still has one. */
void at_queue_withdraw(void *queue, uint64_t waiting_since);
