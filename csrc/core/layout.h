/* The structures in shared memory that the core works on; a kind with a layout of its own has a
 * *_layout.h. docs/formats.md specifies every stored byte. Named segments outlast releases, so a
 * change here needs a new version of that kind, and a migration. All zeroes is a fresh object.
 *
 *   segment  | at_header | description (JSON) | pad to 128 | payload: one object below |
 *   ring     | capacity, roles, bells, consents, marks | tail | head | records ... |  (128 B a box)
 *
 *   index    | 63..36 messages so far | 35..3 position | 0 cut |
 *   record   | 63..8 payload length | 7 follows a cut | 6..0 kind | payload, padded to 8 |
 *   role     | 63..16 holder's token | 15..2 generation | 1..0 state |
 *   bell     | 31..2 times rung | 1 wake all | 0 wake one |
 */
#pragma once

#include <assert.h>
#include <stdatomic.h>

#include "../os/os_api.h"
#include "api.h"
#include "segment_api.h"

/* Two cache lines: x86 prefetches lines in pairs, and some ARM cores have 128-byte lines. */
#define AT_LINE 128

static_assert(ATOMIC_LLONG_LOCK_FREE == 2 && ATOMIC_INT_LOCK_FREE == 2 &&
                  ATOMIC_SHORT_LOCK_FREE == 2 && ATOMIC_CHAR_LOCK_FREE == 2,
              "atomics that fall back on a lock do not work between processes");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the layout is little-endian");

typedef struct {
    char magic[8];
    uint32_t version; /* of this kind's layout */
    uint32_t description_bytes;
    uint64_t payload_bytes;
    uint64_t checksum; /* of the fields above and the description */
} at_header;

typedef _Atomic uint32_t at_bell;
#define AT_BELL_ONE 1u
#define AT_BELL_ALL 2u

/* The lowest awaited value: at_encode_target + 1, or 0 for none. */
typedef _Atomic uint64_t at_target;

typedef struct {
    _Atomic int64_t value;
    at_target lowest_target;
    at_bell bell;
    uint32_t unused;
} at_counter;

/* Every addition reads the target, which is slow on the line that rivals are adding to. So a
 * counter that has the room keeps its target here instead. */
typedef struct {
    at_counter counter;
    char pad[AT_LINE - sizeof(at_counter)];
    at_target lowest_target;
} at_wide_counter;

/* Event, Semaphore and Barrier: one word whose meaning is theirs, and a bell for its changes. */
typedef struct {
    _Atomic uint64_t word;
    at_bell bell;
    uint32_t unused;
} at_state;

#define AT_REASON_BYTES 500 /* makes a flag 512 bytes */
enum { AT_FLAG_CLEAR, AT_FLAG_WRITING, AT_FLAG_SET };
typedef struct {
    _Atomic uint32_t state;
    _Atomic uint32_t signal;
    _Atomic uint32_t reason_bytes;
    char reason[AT_REASON_BYTES];
} at_flag;

typedef struct {
    _Atomic uint64_t owner; /* a token, or 0 */
    at_bell bell;
    uint32_t unused;
} at_lock;

#define RELAXED_LOAD(word) atomic_load_explicit(word, memory_order_relaxed)
#define RELAXED_STORE(word, value) atomic_store_explicit(word, value, memory_order_relaxed)
#define RELEASE_STORE(word, value) atomic_store_explicit(word, value, memory_order_release)
#define ORDERED_LOAD(word) atomic_load_explicit(word, memory_order_seq_cst)
#define ORDERED_STORE(word, value) atomic_store_explicit(word, value, memory_order_seq_cst)

#define AT_TOKEN_BITS 48
#define AT_TOKEN_DEAD UINT64_C(1) /* no process takes this token */

enum { AT_ROLE_VACANT, AT_ROLE_HELD, AT_ROLE_CLOSED, AT_ROLE_ABANDONED };
#define AT_ROLE_STATE UINT64_C(3)
#define AT_ROLE_GENERATION_SHIFT 2
#define AT_ROLE_TOKEN_SHIFT (64 - AT_TOKEN_BITS)

#define AT_INDEX_CUT UINT64_C(1)
#define AT_INDEX_COUNT_SHIFT 36
#define AT_INDEX_POSITION ((UINT64_C(1) << AT_INDEX_COUNT_SHIFT) - 8)
#define AT_RING_MAX_CAPACITY (UINT64_C(1) << (AT_INDEX_COUNT_SHIFT - 1))
#define AT_RING_MAX_COUNT (UINT64_MAX >> AT_INDEX_COUNT_SHIFT)

#define AT_RECORD_HEADER 8
#define AT_RECORD_KIND UINT64_C(0x7f)
#define AT_RECORD_AFTER_CUT UINT64_C(0x80)
#define AT_RECORD_LENGTH_SHIFT 8

typedef struct {
    _Atomic uint64_t word;
    char pad[AT_LINE - 8];
} at_index;

typedef struct {
    _Atomic uint64_t capacity;
    _Atomic uint64_t role[2]; /* by at_side */
    at_bell moved[2];         /* by at_side: rung when that side's index or role changes */
    /* These two, by at_side, are for role.h. Release 0.1 neither reads nor writes them. */
    _Atomic uint64_t consent[2];  /* the complement of the role of a holder that knows marks */
    _Atomic uint32_t unfenced[2]; /* that side's mark, as in unfenced.h */
    char pad[AT_LINE - 56];
    at_index index[2]; /* by at_side: the tail, then the head */
} at_ring;

static_assert(sizeof(at_header) == 32 && offsetof(at_header, version) == 8, "header");
static_assert(sizeof(at_counter) == 24 && offsetof(at_counter, bell) == 16, "counter");
static_assert(sizeof(at_wide_counter) == AT_LINE + 8, "wide counter");
static_assert(sizeof(at_state) == 16 && sizeof(at_lock) == 16, "state and lock");
static_assert(sizeof(at_flag) == 512 && offsetof(at_flag, state) == 0, "flag");
static_assert(sizeof(at_ring) == 3 * AT_LINE && offsetof(at_ring, index) == AT_LINE, "ring");
