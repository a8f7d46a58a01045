/* What both sides of a queue do: lock, look at the other side, spin, and commit. */
#include "slots.h"

#define BY_SIDE(first, rest) {offsetof(at_queue, first[0] rest), offsetof(at_queue, first[1] rest)}

const at_queue_layout_facts at_queue_layout = {
    .bytes = sizeof(at_queue),
    .record_overhead = AT_RECORD_HEADER + 7 + sizeof(uint64_t) + AT_LINK_SPAN,
    .page = AT_EXTENT_PAGE,
    .folders = offsetof(at_queue, folders),
    .moved = BY_SIDE(moved, ),
    .lock_bell = BY_SIDE(side, .lock.bell),
    .old_index = BY_SIDE(end, .old_index),
    .word = BY_SIDE(end, .word),
    .line = AT_LINE,
    .ledger_bytes = sizeof(at_ledger),
    .letters_bytes = sizeof(at_ledger) - offsetof(at_ledger, letters),
};

/* Growing costs about this many nanoseconds a byte, so a sender waits no longer to avoid it. */
#define PATIENCE_NS_PER_BYTE 1
#define LEAST_PATIENCE_NS 100000
#define MOST_PATIENCE_NS 20000000

static at_queue_end *peer_end(const at_queue_op *op) { return &op->user->queue->end[!op->side]; }

at_queue_status at_queue_op_lock(at_queue_op *op) {
    at_queue_side *side = at_own_side(op);
    at_status status = at_lock_take(&side->lock, op->pacer);
    if (status == AT_NO_TOKEN)
        return AT_QUEUE_NO_TOKEN;
    if (status == AT_BUSY && at_lock_seize(&side->lock) == AT_BUSY)
        return AT_QUEUE_BUSY;
    if (status == AT_BUSY && at_intent_settle(op) != AT_QUEUE_OK) {
        at_lock_abandon(&side->lock); /* Whoever comes next tries again. */
        return AT_QUEUE_FAILED;
    }
    if (RELAXED_LOAD(&side->loose_extent))
        at_extent_settle(op);
    op->word = at_queue_cursor_read_own(at_own_end(op), &op->cursor);
    return AT_QUEUE_OK;
}

void at_queue_cancel(at_queue_op *op) {
    at_queue_side *side = at_own_side(op);
    if (RELAXED_LOAD(&side->loose_extent))
        at_extent_settle(op);
    at_lock_release(&side->lock);
}

bool at_queue_op_look(at_queue_op *op) {
    at_queue_cursor peer, *known = &op->user->view[op->side].peer;
    op->peer_word = at_queue_cursor_read(peer_end(op), &peer);
    if (!(op->side == AT_PRODUCER ? at_queue_cursors_sane(&peer, &op->cursor)
                                  : at_queue_cursors_sane(&op->cursor, &peer)))
        return false;
    if (op->pacer)
        at_pace_saw(op->pacer, peer.messages - known->messages);
    *known = peer;
    return true;
}

/* Why to wait when someone else has the lock: an empty or shut queue says so at once. */
static at_queue_status judge_unlocked(at_queue_op *op) {
    at_queue_cursor head, tail;
    at_queue_cursor_read(&op->user->queue->end[AT_CONSUMER], &head);
    uint64_t word = at_queue_cursor_read(&op->user->queue->end[AT_PRODUCER], &tail);
    if (op->side == AT_PRODUCER)
        return word & AT_QUEUE_IS_SHUT ? AT_QUEUE_SHUT : AT_QUEUE_BUSY;
    if (head.messages != tail.messages || at_has_slots(op->user))
        return AT_QUEUE_BUSY;
    op->peer_word = word;
    return word & AT_QUEUE_IS_SHUT ? AT_QUEUE_SHUT : AT_QUEUE_WAIT;
}

static at_queue_status attempt(at_queue_op *op) {
    at_queue_status status = at_queue_op_lock(op);
    if (status != AT_QUEUE_OK)
        return status == AT_QUEUE_BUSY ? judge_unlocked(op) : status;
    status = op->side == AT_PRODUCER ? at_queue_find_room(op) : at_queue_find_message(op);
    if (status != AT_QUEUE_OK)
        at_queue_cancel(op);
    return status;
}

/* Spins until the other side commits (true) or spinning stops paying. */
static bool spin(at_queue_op *op, uint64_t *deadline) {
    while (at_spin(op->pacer, deadline)) {
        if (at_end_word(peer_end(op)) != op->peer_word) {
            at_spin_paid(op->pacer);
            return true;
        }
    }
    return false;
}

/* Sleeps until a receiver commits (true) or the sender's patience is over. */
static bool await_receiver(at_queue_op *op, uint64_t *deadline) {
    uint64_t now = at_os_now_ns(), patience = op->length * PATIENCE_NS_PER_BYTE;
    if (!*deadline)
        *deadline =
            now + LEAST_PATIENCE_NS + (patience < MOST_PATIENCE_NS ? patience : MOST_PATIENCE_NS);
    if (now >= *deadline)
        return false;
    at_bell *bell = &op->user->queue->moved[AT_CONSUMER];
    at_watch watch = {.word = bell, .expected = at_bell_arm(bell, AT_BELL_ALL)};
    if (at_end_word(peer_end(op)) == op->peer_word)
        at_os_wait(&watch, 1, *deadline);
    return true;
}

at_queue_status at_queue_begin(at_queue_op *op) {
    for (uint64_t spin_deadline = 0, sleep_deadline = 0;;) {
        at_queue_status status = attempt(op);
        if (status == AT_QUEUE_OK || !op->pacer)
            return status;
        bool may_sleep = status == AT_QUEUE_NO_ROOM && op->worth_waiting;
        if (may_sleep && !op->may_be_slow)
            return AT_QUEUE_SLOW;
        if (may_sleep ? !await_receiver(op, &sleep_deadline)
                      : status != AT_QUEUE_WAIT || !spin(op, &spin_deadline))
            return status;
    }
}

/* Commits a put that ends a slot or a dead letter. */
__attribute__((noinline)) static bool commit_move(at_queue_op *op) {
    at_intent_state(op, op->subject, op->subject_state, 0, op->word);
    bool committed = at_queue_cursor_commit(at_own_end(op), &op->word, &op->cursor);
    at_intent_settle(op);
    return committed;
}

at_queue_status at_queue_finish(at_queue_op *op) {
    if (op->write_failed || op->bookmark) {
        at_queue_cancel(op);
        return op->write_failed ? AT_QUEUE_FAILED : AT_QUEUE_OK;
    }
    bool committed = op->involves_slot ? at_slots_commit_take(op)
                     : op->subject ? commit_move(op)
                                   : at_queue_cursor_commit(at_own_end(op), &op->word, &op->cursor);
    at_queue_cancel(op);
    if (!committed)
        return op->word & AT_QUEUE_IS_SHUT ? AT_QUEUE_SHUT : AT_QUEUE_CORRUPT;
    at_bell_ring(&op->user->queue->moved[op->side]);
    return AT_QUEUE_OK;
}

void at_queue_set_bounds(void *shared, uint64_t capacity, uint64_t max_count) {
    at_queue *queue = shared;
    if (capacity)
        ORDERED_STORE(&queue->side[AT_PRODUCER].capacity, capacity);
    RELAXED_STORE(&queue->side[AT_PRODUCER].last_bytes, 0);
    if (max_count)
        ORDERED_STORE(&queue->side[AT_PRODUCER].max_count, max_count);
    at_bell_ring_all(&queue->moved[AT_CONSUMER]);
}

void at_queue_shut(void *shared) {
    at_queue *queue = shared;
    atomic_fetch_or_explicit(&queue->end[AT_PRODUCER].word, AT_QUEUE_IS_SHUT, memory_order_seq_cst);
    for (int side = AT_PRODUCER; side <= AT_CONSUMER; side++) {
        at_bell_ring_all(&queue->moved[side]);
        at_bell_ring_all(&queue->side[side].lock.bell);
    }
}

at_queue_status at_queue_measure(const at_queue_user *user, at_queue_fill *fill) {
    at_queue *queue = user->queue;
    uint64_t head_word;
    do { /* The two are a snapshot only if the head stood still around the tail's read. */
        head_word = at_queue_cursor_read(&queue->end[AT_CONSUMER], &fill->head);
        fill->shut = at_queue_cursor_read(&queue->end[AT_PRODUCER], &fill->tail) & AT_QUEUE_IS_SHUT;
    } while (head_word != at_end_word(&queue->end[AT_CONSUMER]));
    fill->extent_bytes = at_extent_bytes(&user->shape, fill->tail.at.extent);
    uint64_t last_bytes = RELAXED_LOAD(&queue->side[AT_PRODUCER].last_bytes);
    fill->full = !at_queue_admits(user, &fill->head, &fill->tail, last_bytes, 0);
    return at_queue_cursors_sane(&fill->head, &fill->tail) ? AT_QUEUE_OK : AT_QUEUE_CORRUPT;
}
