/* Filling, finding and ending the slots of slots.h. */
#include "slots.h"

#include "../../os/queue_files.h"

static uint64_t likely_free(const at_turn *turn) {
    uint64_t number = RELAXED_LOAD(&turn->user->likely_free);
    return at_slot_in(at_own_tables(turn), number) ? number : 0;
}

static uint64_t going_round(const at_turn *turn, uint64_t number) {
    return at_slot_in(at_own_tables(turn), number = at_next_slot(number)) ? number : 0;
}

bool at_slots_keep(at_turn *turn, uint64_t chunk) {
    if (!at_has_slots(turn->user))
        return false;
    at_turn trial = *turn; /* The turn's own error has to stay. */
    if (at_tables_map(&trial, at_own_tables(turn)) != AT_QUEUE_OK)
        return true;
    /* The next after the slot that has just ended is likely to have the record next to its own. */
    uint64_t first = likely_free(turn), number = first;
    while (at_slot_chunk(at_slot_in(at_own_tables(turn), number)) != chunk)
        if ((number = going_round(turn, number)) == first)
            return false;
    return true;
}

bool at_slots_are_in_use(at_turn *turn) {
    uint64_t first = likely_free(turn), number = first;
    while (!ORDERED_LOAD(&at_slot_in(at_own_tables(turn), number)->state))
        if ((number = going_round(turn, number)) == first)
            return false;
    return true;
}

at_queue_status at_slots_find_floor(at_turn *turn, uint64_t *floor) {
    for (uint64_t handoffs; at_has_slots(turn->user);) {
        handoffs = ORDERED_LOAD(&turn->user->ledger->handoffs);
        at_queue_status status = at_tables_map(turn, at_own_tables(turn));
        if (status != AT_QUEUE_OK)
            return status;
        FOR_EACH_SLOT (slot, number, at_own_tables(turn))
            if (at_slot_chunk(slot) == turn->place.at.chunk) {
                uint64_t position = ORDERED_LOAD(&slot->position);
                *floor = at_ahead(*floor, position) > 0 ? position : *floor;
            }
        if (handoffs == ORDERED_LOAD(&turn->user->ledger->handoffs))
            break;
    }
    return AT_QUEUE_OK;
}

void at_slot_settle(at_turn *turn, at_slot *slot) {
    uint64_t chunk = RELAXED_LOAD(&slot->chunk);
    if (chunk == AT_CHUNK_HOME || at_slot_chunk(slot) != AT_NO_CHUNK)
        return;
    if (at_chunk_remove_unless_needed(turn, chunk))
        FOR_EACH_SLOT (other, number, at_own_tables(turn))
            if (RELAXED_LOAD(&other->chunk) == chunk)
                RELEASE_STORE(&other->chunk, AT_CHUNK_HOME);
    RELEASE_STORE(&slot->chunk, AT_CHUNK_HOME);
}

/* Looking at all of thousands for each would be quadratic. They were filled in order, mostly. */
#define SLOTS_TO_COMPARE 512

static void choose_returned(at_turn *turn, bool wants_doomed) {
    uint64_t *likely = &turn->user->likely_returned, rank = 0, compared = 0;
    uint64_t first = at_slot_in(at_own_tables(turn), *likely) ? *likely : 0, number = first;
    *likely = 0;
    do {
        at_slot *slot = at_slot_in(at_own_tables(turn), number);
        uint64_t state = ORDERED_LOAD(&slot->state);
        if (!at_slot_is_returned(state) || at_slot_is_doomed(slot, state) != wants_doomed)
            continue;
        if (!turn->source.slot)
            *likely = number;
        else if (at_ahead(rank, RELAXED_LOAD(&slot->rank)) <= 0)
            continue;
        at_address at = {RELAXED_LOAD(&slot->chunk), RELAXED_LOAD(&slot->start),
                         RELAXED_LOAD(&slot->position)};
        turn->source = (at_held){slot, number, state, at, at_slot_deliveries(slot, state)};
        rank = RELAXED_LOAD(&slot->rank);
    } while ((number = going_round(turn, number)) != first &&
             (compared += turn->source.slot != NULL) < SLOTS_TO_COMPARE);
}

at_queue_status at_slots_find_returned(at_turn *turn, bool must_review) {
    at_ledger *ledger = turn->user->ledger;
    at_queue_status status;
    uint64_t until_due = RELAXED_LOAD(&ledger->review_due) - at_os_now_ns();
    if ((must_review || until_due > AT_MOST_BETWEEN_REVIEWS_NS) &&
        (status = at_slots_review(turn)) != AT_QUEUE_OK)
        return status;
    bool wants_doomed = turn->options & AT_TAKE_DOOMED;
    if (!(turn->options & (AT_TAKE_DOOMED | AT_TAKE_PAST_DOOMED)) &&
        RELAXED_LOAD(&ledger->has_doomed))
        return AT_QUEUE_DOOMED;
    _Atomic uint64_t *hint = wants_doomed ? &ledger->has_doomed : &ledger->has_returned;
    if (!wants_doomed && !ORDERED_LOAD(hint))
        return AT_QUEUE_WAIT;
    if ((status = at_tables_map(turn, at_own_tables(turn))) != AT_QUEUE_OK)
        return status;
    /* A holder sets the hint after its slot, so one that this scan misses sets it again. */
    ORDERED_STORE(hint, false);
    choose_returned(turn, wants_doomed);
    if (turn->source.slot && !wants_doomed)
        ORDERED_STORE(hint, true);
    return turn->source.slot ? AT_QUEUE_OK : AT_QUEUE_WAIT;
}

at_queue_status at_slots_find_free(at_turn *turn) {
    if (turn->source.slot && at_slot_left(turn->source.state) == 1) {
        turn->held.slot = turn->source.slot;
        turn->held.number = turn->source.number;
        return AT_QUEUE_OK;
    }
    at_tables *tables = at_own_tables(turn);
    at_queue_status status = at_tables_map(turn, tables);
    if (status != AT_QUEUE_OK)
        return status;
    uint64_t first = likely_free(turn), number = first;
    while (ORDERED_LOAD(&at_slot_in(tables, number)->state))
        if ((number = going_round(turn, number)) == first)
            return AT_QUEUE_NO_ROOM;
    RELAXED_STORE(&turn->user->likely_free, number);
    turn->held.number = number;
    turn->held.slot = at_slot_in(tables, number);
    at_slot_settle(turn, turn->held.slot);
    return AT_QUEUE_OK;
}

/* Fills in `held`, and gives the slot's limit. Only a failure of this delivery can reach that. */
static uint64_t describe_held(at_turn *turn) {
    at_held *held = &turn->held, *source = &turn->source;
    bool is_doomed = turn->options & AT_TAKE_DOOMED;
    held->state = turn->count * AT_SLOT_ONE_MESSAGE | at_token_if_taken();
    held->deliveries = source->slot ? source->deliveries + !is_doomed : 1;
    if (held->number >> AT_SLOT_LEVEL_SHIFT)
        turn->user->slots_held[held->number >> AT_SLOT_LEVEL_SHIFT]++;
    return is_doomed || turn->limit < held->deliveries ? held->deliveries : turn->limit;
}

/* The last message of a returned slot is taken where it is, and so needs no room. A death before
 * the last store at worst goes uncounted. */
static void take_over(at_turn *turn) {
    at_held *held = &turn->held;
    RELEASE_STORE(&held->slot->limit, describe_held(turn));
    RELEASE_STORE(&held->slot->state, held->state);
    RELEASE_STORE(&held->slot->deliveries, held->deliveries);
}

/* Each store releases, so that they are made in this order and a sender can trust the fields. */
static void fill(at_turn *turn) {
    at_held *held = &turn->held, *source = &turn->source;
    at_slot *slot = held->slot;
    RELEASE_STORE(&slot->limit, describe_held(turn));
    RELEASE_STORE(&slot->chunk, held->at.chunk);
    RELEASE_STORE(&slot->start, held->at.start);
    RELEASE_STORE(&slot->position, held->at.position);
    RELEASE_STORE(&slot->rank, held->at.position);
    RELEASE_STORE(&slot->count, turn->count);
    RELEASE_STORE(&slot->deliveries, held->deliveries);
    if (!RELAXED_LOAD(&turn->user->ledger->has_slots))
        ORDERED_STORE(&turn->user->ledger->has_slots, true);
    at_intent_state(turn, held->number + 1, held->state, source->slot ? source->number + 1 : 0,
                    source->slot ? source->state : turn->word);
    RELEASE_STORE(&slot->state, held->state);
}

bool at_slots_commit_take(at_turn *turn) {
    at_held *source = &turn->source;
    bool committed = true;
    if (turn->held.slot == source->slot)
        return take_over(turn), true;
    if (turn->held.slot)
        fill(turn);
    if (source->slot) {
        RELAXED_STORE(&source->slot->rank, turn->place.at.position);
        turn->user->ledger->handoffs++;
        bool is_last = at_slot_left(source->state) == turn->count;
        ORDERED_STORE(&source->slot->state,
                      is_last ? 0 : source->state - turn->count * AT_SLOT_ONE_MESSAGE);
    } else
        committed = at_place_commit(at_own_end(turn), &turn->word, &turn->place);
    if (!committed)
        at_intent_settle(turn);
    RELEASE_STORE(&at_own_side(turn)->intent.subject, 0);
    if (source->slot)
        at_slot_settle(turn, source->slot);
    return committed;
}

/* The caller has stored what ends the slot's keeping of its records. The head's mover commits and
 * then reads the slots, so at least one of the two sees that a chunk is no longer needed. */
static bool has_left_its_chunk(at_queue_user *user, const at_held *held) {
    at_bell_ring(&user->queue->moved[AT_CONSUMER]);
    if (ORDERED_LOAD(&user->ledger->is_awaited))
        at_bell_ring_all(&user->queue->moved[AT_PRODUCER]);
    at_place head = {0};
    if (held->at.chunk != AT_CHUNK_HOME)
        at_place_read(&user->queue->end[AT_CONSUMER], &head);
    return head.at.chunk != held->at.chunk;
}

static void uncount(at_queue_user *user, const at_held *held) {
    if (held->number >> AT_SLOT_LEVEL_SHIFT)
        user->slots_held[held->number >> AT_SLOT_LEVEL_SHIFT]--;
}

bool at_held_forget(at_queue_user *user, const at_held *held) {
    uncount(user, held);
    return has_left_its_chunk(user, held);
}

bool at_held_finish(at_queue_user *user, const at_held *held) {
    ORDERED_STORE(&held->slot->state, 0);
    RELAXED_STORE(&user->likely_free, held->number);
    return at_held_forget(user, held);
}

bool at_held_claim(at_queue_user *user, const at_held *held) {
    ORDERED_STORE(&held->slot->limit, 0);
    return has_left_its_chunk(user, held);
}

void at_held_return(at_queue_user *user, const at_held *held, uint64_t left, bool has_failed) {
    uint64_t holder = has_failed ? AT_SLOT_FAILED : AT_SLOT_RETURNED;
    ORDERED_STORE(&held->slot->state, left * AT_SLOT_ONE_MESSAGE | holder);
    uncount(user, held);
    ORDERED_STORE(&user->ledger->has_returned, true);
    at_bell_ring_all(&user->queue->moved[AT_PRODUCER]);
}

void at_held_tidy(at_queue_user *user, const at_held *held) {
    at_turn turn = {.user = user, .side = AT_CONSUMER, .pacer = &(at_pacer){0}};
    if (at_turn_lock(&turn) != AT_QUEUE_OK) {
        RELAXED_STORE(&user->ledger->review_due, 0); /* The next receiver sees to it. */
        return;
    }
    at_slot *slot = at_tables_map(&turn, at_own_tables(&turn)) == AT_QUEUE_OK
                        ? at_slot_in(at_own_tables(&turn), held->number)
                        : NULL;
    if (slot)
        at_slot_settle(&turn, slot);
    at_queue_cancel(&turn);
}

void at_queue_remove_file(const at_queue_user *user, const char *name) {
    at_os_remove_inside(at_folder_of(user, AT_CHUNK_HOME).path, name);
}
