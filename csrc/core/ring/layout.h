/* What a ring stores. Each of its first three boxes takes 128 bytes.
 *
 *   ring   | capacity, roles, bells, marks | tail | head | records ... |
 *
 *   index  | 63..36 messages so far | 35..3 position | 0 cut |
 *   record | 63..8 payload length | 7 follows a cut | 6..0 kind | payload, padded to 8 |
 *   role   | 63..16 holder's token | 15..2 generation | 1..0 state |
 */
#pragma once

#include "../segment/token.h"
#include "api.h"

enum { AT_ROLE_VACANT, AT_ROLE_HELD, AT_ROLE_CLOSED, AT_ROLE_ABANDONED };
#define AT_ROLE_STATE UINT64_C(3)
#define AT_ROLE_GENERATION_SHIFT 2
#define AT_ROLE_TOKEN_SHIFT (64 - AT_TOKEN_BITS)

#define AT_INDEX_CUT UINT64_C(1)
#define AT_INDEX_COUNT_SHIFT 36
#define AT_INDEX_POSITION ((UINT64_C(1) << AT_INDEX_COUNT_SHIFT) - 8)
#define AT_RING_MAX_CAPACITY (UINT64_C(1) << (AT_INDEX_COUNT_SHIFT - 1))
#define AT_RING_MAX_COUNT (UINT64_MAX >> AT_INDEX_COUNT_SHIFT)

#define AT_RECORD_KIND UINT64_C(0x7f)
#define AT_RECORD_AFTER_CUT UINT64_C(0x80)

typedef struct {
    _Atomic uint64_t word;
    char pad[AT_LINE - 8];
} at_index;

typedef struct {
    _Atomic uint64_t capacity;
    _Atomic uint64_t role[2];     /* by at_side */
    at_bell moved[2];             /* by at_side: rung when that side's index or role changes */
    uint64_t unused[2];           /* Release 0.2 writes to these. */
    _Atomic uint32_t unfenced[2]; /* that side's mark, as in unfenced.h */
    char pad[AT_LINE - 56];
    at_index index[2]; /* by at_side: the tail, then the head */
} at_ring;

static_assert(sizeof(at_ring) == 3 * AT_LINE && offsetof(at_ring, index) == AT_LINE, "ring");
