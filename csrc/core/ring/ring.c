#include "ring.h"

const at_ring_layout_facts at_ring_layout = {
    .bytes = sizeof(at_ring),
    .bells = {offsetof(at_ring, moved[AT_PRODUCER]), offsetof(at_ring, moved[AT_CONSUMER])},
    .marks = {offsetof(at_ring, unfenced[AT_PRODUCER]), offsetof(at_ring, unfenced[AT_CONSUMER])},
    .max_capacity = AT_RING_MAX_CAPACITY,
    .max_count = AT_RING_MAX_COUNT,
};

at_status at_ring_look(at_cursor *cursor, at_record *record, at_pacer *pacer) {
    if (pacer)
        at_pace_look(pacer);
    uint64_t peer = at_ring_index(cursor->ring, at_other(cursor->side));
    if (!at_cursor_sane(cursor, peer))
        return AT_CORRUPT;
    if (pacer)
        at_pace_saw(pacer, at_messages_between(cursor->peer, peer));
    cursor->peer = peer;
    return at_ring_try(cursor, record);
}

bool at_ring_spin(const at_cursor *cursor, at_pacer *pacer, uint64_t *deadline) {
    while (at_spin(pacer, deadline)) {
        if (at_ring_index(cursor->ring, at_other(cursor->side)) != cursor->peer) {
            at_spin_paid(pacer);
            return true;
        }
    }
    return false;
}

/* The first handle states the capacity, a multiple of 16; later ones must state the same. */
at_status at_ring_agree(void *shared, uint64_t capacity) {
    uint64_t stated = 0;
    atomic_compare_exchange_strong_explicit(&((at_ring *)shared)->capacity, &stated, capacity,
                                            memory_order_seq_cst, memory_order_seq_cst);
    if (stated == 0 || stated == capacity)
        return AT_OK;
    return stated % 16 || stated > AT_RING_MAX_CAPACITY ? AT_CORRUPT : AT_MISMATCH;
}

uint64_t at_ring_max_message(uint64_t capacity) { return capacity / 2 - AT_RECORD_HEADER; }

at_status at_ring_measure(void *ring, uint64_t capacity, at_ring_fill *fill) {
    uint64_t head, tail;
    do { /* the two are a snapshot only if the head stood still around the tail's read */
        head = at_ring_index(ring, AT_CONSUMER);
        tail = at_ring_index(ring, AT_PRODUCER);
    } while (head != at_ring_index(ring, AT_CONSUMER));
    *fill = (at_ring_fill){
        .messages = at_messages_between(head, tail),
        .bytes = at_bytes_between(capacity, head, tail),
    };
    return at_indices_sane(capacity, head, tail) ? AT_OK : AT_CORRUPT;
}
