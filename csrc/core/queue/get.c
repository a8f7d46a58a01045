/* A receiver's side of queue.h: finding the next message, and shrinking. */
#include "slots.h"

/* Commits the head at this place, and removes the chunk that it leaves. */
static at_queue_status move_head(at_turn *turn, at_place place) {
    RELAXED_STORE(&at_own_side(turn)->loose_chunk, turn->place.at.chunk);
    turn->place = place;
    bool committed = at_place_commit(at_own_end(turn), &turn->word, &place);
    at_chunk_settle(turn);
    return committed ? AT_QUEUE_OK : AT_QUEUE_CORRUPT;
}

/* Reads the header of the record at the turn's place, or behind a skip there. The result is its
 * span, or 0 with a status. */
static inline uint64_t read_record(at_turn *turn, at_queue_status *status) {
    at_window window;
    if ((*status = at_chunk_window(turn, &window)) != AT_QUEUE_OK)
        return 0;
    uint64_t header = RELAXED_LOAD(at_header_at(window.bytes + window.offset));
    if (header == AT_QUEUE_SKIP) {
        turn->place.at.position += window.size - window.offset;
        window.offset = 0;
        header = RELAXED_LOAD(at_header_at(window.bytes));
    }
    char *record = window.bytes + window.offset;
    bool has_charge = header & AT_QUEUE_HAS_CHARGE;
    turn->kind = (at_queue_kind)(header % AT_QUEUE_HAS_CHARGE);
    turn->length = header >> AT_RECORD_LENGTH_SHIFT;
    turn->payload = record + AT_RECORD_HEADER;
    uint64_t span = at_queue_span(turn->length) + has_charge * sizeof turn->charge;
    if (span > window.size - window.offset) {
        *status = AT_QUEUE_CORRUPT;
        return 0;
    }
    turn->charge = has_charge ? RELAXED_LOAD(at_header_at(record + span - sizeof turn->charge))
                              : at_queue_charge(turn->user->shape.capacity, turn->length);
    return span;
}

static inline void pass_record(at_turn *turn, uint64_t span) {
    turn->count++;
    turn->place.messages++;
    turn->place.bytes += turn->charge;
    turn->place.at.position += span;
}

/* Each link leads out of its chunk, and each file is left once, so links cannot form a loop. */
static at_queue_status follow_link(at_turn *turn, bool is_head) {
    at_place next = turn->place;
    if (turn->length != sizeof next.at)
        return AT_QUEUE_CORRUPT;
    memcpy(&next.at, turn->payload, sizeof next.at);
    /* Leaving a file removes it, so the tail has to be seen to have left it first. */
    uint64_t left = turn->place.at.chunk, tail = turn->user->view[AT_CONSUMER].peer.at.chunk;
    if (next.at.chunk == left || (left != AT_CHUNK_HOME && left == tail))
        return AT_QUEUE_CORRUPT;
    if (is_head)
        return turn->may_be_slow ? move_head(turn, next) : AT_QUEUE_SLOW;
    turn->place = next;
    return AT_QUEUE_OK;
}

static at_queue_status judge_kind(const at_turn *turn) {
    switch (turn->kind) {
    case AT_QUEUE_PICKLE:
    case AT_QUEUE_PARCEL:
        return AT_QUEUE_OK;
    case AT_QUEUE_OLD_PICKLE:
    case AT_QUEUE_OLD_PARCEL:
    case AT_QUEUE_OLD_FILE:
    case AT_QUEUE_PARCEL_WITH_PINS:
    case AT_QUEUE_PARCEL_ONCE:
        return turn->kind <= turn->ready_up_to ? AT_QUEUE_OK : AT_QUEUE_UNPREPARED;
    default:
        return AT_QUEUE_CORRUPT;
    }
}

/* The turn's place is the head's, or else one further on, where at most one link comes in a row. */
static inline at_queue_status find_ahead(at_turn *turn, bool is_head) {
    const at_place *tail = &turn->user->view[AT_CONSUMER].peer;
    if (at_ahead(tail->messages, turn->place.messages) <= 0) {
        if (turn->pacer)
            at_pace_look(turn->pacer);
        if (!at_turn_look(turn))
            return AT_QUEUE_CORRUPT;
        if (tail->messages == turn->place.messages)
            return turn->peer_word & AT_QUEUE_IS_SHUT ? AT_QUEUE_SHUT : AT_QUEUE_WAIT;
    }
    at_queue_status status;
    uint64_t span;
    for (int links = 0; (span = read_record(turn, &status)) && turn->kind == AT_QUEUE_LINK; links++)
        if ((status = is_head || !links ? follow_link(turn, is_head) : AT_QUEUE_CORRUPT))
            return status;
    if (!span)
        return status;
    turn->known_messages = tail->messages;
    turn->held.at = turn->place.at;
    turn->count = 0;
    pass_record(turn, span);
    return judge_kind(turn);
}

/* Finds the record that follows `taken` others from this address, where `left` more lie in all. */
static at_queue_status find_behind(at_turn *turn, at_address at, uint64_t taken, uint64_t left) {
    at_queue_status status = AT_QUEUE_CORRUPT;
    turn->place.at = at;
    turn->known_messages = turn->place.messages + taken + left;
    for (uint64_t span; left && taken < AT_MOST_IN_SLOT && (span = read_record(turn, &status));) {
        turn->held.at = turn->place.at;
        turn->count = 0;
        pass_record(turn, span);
        if (!taken--)
            return judge_kind(turn);
    }
    return status;
}

static at_queue_status find_returned(at_turn *turn, bool must_review) {
    at_queue_status status = at_slots_find_returned(turn, must_review);
    if (status != AT_QUEUE_OK)
        return status;
    uint64_t left = at_slot_left(turn->source.state);
    return find_behind(turn, turn->source.at, RELAXED_LOAD(&turn->source.slot->count) - left, left);
}

static at_queue_status find_among_slots(at_turn *turn) {
    at_queue_status status = find_returned(turn, turn->options & AT_TAKE_REVIEWING);
    if (status != AT_QUEUE_WAIT || turn->options & AT_TAKE_DOOMED ||
        (status = find_ahead(turn, true)) != AT_QUEUE_SHUT)
        return status;
    /* A holder ends its slot and then reads this, so either it rings or the review sees the end. */
    bool is_borrowing = turn->options & AT_TAKE_BORROWING;
    if (is_borrowing)
        ORDERED_STORE(&turn->user->ledger->is_awaited, true);
    status = find_returned(turn, true);
    return status == AT_QUEUE_WAIT && !(is_borrowing && turn->is_any_held) ? AT_QUEUE_SHUT : status;
}

/* The head first passes the letters that are gone. */
static at_queue_status find_letter(at_turn *turn) {
    uint64_t gone = ORDERED_LOAD(&turn->user->ledger->letters_gone);
    while (at_ahead(gone, turn->place.messages) > 0) {
        at_queue_status status = find_ahead(turn, true);
        if (status != AT_QUEUE_OK)
            return status;
        if (!at_place_commit(at_own_end(turn), &turn->word, &turn->place))
            return AT_QUEUE_CORRUPT;
    }
    bool is_head = at_ahead(turn->cursor->messages, turn->place.messages) <= 0;
    turn->place = is_head ? turn->place : *turn->cursor;
    return find_ahead(turn, is_head);
}

__attribute__((noinline)) static at_queue_status find_unusually(at_turn *turn) {
    turn->held.slot = turn->source.slot = NULL;
    if (turn->cursor)
        return turn->user->queue == turn->user->main ? find_behind(turn, turn->cursor->at, 0, 1)
                                                     : find_letter(turn);
    at_queue_status status = at_has_slots(turn->user)         ? find_among_slots(turn)
                             : turn->options & AT_TAKE_DOOMED ? AT_QUEUE_WAIT
                                                              : find_ahead(turn, true);
    turn->involves_slot = turn->limit || turn->source.slot;
    return status == AT_QUEUE_OK && turn->limit ? at_slots_find_free(turn) : status;
}

at_queue_status at_queue_find_message(at_turn *turn) {
    bool is_usual =
        !(turn->limit || turn->cursor || turn->involves_slot || at_has_slots(turn->user));
    return is_usual ? find_ahead(turn, true) : find_unusually(turn);
}

bool at_queue_take_next(at_turn *turn, uint64_t longest) {
    if (turn->count == AT_MOST_IN_SLOT || turn->place.messages == turn->known_messages)
        return false;
    at_queue_status status;
    uint64_t position = turn->place.at.position, span = read_record(turn, &status);
    bool follows = span && turn->kind == AT_QUEUE_PICKLE && turn->length <= longest;
    if (follows)
        pass_record(turn, span);
    else
        turn->place.at.position = position;
    return follows;
}

/* The caller has the other lock, and has moved the head to `*place`. If no message has come since,
 * this moves the tail home and updates `*place`. */
static at_queue_status move_tail_home(at_queue_user *user, at_place *place, bool discards) {
    at_turn turn = {.user = user, .side = AT_PRODUCER, .may_be_slow = true};
    at_queue_status status = at_turn_lock(&turn);
    if (status != AT_QUEUE_OK)
        return status == AT_QUEUE_BUSY ? AT_QUEUE_WAIT : status;
    if (turn.place.messages != place->messages)
        status = AT_QUEUE_WAIT;
    else if (turn.place.at.chunk != AT_CHUNK_HOME) {
        uint64_t position = turn.place.at.position + AT_LINK_SPAN;
        at_address home = {AT_CHUNK_HOME, position, position};
        /* If we die before moving the head, it needs a link to reach any later message. */
        at_window window;
        if (!(turn.word & AT_QUEUE_IS_SHUT) && !(status = at_chunk_window(&turn, &window))) {
            if (window.size - window.offset >= AT_LINK_SPAN)
                status = at_link_write(&turn, window.bytes + window.offset, home);
            else
                status = AT_QUEUE_CORRUPT;
        }
        if (status == AT_QUEUE_OK || discards) { /* Then the chunk may be what is missing. */
            status = AT_QUEUE_OK;
            place->at = home;
            while (!at_place_commit(at_own_end(&turn), &turn.word, place)) {
            } /* A shutdown does not stop this. */
            RELAXED_STORE(&user->queue->shrunk_at, at_os_now_ns());
        }
    }
    at_chunk_unmap(&user->view[AT_PRODUCER]);
    at_queue_cancel(&turn);
    return status;
}

void at_queue_keep(void *shared) {
    at_queue *queue = shared;
    uint64_t then = RELAXED_LOAD(&queue->streaming_at);
    if (then)
        atomic_compare_exchange_strong_explicit(&queue->streaming_at, &then, at_os_now_ns(),
                                                memory_order_relaxed, memory_order_relaxed);
}

/* Removes what a sender was making when it died. Taking its lock does that. */
static void settle_put_side(at_queue_user *user) {
    at_turn turn = {.user = user, .side = AT_PRODUCER};
    if (RELAXED_LOAD(&at_own_side(&turn)->loose_chunk) && at_turn_lock(&turn) == AT_QUEUE_OK)
        at_queue_cancel(&turn);
}

static at_queue_status discard_returned(at_turn *turn, bool are_doomed) {
    if (!at_has_slots(turn->user))
        return AT_QUEUE_OK;
    at_queue_status status = at_slots_review(turn);
    FOR_EACH_SLOT (slot, number, at_own_tables(turn)) {
        uint64_t state = ORDERED_LOAD(&slot->state);
        if (at_slot_is_returned(state) && at_slot_is_doomed(slot, state) == are_doomed)
            ORDERED_STORE(&slot->state, 0);
    }
    return status;
}

static at_queue_status go_home(at_turn *turn, at_shrink_mode mode) {
    at_queue_user *user = turn->user;
    at_place tail;
    bool shut = at_place_read(&user->queue->end[AT_PRODUCER], &tail) & AT_QUEUE_IS_SHUT;
    bool discards = mode == AT_SHRINK_DISCARDING, has_grown = tail.at.chunk != AT_CHUNK_HOME;
    if (tail.messages != turn->place.messages ? !discards
                                              : !shut && mode == AT_SHRINK_UNLESS_STREAMING &&
                                                    has_grown && at_queue_is_streaming(user->queue))
        return AT_QUEUE_WAIT;
    at_queue_status status;
    if ((discards && (status = discard_returned(turn, false))) || (status = move_head(turn, tail)))
        return status;
    if (has_grown && at_slots_keep(turn, AT_CHUNK_HOME))
        return AT_QUEUE_WAIT;
    if ((status = move_tail_home(user, &tail, discards)) || (status = move_head(turn, tail)))
        return status;
    if (!at_has_slots(user))
        return AT_QUEUE_OK;
    RELAXED_STORE(&user->ledger->table_made_at, 0); /* Unused tables then go at once. */
    if ((status = at_tables_map(turn, at_own_tables(turn))))
        return status;
    /* A review for each of thousands of slots that end in a row would take quadratic time. */
    bool must_settle = discards || mode == AT_SHRINK_DISCARDING_DOOMED;
    return must_settle || !at_slots_are_in_use(turn) ? at_slots_review(turn) : AT_QUEUE_OK;
}

at_queue_status at_queue_shrink(at_queue_user *user, at_shrink_mode mode) {
    settle_put_side(user);
    at_turn turn = {.user = user, .side = AT_CONSUMER, .may_be_slow = true};
    at_queue_status status = at_turn_lock(&turn);
    if (status == AT_QUEUE_OK) {
        if (mode != AT_SHRINK_DISCARDING_DOOMED || !(status = discard_returned(&turn, true)))
            status = go_home(&turn, mode);
        at_queue_cancel(&turn);
    }
    return status;
}
