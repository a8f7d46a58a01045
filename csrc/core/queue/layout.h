/* The payload of a queue. Each version lies in what the last left unused, so that a migration which
 * is cut short harms nothing.
 *
 *   payload | queue | home extent ... | ledger |
 *   queue   | put side | get side | bells, growth | tail | head |   (128 a box)
 *   ledger  | hints, tables | counts | 32 slots | the dead letters' queue | its home extent |
 *   record  | 63..8 payload length | 7 has a charge | 6..0 kind | payload, padded to 8 | charge |
 *   state   | 63..48 messages left | 47..0 the holder's token, or how they were returned |
 *   word    | 63..1 commits so far; the lowest of these bits picks the cursor | 0 shut |
 *   extent   | 63..29 tag | 28..1 size in pages | 0 on disk |, or 0 for the home extent
 *
 * Any extent but the home one is a file of records and nothing else. A table is a file of slots. */
#pragma once

#include "../segment/shared_folder.h"
#include "../sync/layout.h"
#include "api.h"

#define AT_QUEUE_IS_SHUT UINT64_C(1)
#define AT_QUEUE_COMMIT UINT64_C(2)

/* Without this, a record counts for what at_queue_charge gives for the queue's first capacity. */
#define AT_QUEUE_HAS_CHARGE UINT64_C(0x80)

#define AT_EXTENT_HOME UINT64_C(0)
#define AT_EXTENT_ON_DISK UINT64_C(1)
#define AT_EXTENT_TAG_SHIFT 29
#define AT_EXTENT_PAGE 4096
#define AT_EXTENT_MOST_PAGES ((UINT64_C(1) << (AT_EXTENT_TAG_SHIFT - 1)) - 1)

/* A record's address. Positions count bytes along the whole queue, and `start` is the position at
 * which this extent was entered, so the offset is (position - start) modulo the extent's size. It
 * is also the payload of a link. */
typedef struct {
    uint64_t extent, start, position;
} at_address;

#define AT_LINK_SPAN (AT_RECORD_HEADER + sizeof(at_address))

/* Where one side stands. `bytes` is what the messages so far count against a capacity. */
typedef struct {
    _Atomic uint64_t messages, bytes, extent, start, position;
} at_stored_cursor;

typedef struct {
    uint64_t old_index; /* version 1's */
    _Atomic uint64_t word;
    at_stored_cursor cursor[2];
    char pad[AT_LINE - 96];
} at_queue_end;

/* A move that the lock's holder is making. slots.h explains them. */
typedef struct {
    _Atomic uint64_t subject; /* 1 more than the number of a slot or a dead letter, or 0 for none */
    _Atomic uint64_t state;   /* that slot's */
    _Atomic uint64_t source;  /* 1 more than the number of a returned slot, or 0 for this end */
    _Atomic uint64_t before;  /* the source's word, which the commit changes */
} at_intent;

typedef struct {
    at_lock lock;
    uint64_t old_seen; /* version 1's */
    /* An extent that the lock's holder is adding or leaving. Unless this side stands in it, the
     * next holder removes it. */
    _Atomic uint64_t loose_extent;
    /* The rest is for senders. Times are of CLOCK_MONOTONIC, in nanoseconds. */
    _Atomic uint64_t last_bytes; /* of the last message offered to a bounded queue */
    _Atomic uint64_t claim_since, claim_renewed, claim_bytes;
    _Atomic uint64_t large_at;            /* when a message last had use for a large extent */
    at_intent intent;                     /* Receivers have one too. */
    _Atomic uint64_t capacity, max_count; /* Unless they are 0, these replace the first bounds. */
    char pad[AT_LINE - 120];
} at_queue_side;

typedef struct {
    at_queue_side side[2]; /* by at_side */
    uint64_t unused[3];
    at_bell moved[2]; /* by at_side: rung when that side commits */
    _Atomic uint64_t extents_made;
    _Atomic uint64_t shrunk_at;
    /* When it last seemed that a stream wants the queue's memory between messages, or 0. */
    _Atomic uint64_t streaming_at;
    at_folder_names folders;
    char pad[AT_LINE - 80];
    at_queue_end end[2]; /* by at_side: the tail, then the head */
} at_queue;

static_assert(sizeof(at_queue) == 5 * AT_LINE && offsetof(at_queue, end) == 3 * AT_LINE &&
                  offsetof(at_queue, moved) == 2 * AT_LINE + 24,
              "queue");

#define AT_SLOT_ONE_MESSAGE (UINT64_C(1) << AT_TOKEN_BITS)
/* In place of a token, these say that it was returned, and whether that delivery counts. */
#define AT_SLOT_FAILED UINT64_C(2)
#define AT_SLOT_RETURNED UINT64_C(3)

/* It has the last few of `count` records, which follow one another in an extent from this address.
 * With a `limit` of 0 it is a claim, which has no record, and only shows whether its holder lives.
 * A slot that no longer has records goes on naming their extent, until that has been seen to. */
typedef struct {
    _Atomic uint64_t state; /* 0 if it is free */
    _Atomic uint64_t extent, start, position, count;
    _Atomic uint64_t deliveries, limit;
    _Atomic uint64_t rank; /* Returned slots are taken in the order of these positions. */
} at_slot;

/* With this for a limit, the messages die with their holder, as those of a plain get do. */
#define AT_NO_SECOND_DELIVERY UINT64_MAX

#define AT_FIRST_SLOTS 32
#define AT_SLOT_LEVELS 9

typedef struct {
    /* The first three may be true in vain. A review sets them right. */
    _Atomic uint64_t has_slots, has_returned, has_doomed;
    _Atomic uint64_t is_awaited; /* A borrower has waited for the others, after a shutdown. */
    _Atomic uint64_t tables[AT_SLOT_LEVELS - 1]; /* They are named as extents are. */
    _Atomic uint64_t table_made_at, review_due;
    char pad[AT_LINE - 112];
    _Atomic uint64_t handoffs;
    _Atomic uint64_t losses;       /* the claims and plain gets whose holders have died */
    _Atomic uint64_t letters_gone; /* The dead letters before this one are requeued or cleared. */
    char second_pad[AT_LINE - 24];
    at_slot slots[AT_FIRST_SLOTS];
    at_queue letters; /* It uses the folders, and the count of extents, of the main queue. */
    char letters_home[AT_LINE];
} at_ledger;

static_assert(sizeof(at_slot) == 64 && sizeof(at_ledger) == 24 * AT_LINE, "ledger");

static inline uint64_t at_ledger_offset(uint64_t home_bytes) {
    return sizeof(at_queue) + (home_bytes + AT_LINE - 1) / AT_LINE * AT_LINE;
}
