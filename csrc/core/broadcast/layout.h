/* The payload of a broadcast channel. All zeroes is a fresh one.
 *
 *   | role, cut, bells | tail, count, newest | horizon | turns | slots ... | records ... | spare |
 *
 * The first four boxes and each slot take 128 bytes, the records `capacity` and the spare half of
 * that. A position counts bytes from the start of the stream and never wraps: a record lies at its
 * position modulo the capacity. An ordinal is a position plus 1, so that 0 means none.
 *
 *   record | 63..16 length | 10 in the spare | 9 follows a cut | 8 skip | 7..0 kind |
 *          | its number, from 1 | pad to 64 if the length is over 64 | payload, padded to 16 |
 *   member | 63..16 subscriber's token | 1 has joined | 0 holds the publisher back |
 *   turns  | 63..32 turn | 31..16 subscribers that have it | 15..0 that want the next |
 */
#pragma once

#include "../base/unfenced.h"
#include "../segment/token.h"
#include "api.h"

/* Enough for a subscriber on every core of a large host. Slots never used cost no time. */
#define AT_SLOTS 256

#define AT_MEMBER_HAS_CURSOR UINT64_C(1)
#define AT_MEMBER_JOINED UINT64_C(2)
#define AT_MEMBER_TOKEN_SHIFT (64 - AT_TOKEN_BITS)

#define AT_POST_KIND UINT64_C(0xff)
#define AT_POST_SKIP UINT64_C(0x100) /* the next record starts at offset 0 */
#define AT_POST_AFTER_CUT UINT64_C(0x200)
#define AT_POST_IN_SPARE UINT64_C(0x400) /* only the header is here; the spare has it all */
#define AT_POST_LENGTH_SHIFT 16
#define AT_POST_ALIGNMENT 64 /* the widest vector register, and a cache line */

#define AT_TURN_WANTING UINT64_C(1)
#define AT_TURN_HAVING (UINT64_C(1) << 16)
#define AT_TURN_SHIFT 32

/* The header of a record. */
typedef struct {
    _Atomic uint64_t format, number;
} at_post;

typedef struct {
    _Atomic uint64_t member; /* 0 if the slot is free */
    _Atomic uint64_t cursor; /* the position of the first record that its subscriber still needs */
    at_bell moved;           /* rung when either of the above changes */
    at_mark unfenced;        /* of that bell */
    char pad[AT_LINE - 24];
} at_subscriber_slot;

typedef struct {
    _Atomic uint64_t role; /* the publisher's, as in a ring */
    _Atomic uint64_t cut;  /* the ordinal of the tail after the last lost publisher */
    _Atomic uint32_t slots_used;
    at_bell published; /* rung for a message, and when the role changes */
    at_mark unfenced;  /* of that bell */
    at_bell joined;
    _Atomic uint64_t cut_before_newest; /* the last cut that a message followed, before `cut` */
    char pad_role[AT_LINE - 40];

    _Atomic uint64_t tail;   /* the position after the last record */
    _Atomic uint64_t count;  /* messages so far */
    _Atomic uint64_t newest; /* the ordinal of the last record */
    char pad_tail[AT_LINE - 24];

    _Atomic uint64_t horizon; /* nothing has been written at or beyond this position */
    _Atomic uint64_t spare;   /* the ordinal of the record in the spare; 0 while it is written */
    char pad_horizon[AT_LINE - 16];

    _Atomic uint64_t turns;
    _Atomic uint64_t progress; /* changes while a subscriber copies from the spare in its turn */
    char pad_turns[AT_LINE - 16];

    at_subscriber_slot slots[AT_SLOTS];
} at_broadcast;

static_assert(sizeof(at_post) == 16 && sizeof(at_subscriber_slot) == AT_LINE, "record and slot");
static_assert(offsetof(at_broadcast, tail) == AT_LINE &&
                  offsetof(at_broadcast, slots) == 4 * AT_LINE,
              "broadcast");
