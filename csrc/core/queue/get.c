/* A receiver's side of queue.h: finding the next message, and shrinking. */
#include "slots.h"

/* Commits the head at this cursor, and removes the extent that it leaves. */
static at_queue_status move_head(at_queue_op *op, at_queue_cursor cursor) {
    RELAXED_STORE(&at_own_side(op)->loose_extent, op->cursor.at.extent);
    op->cursor = cursor;
    bool committed = at_queue_cursor_commit(at_own_end(op), &op->word, &cursor);
    at_extent_settle(op);
    return committed ? AT_QUEUE_OK : AT_QUEUE_CORRUPT;
}

/* Reads the header of the record at the operation's cursor, or behind a skip there. The result is
 * its span, or 0 with a status. */
static inline uint64_t read_record(at_queue_op *op, at_queue_status *status) {
    at_window window;
    if ((*status = at_extent_window(op, &window)) != AT_QUEUE_OK)
        return 0;
    uint64_t header = RELAXED_LOAD(at_header_at(window.bytes + window.offset));
    if (header == AT_QUEUE_SKIP) {
        op->cursor.at.position += window.size - window.offset;
        window.offset = 0;
        header = RELAXED_LOAD(at_header_at(window.bytes));
    }
    char *record = window.bytes + window.offset;
    bool has_charge = header & AT_QUEUE_HAS_CHARGE;
    op->kind = (at_queue_kind)(header % AT_QUEUE_HAS_CHARGE);
    op->length = header >> AT_RECORD_LENGTH_SHIFT;
    op->payload = record + AT_RECORD_HEADER;
    uint64_t span = at_queue_span(op->length) + has_charge * sizeof op->charge;
    if (span > window.size - window.offset) {
        *status = AT_QUEUE_CORRUPT;
        return 0;
    }
    op->charge = has_charge ? RELAXED_LOAD(at_header_at(record + span - sizeof op->charge))
                            : at_queue_charge(op->user->shape.capacity, op->length);
    return span;
}

static inline void pass_record(at_queue_op *op, uint64_t span) {
    op->count++;
    op->cursor.messages++;
    op->cursor.bytes += op->charge;
    op->cursor.at.position += span;
}

/* Each link leads out of its extent, and each file is left once, so links cannot form a loop. */
static at_queue_status follow_link(at_queue_op *op, bool is_head) {
    at_queue_cursor next = op->cursor;
    if (op->length != sizeof next.at)
        return AT_QUEUE_CORRUPT;
    memcpy(&next.at, op->payload, sizeof next.at);
    /* Leaving a file removes it, so the tail has to be seen to have left it first. */
    uint64_t left = op->cursor.at.extent, tail = op->user->view[AT_CONSUMER].peer.at.extent;
    if (next.at.extent == left || (left != AT_EXTENT_HOME && left == tail))
        return AT_QUEUE_CORRUPT;
    if (is_head)
        return op->may_be_slow ? move_head(op, next) : AT_QUEUE_SLOW;
    op->cursor = next;
    return AT_QUEUE_OK;
}

static at_queue_status judge_kind(const at_queue_op *op) {
    switch (op->kind) {
    case AT_QUEUE_PICKLE:
    case AT_QUEUE_PARCEL:
        return AT_QUEUE_OK;
    case AT_QUEUE_OLD_PICKLE:
    case AT_QUEUE_OLD_PARCEL:
    case AT_QUEUE_OLD_FILE:
    case AT_QUEUE_PARCEL_WITH_PINS:
    case AT_QUEUE_PARCEL_ONCE:
        return op->kind <= op->ready_up_to ? AT_QUEUE_OK : AT_QUEUE_UNPREPARED;
    default:
        return AT_QUEUE_CORRUPT;
    }
}

/* The operation's cursor is the head's, or else one further on, where at most one link comes in a
 * row. */
static inline at_queue_status find_ahead(at_queue_op *op, bool is_head) {
    const at_queue_cursor *tail = &op->user->view[AT_CONSUMER].peer;
    if (at_ahead(tail->messages, op->cursor.messages) <= 0) {
        if (op->pacer)
            at_pace_look(op->pacer);
        if (!at_queue_op_look(op))
            return AT_QUEUE_CORRUPT;
        if (tail->messages == op->cursor.messages)
            return op->peer_word & AT_QUEUE_IS_SHUT ? AT_QUEUE_SHUT : AT_QUEUE_WAIT;
    }
    at_queue_status status;
    uint64_t span;
    for (int links = 0; (span = read_record(op, &status)) && op->kind == AT_QUEUE_LINK; links++)
        if ((status = is_head || !links ? follow_link(op, is_head) : AT_QUEUE_CORRUPT))
            return status;
    if (!span)
        return status;
    op->known_messages = tail->messages;
    op->held.at = op->cursor.at;
    op->count = 0;
    pass_record(op, span);
    return judge_kind(op);
}

/* Finds the record that follows `taken` others from this address, where `left` more lie in all. */
static at_queue_status find_behind(at_queue_op *op, at_address at, uint64_t taken, uint64_t left) {
    at_queue_status status = AT_QUEUE_CORRUPT;
    op->cursor.at = at;
    op->known_messages = op->cursor.messages + taken + left;
    for (uint64_t span; left && taken < AT_MOST_IN_SLOT && (span = read_record(op, &status));) {
        op->held.at = op->cursor.at;
        op->count = 0;
        pass_record(op, span);
        if (!taken--)
            return judge_kind(op);
    }
    return status;
}

static at_queue_status find_returned(at_queue_op *op, bool must_review) {
    at_queue_status status = at_slots_find_returned(op, must_review);
    if (status != AT_QUEUE_OK)
        return status;
    uint64_t left = at_slot_left(op->source.state);
    return find_behind(op, op->source.at, RELAXED_LOAD(&op->source.slot->count) - left, left);
}

static at_queue_status find_among_slots(at_queue_op *op) {
    at_queue_status status = find_returned(op, op->options & AT_TAKE_REVIEWING);
    if (status != AT_QUEUE_WAIT || op->options & AT_TAKE_DOOMED ||
        (status = find_ahead(op, true)) != AT_QUEUE_SHUT)
        return status;
    /* A holder ends its slot and then reads this, so either it rings or the review sees the end. */
    bool is_borrowing = op->options & AT_TAKE_BORROWING;
    if (is_borrowing)
        ORDERED_STORE(&op->user->ledger->is_awaited, true);
    status = find_returned(op, true);
    return status == AT_QUEUE_WAIT && !(is_borrowing && op->is_any_held) ? AT_QUEUE_SHUT : status;
}

/* The head first passes the letters that are gone. */
static at_queue_status find_letter(at_queue_op *op) {
    uint64_t gone = ORDERED_LOAD(&op->user->ledger->letters_gone);
    while (at_ahead(gone, op->cursor.messages) > 0) {
        at_queue_status status = find_ahead(op, true);
        if (status != AT_QUEUE_OK)
            return status;
        if (!at_queue_cursor_commit(at_own_end(op), &op->word, &op->cursor))
            return AT_QUEUE_CORRUPT;
    }
    bool is_head = at_ahead(op->bookmark->messages, op->cursor.messages) <= 0;
    op->cursor = is_head ? op->cursor : *op->bookmark;
    return find_ahead(op, is_head);
}

__attribute__((noinline)) static at_queue_status find_unusually(at_queue_op *op) {
    op->held.slot = op->source.slot = NULL;
    if (op->bookmark)
        return op->user->queue == op->user->main ? find_behind(op, op->bookmark->at, 0, 1)
                                                 : find_letter(op);
    at_queue_status status = at_has_slots(op->user)         ? find_among_slots(op)
                             : op->options & AT_TAKE_DOOMED ? AT_QUEUE_WAIT
                                                            : find_ahead(op, true);
    op->involves_slot = op->limit || op->source.slot;
    return status == AT_QUEUE_OK && op->limit ? at_slots_find_free(op) : status;
}

at_queue_status at_queue_find_message(at_queue_op *op) {
    bool is_usual = !(op->limit || op->bookmark || op->involves_slot || at_has_slots(op->user));
    return is_usual ? find_ahead(op, true) : find_unusually(op);
}

bool at_queue_take_next(at_queue_op *op, uint64_t longest) {
    if (op->count == AT_MOST_IN_SLOT || op->cursor.messages == op->known_messages)
        return false;
    at_queue_status status;
    uint64_t position = op->cursor.at.position, span = read_record(op, &status);
    bool follows = span && op->kind == AT_QUEUE_PICKLE && op->length <= longest;
    if (follows)
        pass_record(op, span);
    else
        op->cursor.at.position = position;
    return follows;
}

/* The caller has the other lock, and has moved the head to `*cursor`. If no message has come since,
 * this moves the tail home and updates `*cursor`. */
static at_queue_status move_tail_home(at_queue_user *user, at_queue_cursor *cursor, bool discards) {
    at_queue_op op = {.user = user, .side = AT_PRODUCER, .may_be_slow = true};
    at_queue_status status = at_queue_op_lock(&op);
    if (status != AT_QUEUE_OK)
        return status == AT_QUEUE_BUSY ? AT_QUEUE_WAIT : status;
    if (op.cursor.messages != cursor->messages)
        status = AT_QUEUE_WAIT;
    else if (op.cursor.at.extent != AT_EXTENT_HOME) {
        uint64_t position = op.cursor.at.position + AT_LINK_SPAN;
        at_address home = {AT_EXTENT_HOME, position, position};
        /* If we die before moving the head, it needs a link to reach any later message. */
        at_window window;
        if (!(op.word & AT_QUEUE_IS_SHUT) && !(status = at_extent_window(&op, &window))) {
            if (window.size - window.offset >= AT_LINK_SPAN)
                status = at_link_write(&op, window.bytes + window.offset, home);
            else
                status = AT_QUEUE_CORRUPT;
        }
        if (status == AT_QUEUE_OK || discards) { /* Then the extent may be what is missing. */
            status = AT_QUEUE_OK;
            cursor->at = home;
            while (!at_queue_cursor_commit(at_own_end(&op), &op.word, cursor)) {
            } /* A shutdown does not stop this. */
            RELAXED_STORE(&user->queue->shrunk_at, at_os_now_ns());
        }
    }
    at_extent_unmap(&user->view[AT_PRODUCER]);
    at_queue_cancel(&op);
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
    at_queue_op op = {.user = user, .side = AT_PRODUCER};
    if (RELAXED_LOAD(&at_own_side(&op)->loose_extent) && at_queue_op_lock(&op) == AT_QUEUE_OK)
        at_queue_cancel(&op);
}

static at_queue_status discard_returned(at_queue_op *op, bool are_doomed) {
    if (!at_has_slots(op->user))
        return AT_QUEUE_OK;
    at_queue_status status = at_slots_review(op);
    FOR_EACH_SLOT (slot, number, at_own_tables(op)) {
        uint64_t state = ORDERED_LOAD(&slot->state);
        if (at_slot_is_returned(state) && at_slot_is_doomed(slot, state) == are_doomed)
            ORDERED_STORE(&slot->state, 0);
    }
    return status;
}

static at_queue_status go_home(at_queue_op *op, at_shrink_mode mode) {
    at_queue_user *user = op->user;
    at_queue_cursor tail;
    bool shut = at_queue_cursor_read(&user->queue->end[AT_PRODUCER], &tail) & AT_QUEUE_IS_SHUT;
    bool discards = mode == AT_SHRINK_DISCARDING, has_grown = tail.at.extent != AT_EXTENT_HOME;
    if (tail.messages != op->cursor.messages ? !discards
                                             : !shut && mode == AT_SHRINK_UNLESS_STREAMING &&
                                                   has_grown && at_queue_is_streaming(user->queue))
        return AT_QUEUE_WAIT;
    at_queue_status status;
    if ((discards && (status = discard_returned(op, false))) || (status = move_head(op, tail)))
        return status;
    if (has_grown && at_slots_keep(op, AT_EXTENT_HOME))
        return AT_QUEUE_WAIT;
    if ((status = move_tail_home(user, &tail, discards)) || (status = move_head(op, tail)))
        return status;
    if (!at_has_slots(user))
        return AT_QUEUE_OK;
    RELAXED_STORE(&user->ledger->table_made_at, 0); /* Unused tables then go at once. */
    if ((status = at_tables_map(op, at_own_tables(op))))
        return status;
    /* A review for each of thousands of slots that end in a row would take quadratic time. */
    bool must_settle = discards || mode == AT_SHRINK_DISCARDING_DOOMED;
    return must_settle || !at_slots_are_in_use(op) ? at_slots_review(op) : AT_QUEUE_OK;
}

at_queue_status at_queue_shrink(at_queue_user *user, at_shrink_mode mode) {
    settle_put_side(user);
    at_queue_op op = {.user = user, .side = AT_CONSUMER, .may_be_slow = true};
    at_queue_status status = at_queue_op_lock(&op);
    if (status == AT_QUEUE_OK) {
        if (mode != AT_SHRINK_DISCARDING_DOOMED || !(status = discard_returned(&op, true)))
            status = go_home(&op, mode);
        at_queue_cancel(&op);
    }
    return status;
}
