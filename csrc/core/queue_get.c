/* A receiver's side of queue.h: finding the next message, putting some back, and shrinking. */
#include "queue_chunks.h"

/* Commits the head at this place, and removes the chunk that it leaves. */
static at_queue_status move_head(at_turn *turn, at_place place) {
    RELAXED_STORE(&at_own_side(turn)->loose_chunk, turn->place.at.chunk);
    turn->place = place;
    bool committed = at_place_commit(at_own_end(turn), &turn->word, &place);
    at_chunk_settle(turn);
    return committed ? AT_QUEUE_OK : AT_QUEUE_CORRUPT;
}

/* Reads the header of the record at the turn's place, or behind a skip there. */
static at_queue_status read_record(at_turn *turn) {
    at_window window;
    at_queue_status status = at_chunk_window(turn, &window);
    if (status != AT_QUEUE_OK)
        return status;
    uint64_t header = RELAXED_LOAD(at_header_at(window.bytes + window.offset));
    if (header == AT_QUEUE_SKIP) {
        turn->place.at.position += window.size - window.offset;
        window.offset = 0;
        header = RELAXED_LOAD(at_header_at(window.bytes));
    }
    turn->kind = (at_queue_kind)(uint8_t)header;
    turn->length = header >> AT_RECORD_LENGTH_SHIFT;
    turn->payload = window.bytes + window.offset + AT_RECORD_HEADER;
    bool inside = at_queue_span(turn->length) <= window.size - window.offset;
    return inside ? AT_QUEUE_OK : AT_QUEUE_CORRUPT;
}

/* Each link leads out of its chunk, and each file is left once, so links cannot form a loop. */
static at_queue_status follow_link(at_turn *turn) {
    at_place next = turn->place;
    if (turn->length != sizeof next.at)
        return AT_QUEUE_CORRUPT;
    memcpy(&next.at, turn->payload, sizeof next.at);
    /* Leaving a file removes it, so the tail has to be seen to have left it first. */
    uint64_t left = turn->place.at.chunk, tail = turn->user->view[AT_CONSUMER].peer.at.chunk;
    if (next.at.chunk == left || (left != AT_CHUNK_HOME && left == tail))
        return AT_QUEUE_CORRUPT;
    return turn->may_be_slow ? move_head(turn, next) : AT_QUEUE_SLOW;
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

at_queue_status at_queue_find_message(at_turn *turn) {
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
    while ((status = read_record(turn)) == AT_QUEUE_OK && turn->kind == AT_QUEUE_LINK)
        if ((status = follow_link(turn)) != AT_QUEUE_OK)
            return status;
    if (status != AT_QUEUE_OK)
        return status;
    turn->known_messages = tail->messages;
    turn->place.messages++;
    turn->place.bytes += at_queue_charge(&turn->user->shape, turn->length);
    turn->place.at.position += at_queue_span(turn->length);
    return judge_kind(turn);
}

at_queue_status at_queue_begin_return(at_turn *turn, uint64_t messages, uint64_t spans,
                                      uint64_t bytes) {
    at_queue_status status = at_turn_lock(turn);
    if (status != AT_QUEUE_OK)
        return status;
    at_place old = turn->place;
    uint64_t position = old.at.position - spans;
    turn->place = (at_place){old.messages - messages, old.bytes - bytes, {0, position, position}};
    at_window window;
    if ((status = at_chunk_make(turn, spans + AT_LINK_SPAN, &turn->place.at.chunk)) ||
        (status = at_chunk_window(turn, &window)) ||
        (status = at_link_write(turn, window.bytes + spans, old.at))) {
        at_queue_cancel(turn);
        return status;
    }
    turn->payload = window.bytes;
    return AT_QUEUE_OK;
}

char *at_queue_add_returned(at_turn *turn, at_queue_kind kind, uint64_t length) {
    char *payload = at_record_start(turn, turn->payload, kind, length);
    turn->payload += at_queue_span(length);
    return payload;
}

/* The caller has the other lock, and has moved the head to `*place`. If no message has come since,
 * this moves the tail home and updates `*place`. */
static at_queue_status move_tail_home(at_queue_user *user, at_place *place) {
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
        if (status == AT_QUEUE_OK) {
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

at_queue_status at_queue_shrink(at_queue_user *user, at_shrink_mode mode) {
    settle_put_side(user);
    at_turn turn = {.user = user, .side = AT_CONSUMER, .may_be_slow = true};
    at_queue_status status = at_turn_lock(&turn);
    if (status != AT_QUEUE_OK)
        return status;
    at_place tail;
    bool shut = at_place_read(&user->queue->end[AT_PRODUCER], &tail) & AT_QUEUE_IS_SHUT;
    bool wanted = tail.messages != turn.place.messages
                      ? !(shut && mode == AT_SHRINK_DISCARDING)
                      : !shut && mode == AT_SHRINK_UNLESS_STREAMING &&
                            tail.at.chunk != AT_CHUNK_HOME && at_queue_is_streaming(user->queue);
    if (wanted)
        status = AT_QUEUE_WAIT;
    else if (!(status = move_head(&turn, tail)) && !(status = move_tail_home(user, &tail)))
        status = move_head(&turn, tail);
    at_queue_cancel(&turn);
    return status;
}
