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

#include "../base/unfenced.h"
#include "../segment/token.h"
#include "ring.h"

#define AT_ROLE_GENERATIONS ((1u << (AT_ROLE_TOKEN_SHIFT - AT_ROLE_GENERATION_SHIFT)) - 1)

/* This changes with every claim, and is 0 only before the first. */
static inline uint32_t at_role_generation(uint64_t role) {
    return (uint32_t)(role >> AT_ROLE_GENERATION_SHIFT) & AT_ROLE_GENERATIONS;
}

/* The word with which a claimant replaces `previous`. */
static inline uint64_t at_role_after(uint64_t previous, uint64_t token) {
    uint64_t generation = at_role_generation(previous) % AT_ROLE_GENERATIONS + 1;
    return token << AT_ROLE_TOKEN_SHIFT | generation << AT_ROLE_GENERATION_SHIFT | AT_ROLE_HELD;
}

/* The caller then rings whichever bell its peers sleep on. */
static inline void at_role_give_up(_Atomic uint64_t *shared, uint64_t role, bool on_purpose) {
    uint64_t state = on_purpose ? AT_ROLE_CLOSED : AT_ROLE_ABANDONED;
    atomic_store_explicit(shared, (role & ~AT_ROLE_STATE) | state, memory_order_seq_cst);
}

/* Reads a role: AT_WAIT if never claimed, AT_BUSY, AT_CLOSED, AT_LOST or AT_CORRUPT. */
at_status at_role_examine(_Atomic uint64_t *shared, uint64_t *role);

typedef struct {
    uint64_t role, previous; /* the word that was stored, and the one that it replaced */
    bool follows_loss;
} at_role_claimed;

/* Claims a role that has no live holder. With `ours_only`, a holder that uses another folder may be
 * alive for all we know, and gives AT_MISMATCH. Storing `previous` undoes a claim. */
at_status at_role_claim(_Atomic uint64_t *shared, bool ours_only, at_role_claimed *claimed);

typedef struct {
    at_cursor cursor;
    at_pacer pacer;
    uint64_t role;          /* the word that this end stored when it claimed */
    uint32_t reported_peer; /* the generation of the peer last reported gone, or 0 */
    at_streak streak;
} at_end;

/* A ring `in_buffer` can be reached from processes with another folder, whose lives we cannot see.
 * While one of those holds either role, the result is AT_MISMATCH. */
at_status at_end_claim(at_end *end, at_ring *ring, uint64_t capacity, at_side side, bool in_buffer);
void at_end_release(at_end *end, bool on_purpose);

/* False in a forked child, which must leave its parent's end alone. */
static inline bool at_end_is_ours(const at_end *end) {
    return end->role >> AT_ROLE_TOKEN_SHIFT == at_token_if_taken();
}

/* at_ring_publish, without its fence where the peer makes up for that, as in unfenced.h. */
static inline void at_end_publish(at_end *end) {
    at_ring *ring = end->cursor.ring;
    at_side side = end->cursor.side;
    at_store_and_ring(&ring->index[side].word, end->cursor.own, &ring->moved[side],
                      &ring->unfenced[side], &end->streak);
}

/* at_ring_find, with a short busy wait if `patient`. It never sleeps. */
static inline at_status at_end_find(at_end *end, at_record *record, bool patient) {
    at_status status = at_ring_find(&end->cursor, record, patient ? &end->pacer : NULL);
    uint64_t deadline = 0;
    while (status == AT_WAIT && patient && at_ring_spin(&end->cursor, &end->pacer, &deadline))
        status = at_ring_look(&end->cursor, record, NULL);
    return status;
}

/* Whether at_end_find_or_explain would give a consumer anything but AT_WAIT. It changes nothing. */
bool at_end_is_ready(const at_end *end);

/* at_ring_find that reports a peer that is gone as AT_CLOSED or AT_LOST. Never AT_CUT. */
at_status at_end_find_or_explain(at_end *end, at_record *record);
