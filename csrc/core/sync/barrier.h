/* A barrier whose whole state is one word, so that a killed party leaves no change half made.
 *
 *   word | 63..36 how the last 14 rounds ended | 35..17 round | 16 broken | 15..0 arrived |
 *
 * Whoever ends a round records how in the same write. So a party that wakes late still learns how
 * its own round ended, and no round has to wait for the parties of the one before to leave. A party
 * can withdraw only from a round that is not full. That ends the round, and the others arrive
 * again.
 *
 * tests/models/barrier.pml checks this. */
#pragma once

#include "layout.h"

#define AT_BARRIER_ARRIVED UINT64_C(0xffff)
#define AT_BARRIER_BROKEN (UINT64_C(1) << 16)

/* Stands for whichever round is open, or for none. */
#define AT_NO_ROUND UINT32_MAX

typedef struct {
    uint32_t round, index;
} at_arrival;

static inline uint64_t at_barrier_word(at_state *barrier) {
    return atomic_load_explicit(&barrier->word, memory_order_seq_cst);
}

/* AT_OK, AT_WAIT while a full round's action runs, AT_CORRUPT, or AT_CLOSED if the barrier is
 * broken or failed while the party regrouped from that round. The last party passes the round in
 * the same write, unless it has an action to run first. */
at_status at_barrier_arrive(at_state *barrier, uint32_t parties, uint32_t regrouping_from,
                            bool has_action, at_arrival *arrival);

at_outcome at_barrier_outcome(at_state *barrier, uint32_t round);

/* How the first round after this one ended that was not regrouped. */
at_outcome at_barrier_next_outcome(at_state *barrier, uint32_t round);

/* Ends that round if it is still open, and leaves the barrier broken or whole. False if it was
 * too late. */
bool at_barrier_end(at_state *barrier, uint32_t parties, uint32_t round, at_outcome outcome,
                    bool broken);
