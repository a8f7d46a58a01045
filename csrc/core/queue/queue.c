/* What both sides of a queue do: lock, look at the other side, spin, and commit. */
#include "slots.h"

#define BY_SIDE(first, rest) {offsetof(at_queue, first[0] rest), offsetof(at_queue, first[1] rest)}

const at_queue_layout_facts at_queue_layout = {
    .bytes = sizeof(at_queue),
    .record_overhead = AT_RECORD_HEADER + 7 + sizeof(uint64_t) + AT_LINK_SPAN,
    .page = AT_CHUNK_PAGE,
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

static at_queue_end *peer_end(const at_turn *turn) { return &turn->user->queue->end[!turn->side]; }

at_queue_status at_turn_lock(at_turn *turn) {
    at_queue_side *side = at_own_side(turn);
    at_status status = at_lock_take(&side->lock, turn->pacer);
    if (status == AT_NO_TOKEN)
        return AT_QUEUE_NO_TOKEN;
    if (status == AT_BUSY && at_lock_seize(&side->lock) == AT_BUSY)
        return AT_QUEUE_BUSY;
    if (status == AT_BUSY && at_intent_settle(turn) != AT_QUEUE_OK) {
        at_lock_abandon(&side->lock); /* Whoever comes next tries again. */
        return AT_QUEUE_FAILED;
    }
    if (RELAXED_LOAD(&side->loose_chunk))
        at_chunk_settle(turn);
    turn->word = at_place_read_own(at_own_end(turn), &turn->place);
    return AT_QUEUE_OK;
}

void at_queue_cancel(at_turn *turn) {
    at_queue_side *side = at_own_side(turn);
    if (RELAXED_LOAD(&side->loose_chunk))
        at_chunk_settle(turn);
    at_lock_release(&side->lock);
}

bool at_turn_look(at_turn *turn) {
    at_place peer, *known = &turn->user->view[turn->side].peer;
    turn->peer_word = at_place_read(peer_end(turn), &peer);
    if (!(turn->side == AT_PRODUCER ? at_places_sane(&peer, &turn->place)
                                    : at_places_sane(&turn->place, &peer)))
        return false;
    if (turn->pacer)
        at_pace_saw(turn->pacer, peer.messages - known->messages);
    *known = peer;
    return true;
}

/* Why to wait when someone else has the lock: an empty or shut queue says so at once. */
static at_queue_status judge_unlocked(at_turn *turn) {
    at_place head, tail;
    at_place_read(&turn->user->queue->end[AT_CONSUMER], &head);
    uint64_t word = at_place_read(&turn->user->queue->end[AT_PRODUCER], &tail);
    if (turn->side == AT_PRODUCER)
        return word & AT_QUEUE_IS_SHUT ? AT_QUEUE_SHUT : AT_QUEUE_BUSY;
    if (head.messages != tail.messages || at_has_slots(turn->user))
        return AT_QUEUE_BUSY;
    turn->peer_word = word;
    return word & AT_QUEUE_IS_SHUT ? AT_QUEUE_SHUT : AT_QUEUE_WAIT;
}

static at_queue_status attempt(at_turn *turn) {
    at_queue_status status = at_turn_lock(turn);
    if (status != AT_QUEUE_OK)
        return status == AT_QUEUE_BUSY ? judge_unlocked(turn) : status;
    status = turn->side == AT_PRODUCER ? at_queue_find_room(turn) : at_queue_find_message(turn);
    if (status != AT_QUEUE_OK)
        at_queue_cancel(turn);
    return status;
}

/* Spins until the other side commits (true) or spinning stops paying. */
static bool spin(at_turn *turn, uint64_t *deadline) {
    while (at_spin(turn->pacer, deadline)) {
        if (at_end_word(peer_end(turn)) != turn->peer_word) {
            at_spin_paid(turn->pacer);
            return true;
        }
    }
    return false;
}

/* Sleeps until a receiver commits (true) or the sender's patience is over. */
static bool await_receiver(at_turn *turn, uint64_t *deadline) {
    uint64_t now = at_os_now_ns(), patience = turn->length * PATIENCE_NS_PER_BYTE;
    if (!*deadline)
        *deadline =
            now + LEAST_PATIENCE_NS + (patience < MOST_PATIENCE_NS ? patience : MOST_PATIENCE_NS);
    if (now >= *deadline)
        return false;
    at_bell *bell = &turn->user->queue->moved[AT_CONSUMER];
    at_watch watch = {.word = bell, .expected = at_bell_arm(bell, AT_BELL_ALL)};
    if (at_end_word(peer_end(turn)) == turn->peer_word)
        at_os_wait(&watch, 1, *deadline);
    return true;
}

at_queue_status at_queue_begin(at_turn *turn) {
    for (uint64_t spin_deadline = 0, sleep_deadline = 0;;) {
        at_queue_status status = attempt(turn);
        if (status == AT_QUEUE_OK || !turn->pacer)
            return status;
        bool may_sleep = status == AT_QUEUE_NO_ROOM && turn->worth_waiting;
        if (may_sleep && !turn->may_be_slow)
            return AT_QUEUE_SLOW;
        if (may_sleep ? !await_receiver(turn, &sleep_deadline)
                      : status != AT_QUEUE_WAIT || !spin(turn, &spin_deadline))
            return status;
    }
}

/* Commits a put that ends a slot or a dead letter. */
__attribute__((noinline)) static bool commit_move(at_turn *turn) {
    at_intent_state(turn, turn->subject, turn->subject_state, 0, turn->word);
    bool committed = at_place_commit(at_own_end(turn), &turn->word, &turn->place);
    at_intent_settle(turn);
    return committed;
}

at_queue_status at_queue_finish(at_turn *turn) {
    if (turn->write_failed || turn->cursor) {
        at_queue_cancel(turn);
        return turn->write_failed ? AT_QUEUE_FAILED : AT_QUEUE_OK;
    }
    bool committed = turn->involves_slot ? at_slots_commit_take(turn)
                     : turn->subject ? commit_move(turn)
                                     : at_place_commit(at_own_end(turn), &turn->word, &turn->place);
    at_queue_cancel(turn);
    if (!committed)
        return turn->word & AT_QUEUE_IS_SHUT ? AT_QUEUE_SHUT : AT_QUEUE_CORRUPT;
    at_bell_ring(&turn->user->queue->moved[turn->side]);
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
        head_word = at_place_read(&queue->end[AT_CONSUMER], &fill->head);
        fill->shut = at_place_read(&queue->end[AT_PRODUCER], &fill->tail) & AT_QUEUE_IS_SHUT;
    } while (head_word != at_end_word(&queue->end[AT_CONSUMER]));
    fill->chunk_bytes = at_chunk_bytes(&user->shape, fill->tail.at.chunk);
    uint64_t last_bytes = RELAXED_LOAD(&queue->side[AT_PRODUCER].last_bytes);
    fill->full = !at_queue_admits(user, &fill->head, &fill->tail, last_bytes, 0);
    return at_places_sane(&fill->head, &fill->tail) ? AT_QUEUE_OK : AT_QUEUE_CORRUPT;
}
