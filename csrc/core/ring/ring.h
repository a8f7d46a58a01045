/* A ring of contiguous records, for one producer and one consumer at a time.
 *
 * Invariant: the bytes from head to tail are whole records, which only the consumer touches; the
 * rest are the producer's. Each side changes shared state by one store of its own index, after it
 * has finished with the bytes. So a death at any instruction leaves a valid ring, and a record is
 * either published whole or not at all.
 *
 * An index carries a position, which runs over twice the capacity so that full differs from empty,
 * and a count of messages, which that same store keeps exact. A record that would cross the end
 * starts at offset 0, behind a skip marker. Records are at most half the capacity, so every one
 * fits an empty ring at every position.
 *
 * Nothing read from shared memory is used before it is checked. Waiting is in bell.h and
 * unfenced.h. Roles, the cut bit and the publish without a fence are in role.h. */
#pragma once

#include "../base/bell.h"
#include "../base/pace.h"
#include "layout.h"

/* One side's private view. `peer` may lag, which only understates what that side can do. */
typedef struct {
    at_ring *ring;
    uint64_t capacity;
    uint64_t own, peer;
    at_side side;
} at_cursor;

/* The producer fills in kind and length; the consumer is told them. */
typedef struct {
    at_record_kind kind;
    uint64_t length;
    char *payload;
    uint64_t next; /* this side's index once the record is dealt with */
} at_record;

static inline at_side at_other(at_side side) { return (at_side)!side; }

static inline uint64_t at_record_span(uint64_t length) {
    return AT_RECORD_HEADER + ((length + 7) & ~UINT64_C(7));
}

static inline uint64_t at_messages_between(uint64_t behind, uint64_t ahead) {
    return ((ahead >> AT_INDEX_COUNT_SHIFT) - (behind >> AT_INDEX_COUNT_SHIFT)) & AT_RING_MAX_COUNT;
}

static inline uint64_t at_bytes_between(uint64_t capacity, uint64_t behind, uint64_t ahead) {
    uint64_t from = behind & AT_INDEX_POSITION, to = ahead & AT_INDEX_POSITION;
    return to >= from ? to - from : to + 2 * capacity - from;
}

static inline bool at_indices_sane(uint64_t capacity, uint64_t head, uint64_t tail) {
    uint64_t bytes = at_bytes_between(capacity, head, tail);
    uint64_t messages = at_messages_between(head, tail);
    return (head & AT_INDEX_POSITION) < 2 * capacity && (tail & AT_INDEX_POSITION) < 2 * capacity &&
           bytes <= capacity && messages * AT_RECORD_HEADER <= bytes && (messages || !bytes);
}

static inline bool at_cursor_sane(const at_cursor *cursor, uint64_t peer) {
    return cursor->side == AT_PRODUCER ? at_indices_sane(cursor->capacity, peer, cursor->own)
                                       : at_indices_sane(cursor->capacity, cursor->own, peer);
}

static inline uint64_t at_ring_offset(const at_cursor *cursor) {
    uint64_t position = cursor->own & AT_INDEX_POSITION;
    return position < cursor->capacity ? position : position - cursor->capacity;
}

static inline _Atomic uint64_t *at_ring_slot(const at_cursor *cursor, uint64_t offset) {
    return (_Atomic uint64_t *)((char *)(cursor->ring + 1) + offset);
}

/* Fills in where the record at `offset` lies, and the index `span` bytes and one message on. */
static inline void at_ring_locate(const at_cursor *cursor, uint64_t offset, uint64_t span,
                                  at_record *record) {
    uint64_t position = (cursor->own & AT_INDEX_POSITION) + span;
    if (position >= 2 * cursor->capacity)
        position -= 2 * cursor->capacity;
    record->next = ((cursor->own >> AT_INDEX_COUNT_SHIFT) + 1) << AT_INDEX_COUNT_SHIFT | position;
    record->payload = (char *)(at_ring_slot(cursor, offset) + 1);
}

/* The length must be at most at_ring_max_message. */
static inline at_status at_ring_reserve(const at_cursor *cursor, at_record *record) {
    uint64_t offset = at_ring_offset(cursor), span = at_record_span(record->length);
    uint64_t skipped = span > cursor->capacity - offset ? cursor->capacity - offset : 0;
    uint64_t used = at_bytes_between(cursor->capacity, cursor->peer, cursor->own);
    if (used + skipped + span > cursor->capacity ||
        at_messages_between(cursor->peer, cursor->own) >= AT_RING_MAX_COUNT)
        return AT_WAIT;
    if (skipped) {
        atomic_store_explicit(at_ring_slot(cursor, offset), AT_RECORD_SKIP, memory_order_relaxed);
        offset = 0;
    }
    uint64_t header = record->length << AT_RECORD_LENGTH_SHIFT | record->kind |
                      (cursor->own & AT_INDEX_CUT ? AT_RECORD_AFTER_CUT : 0);
    atomic_store_explicit(at_ring_slot(cursor, offset), header, memory_order_relaxed);
    at_ring_locate(cursor, offset, skipped + span, record);
    return AT_OK;
}

static inline at_status at_ring_peek(const at_cursor *cursor, at_record *record) {
    uint64_t available = at_bytes_between(cursor->capacity, cursor->own, cursor->peer);
    if (!available)
        return cursor->peer & ~cursor->own & AT_INDEX_CUT ? AT_CUT : AT_WAIT;
    uint64_t offset = at_ring_offset(cursor), skipped = 0;
    uint64_t header = atomic_load_explicit(at_ring_slot(cursor, offset), memory_order_relaxed);
    if (header == AT_RECORD_SKIP) {
        skipped = cursor->capacity - offset;
        offset = 0;
        header = atomic_load_explicit(at_ring_slot(cursor, offset), memory_order_relaxed);
    }
    record->kind = (at_record_kind)(header & AT_RECORD_KIND);
    record->length = header >> AT_RECORD_LENGTH_SHIFT;
    uint64_t span = at_record_span(record->length);
    if (record->kind < AT_RECORD_BYTES || record->kind > AT_RECORD_ARRAY ||
        span > cursor->capacity - offset || skipped + span > available)
        return AT_CORRUPT;
    if (header & AT_RECORD_AFTER_CUT && !(cursor->own & AT_INDEX_CUT))
        return AT_CUT;
    at_ring_locate(cursor, offset, skipped + span, record);
    return AT_OK;
}

/* Acquires what at_ring_publish released; sequentially consistent for the bell's recheck. */
static inline uint64_t at_ring_index(at_ring *ring, at_side side) {
    return atomic_load_explicit(&ring->index[side].word, memory_order_seq_cst);
}

static inline at_status at_ring_try(const at_cursor *cursor, at_record *record) {
    return cursor->side == AT_PRODUCER ? at_ring_reserve(cursor, record)
                                       : at_ring_peek(cursor, record);
}

/* Reads the peer's index afresh and tries again. With a pacer it may first pause. */
at_status at_ring_look(at_cursor *cursor, at_record *record, at_pacer *pacer);

/* Spins until the peer's index moves (true) or spinning stops paying. */
bool at_ring_spin(const at_cursor *cursor, at_pacer *pacer, uint64_t *deadline);

/* Finds room for the record (producer) or the next record (consumer). Publishes nothing. */
static inline at_status at_ring_find(at_cursor *cursor, at_record *record, at_pacer *pacer) {
    at_status status = at_ring_try(cursor, record);
    return status == AT_WAIT ? at_ring_look(cursor, record, pacer) : status;
}

static inline void at_ring_advance(at_cursor *cursor, const at_record *record) {
    cursor->own = record->next;
}

/* Hands every record advanced over to the peer. Releases to at_ring_index; sequentially consistent
 * for the bell. */
static inline void at_ring_publish(const at_cursor *cursor) {
    at_ring *ring = cursor->ring;
    atomic_store_explicit(&ring->index[cursor->side].word, cursor->own, memory_order_seq_cst);
    at_bell_ring(&ring->moved[cursor->side]);
}
