#include "queue.h"

const at_queue_layout_facts at_queue_layout = {
    .bytes = sizeof(at_queue),
    .ring = offsetof(at_queue, ring),
    .put_bell = offsetof(at_queue, side[AT_PRODUCER].lock.bell),
    .get_bell = offsetof(at_queue, side[AT_CONSUMER].lock.bell),
};

static at_queue_side *side_of(at_turn *turn) { return &turn->queue->side[turn->cursor.side]; }

void at_queue_cancel(at_turn *turn) { at_lock_release(&side_of(turn)->lock); }

static at_status find_locked(at_turn *turn, at_pacer *pacer) {
    at_cursor *cursor = &turn->cursor;
    _Atomic uint64_t *seen = &side_of(turn)->seen; /* ordered by the lock */
    cursor->own = at_ring_index(cursor->ring, cursor->side);
    cursor->peer = atomic_load_explicit(seen, memory_order_relaxed);
    if (!at_cursor_sane(cursor, cursor->peer))
        return AT_CORRUPT;
    if (cursor->own & AT_INDEX_SHUT)
        return AT_CLOSED;
    at_status status = at_ring_find(cursor, &turn->record, pacer);
    atomic_store_explicit(seen, cursor->peer, memory_order_relaxed);
    if (status == AT_WAIT && cursor->peer & AT_INDEX_SHUT)
        return AT_CLOSED;
    return status == AT_CUT ? AT_CORRUPT : status; /* queues have no cuts */
}

/* Why to wait when someone else has the lock: an empty or shut queue says so at once. */
static at_status judge_unlocked(at_turn *turn) {
    at_cursor *cursor = &turn->cursor;
    uint64_t head = at_ring_index(cursor->ring, AT_CONSUMER);
    uint64_t tail = at_ring_index(cursor->ring, AT_PRODUCER);
    if (cursor->side == AT_PRODUCER)
        return tail & AT_INDEX_SHUT ? AT_CLOSED : AT_BUSY;
    if (at_messages_between(head, tail))
        return AT_BUSY;
    cursor->peer = tail;
    return tail & AT_INDEX_SHUT ? AT_CLOSED : AT_WAIT;
}

static at_status attempt(at_turn *turn, at_pacer *lock_pacer, at_pacer *ring_pacer) {
    at_lock *lock = &side_of(turn)->lock;
    at_status status = at_lock_take(lock, lock_pacer);
    if (status == AT_BUSY && at_lock_seize(lock) == AT_BUSY)
        return judge_unlocked(turn);
    if (status == AT_NO_TOKEN)
        return status;
    status = find_locked(turn, ring_pacer);
    if (status != AT_OK)
        at_queue_cancel(turn);
    return status;
}

at_status at_queue_begin(at_turn *turn, at_queue *queue, at_queue_limits limits, at_side side,
                         at_pacer *pacer) {
    turn->queue = queue;
    turn->cursor = (at_cursor){&queue->ring, limits.capacity, limits.max_count, 0, 0, side};
    at_status status = attempt(turn, pacer, pacer);
    uint64_t deadline = 0;
    while (status == AT_WAIT && pacer && at_ring_spin(&turn->cursor, pacer, &deadline))
        status = attempt(turn, pacer, NULL);
    return status;
}

at_status at_queue_finish(at_turn *turn) {
    at_cursor *cursor = &turn->cursor;
    /* Releases to at_ring_index; sequentially consistent for the bell. */
    bool published = atomic_compare_exchange_strong_explicit(
        &cursor->ring->index[cursor->side].word, &cursor->own, turn->record.next,
        memory_order_seq_cst, memory_order_seq_cst);
    at_queue_cancel(turn);
    if (!published)
        return cursor->own & AT_INDEX_SHUT ? AT_CLOSED : AT_CORRUPT;
    at_bell_ring(&cursor->ring->moved[cursor->side]);
    return AT_OK;
}

void at_queue_shut(void *shared) {
    at_queue *queue = shared;
    atomic_fetch_or_explicit(&queue->ring.index[AT_PRODUCER].word, AT_INDEX_SHUT,
                             memory_order_seq_cst);
    for (int side = AT_PRODUCER; side <= AT_CONSUMER; side++) {
        at_bell_ring_all(&queue->ring.moved[side]);
        at_bell_ring_all(&queue->side[side].lock.bell);
    }
}
