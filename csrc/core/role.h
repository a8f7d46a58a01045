/* Who may use each side of a ring, and what a side learns when the other goes.
 *
 * A role is claimed by compare-exchange from any word whose holder is not alive, so it has at most
 * one live holder. A holder publishes its index before it gives up the role; so a side that reads
 * "gone" and then still finds nothing to do has seen all there will be.
 *
 * A cut stream never looks complete. The successor of a lost producer sets the cut bit in the tail
 * before anything else, and its first record inherits the bit. That needs no room in the ring, and
 * if the successor dies before setting it, the next one finds a lost producer too. The cut bit in
 * the head says that the loss at this position has been reported, so it is reported once. */
#pragma once

#include "ring.h"
#include "token.h"

typedef struct {
    at_cursor cursor;
    at_pacer pacer;
    uint64_t role;          /* the word that this end stored when it claimed */
    uint32_t reported_peer; /* the generation of the peer last reported gone, or 0 */
} at_end;

/* A ring `in_buffer` can be reached from processes with another folder, whose lives we cannot see.
 * While one of those holds either role, the result is AT_MISMATCH. */
at_status at_end_claim(at_end *end, at_ring *ring, uint64_t capacity, at_side side, bool in_buffer);
void at_end_release(at_end *end, bool on_purpose);

/* False in a forked child, which must leave its parent's end alone. */
static inline bool at_end_is_ours(const at_end *end) {
    return end->role >> AT_ROLE_TOKEN_SHIFT == at_token_if_taken();
}

/* at_ring_find, with a short busy wait if `patient`. It never sleeps. */
static inline at_status at_end_find(at_end *end, at_record *record, bool patient) {
    at_status status = at_ring_find(&end->cursor, record, patient ? &end->pacer : NULL);
    uint64_t deadline = 0;
    while (status == AT_WAIT && patient && at_ring_spin(&end->cursor, &end->pacer, &deadline))
        status = at_ring_look(&end->cursor, record, NULL);
    return status;
}

/* at_ring_find that reports a peer that is gone as AT_CLOSED or AT_LOST. Never AT_CUT. */
at_status at_end_find_or_explain(at_end *end, at_record *record);
