#include "role.h"

at_status at_role_examine(_Atomic uint64_t *shared, uint64_t *role) {
    for (;;) {
        *role = atomic_load_explicit(shared, memory_order_seq_cst);
        switch (*role & AT_ROLE_STATE) {
        case AT_ROLE_VACANT:
            return *role ? AT_CORRUPT : AT_WAIT;
        case AT_ROLE_CLOSED:
            return AT_CLOSED;
        case AT_ROLE_ABANDONED:
            return AT_LOST;
        }
        if (at_token_alive(*role >> AT_ROLE_TOKEN_SHIFT))
            return AT_BUSY;
        /* The holder may have closed properly between our read and its exit. */
        if (*role == atomic_load_explicit(shared, memory_order_seq_cst))
            return AT_LOST;
    }
}

at_status at_role_probe(void *ring, at_side side, uint32_t *generation) {
    uint64_t role;
    at_status status = at_role_examine(&((at_ring *)ring)->role[side], &role);
    *generation = at_role_generation(role);
    return status;
}

uint32_t at_role_known_gone(uint32_t reported, at_status peer, uint32_t generation) {
    return reported ? reported : peer == AT_LOST ? generation : 0;
}

/* A peer counts even if it has gone again, unless its going is known already. */
bool at_role_has_come(uint32_t known_gone, at_status peer, uint32_t generation) {
    return peer == AT_BUSY || generation != known_gone;
}

static void mark_cut(at_cursor *cursor) {
    cursor->own |= AT_INDEX_CUT;
    at_ring_publish(cursor);
}

static bool is_held_elsewhere(uint64_t role) {
    return (role & AT_ROLE_STATE) == AT_ROLE_HELD &&
           at_token_is_foreign(role >> AT_ROLE_TOKEN_SHIFT);
}

static bool peer_is_elsewhere(at_ring *ring, at_side side) {
    return is_held_elsewhere(
        atomic_load_explicit(&ring->role[at_other(side)], memory_order_seq_cst));
}

at_status at_role_claim(_Atomic uint64_t *shared, bool ours_only, at_role_claimed *claimed) {
    uint64_t token = at_token(), previous, role;
    if (!token)
        return AT_NO_TOKEN;
    at_status predecessor;
    do {
        predecessor = at_role_examine(shared, &previous);
        if (predecessor == AT_BUSY || predecessor == AT_CORRUPT)
            return predecessor;
        if (ours_only && is_held_elsewhere(previous))
            return AT_MISMATCH;
        role = at_role_after(previous, token);
    } while (!atomic_compare_exchange_strong_explicit(shared, &previous, role, memory_order_seq_cst,
                                                      memory_order_seq_cst));
    *claimed = (at_role_claimed){role, previous, predecessor == AT_LOST};
    return AT_OK;
}

at_status at_end_claim(at_end *end, at_ring *ring, uint64_t capacity, at_side side,
                       bool in_buffer) {
    if (!at_token()) /* Only with a token can we tell whose folder is ours. */
        return AT_NO_TOKEN;
    if (at_ring_agree(ring, capacity) != AT_OK)
        return AT_CORRUPT;
    if (in_buffer && peer_is_elsewhere(ring, side))
        return AT_MISMATCH;
    at_role_claimed claimed;
    at_status status = at_role_claim(&ring->role[side], in_buffer, &claimed);
    if (status != AT_OK)
        return status;
    *end = (at_end){
        .cursor = {ring, capacity, at_ring_index(ring, side), at_ring_index(ring, at_other(side)),
                   side},
        .role = claimed.role,
    };
    bool sane = at_cursor_sane(&end->cursor, end->cursor.peer);
    /* Of two who claim at once from different folders, at least one sees the other here. */
    if (!sane || (in_buffer && peer_is_elsewhere(ring, side))) {
        atomic_store_explicit(&ring->role[side], claimed.previous, memory_order_seq_cst);
        return sane ? AT_MISMATCH : AT_CORRUPT;
    }
    atomic_store_explicit(&ring->unfenced[side], 0, memory_order_seq_cst); /* a dead holder's */
    if (side == AT_PRODUCER && claimed.follows_loss)
        mark_cut(&end->cursor);
    at_bell_ring(&ring->moved[side]);
    return AT_OK;
}

void at_end_release(at_end *end, bool on_purpose) {
    if (!at_end_is_ours(end))
        return;
    at_ring *ring = end->cursor.ring;
    at_resume_fences(&ring->unfenced[end->cursor.side], &end->streak);
    at_role_give_up(&ring->role[end->cursor.side], end->role, on_purpose);
    at_bell_ring(&ring->moved[end->cursor.side]);
}

bool at_end_is_ready(const at_end *end) {
    at_cursor cursor = end->cursor;
    if (at_ring_find(&cursor, &(at_record){0}, NULL) != AT_WAIT)
        return true;
    uint32_t generation;
    at_status peer = at_role_probe(cursor.ring, AT_PRODUCER, &generation);
    return peer != AT_WAIT && peer != AT_BUSY;
}

at_status at_end_find_or_explain(at_end *end, at_record *record) {
    at_cursor *cursor = &end->cursor;
    at_status status = at_ring_find(cursor, record, NULL);
    if (status == AT_WAIT) {
        uint32_t generation;
        at_status peer = at_role_probe(cursor->ring, at_other(cursor->side), &generation);
        if (peer == AT_WAIT || peer == AT_BUSY)
            return AT_WAIT;
        status = at_ring_find(cursor, record, NULL); /* what it published before it went */
        if (status == AT_WAIT) {
            end->reported_peer = generation;
            status = peer;
        }
    }
    if (status == AT_CUT) {
        /* The loss is not that of the present producer, whose claim made the cut. */
        end->reported_peer = AT_ROLE_GENERATIONS + 1;
        status = AT_LOST;
    }
    if (status == AT_LOST && cursor->side == AT_CONSUMER)
        mark_cut(cursor);
    return status;
}
