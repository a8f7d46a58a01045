/* Filling, finding and ending the slots of slots.h. */
#include "slots.h"

#include "../../os/queue_files.h"

static uint64_t likely_free(const at_queue_op *op) {
    uint64_t number = RELAXED_LOAD(&op->user->likely_free);
    return at_slot_in(at_own_tables(op), number) ? number : 0;
}

static uint64_t going_round(const at_queue_op *op, uint64_t number) {
    return at_slot_in(at_own_tables(op), number = at_next_slot(number)) ? number : 0;
}

bool at_slots_keep(at_queue_op *op, uint64_t extent) {
    if (!at_has_slots(op->user))
        return false;
    at_queue_op trial = *op; /* The operation's own error has to stay. */
    if (at_tables_map(&trial, at_own_tables(op)) != AT_QUEUE_OK)
        return true;
    /* The next after the slot that has just ended is likely to have the record next to its own. */
    uint64_t first = likely_free(op), number = first;
    while (at_slot_extent(at_slot_in(at_own_tables(op), number)) != extent)
        if ((number = going_round(op, number)) == first)
            return false;
    return true;
}

bool at_slots_are_in_use(at_queue_op *op) {
    uint64_t first = likely_free(op), number = first;
    while (!ORDERED_LOAD(&at_slot_in(at_own_tables(op), number)->state))
        if ((number = going_round(op, number)) == first)
            return false;
    return true;
}

at_queue_status at_slots_find_floor(at_queue_op *op, uint64_t *floor) {
    for (uint64_t handoffs; at_has_slots(op->user);) {
        handoffs = ORDERED_LOAD(&op->user->ledger->handoffs);
        at_queue_status status = at_tables_map(op, at_own_tables(op));
        if (status != AT_QUEUE_OK)
            return status;
        FOR_EACH_SLOT (slot, number, at_own_tables(op))
            if (at_slot_extent(slot) == op->cursor.at.extent) {
                uint64_t position = ORDERED_LOAD(&slot->position);
                *floor = at_ahead(*floor, position) > 0 ? position : *floor;
            }
        if (handoffs == ORDERED_LOAD(&op->user->ledger->handoffs))
            break;
    }
    return AT_QUEUE_OK;
}

void at_slot_settle(at_queue_op *op, at_slot *slot) {
    uint64_t extent = RELAXED_LOAD(&slot->extent);
    if (extent == AT_EXTENT_HOME || at_slot_extent(slot) != AT_NO_EXTENT)
        return;
    if (at_extent_remove_unless_needed(op, extent))
        FOR_EACH_SLOT (other, number, at_own_tables(op))
            if (RELAXED_LOAD(&other->extent) == extent)
                RELEASE_STORE(&other->extent, AT_EXTENT_HOME);
    RELEASE_STORE(&slot->extent, AT_EXTENT_HOME);
}

/* Looking at all of thousands for each would be quadratic. They were filled in order, mostly. */
#define SLOTS_TO_COMPARE 512

static void choose_returned(at_queue_op *op, bool wants_doomed) {
    uint64_t *likely = &op->user->likely_returned, rank = 0, compared = 0;
    uint64_t first = at_slot_in(at_own_tables(op), *likely) ? *likely : 0, number = first;
    *likely = 0;
    do {
        at_slot *slot = at_slot_in(at_own_tables(op), number);
        uint64_t state = ORDERED_LOAD(&slot->state);
        if (!at_slot_is_returned(state) || at_slot_is_doomed(slot, state) != wants_doomed)
            continue;
        if (!op->source.slot)
            *likely = number;
        else if (at_ahead(rank, RELAXED_LOAD(&slot->rank)) <= 0)
            continue;
        at_address at = {RELAXED_LOAD(&slot->extent), RELAXED_LOAD(&slot->start),
                         RELAXED_LOAD(&slot->position)};
        op->source = (at_held){slot, number, state, at, at_slot_deliveries(slot, state)};
        rank = RELAXED_LOAD(&slot->rank);
    } while ((number = going_round(op, number)) != first &&
             (compared += op->source.slot != NULL) < SLOTS_TO_COMPARE);
}

at_queue_status at_slots_find_returned(at_queue_op *op, bool must_review) {
    at_ledger *ledger = op->user->ledger;
    at_queue_status status;
    uint64_t until_due = RELAXED_LOAD(&ledger->review_due) - at_os_now_ns();
    if ((must_review || until_due > AT_MOST_BETWEEN_REVIEWS_NS) &&
        (status = at_slots_review(op)) != AT_QUEUE_OK)
        return status;
    bool wants_doomed = op->options & AT_TAKE_DOOMED;
    if (!(op->options & (AT_TAKE_DOOMED | AT_TAKE_PAST_DOOMED)) &&
        RELAXED_LOAD(&ledger->has_doomed))
        return AT_QUEUE_DOOMED;
    _Atomic uint64_t *hint = wants_doomed ? &ledger->has_doomed : &ledger->has_returned;
    if (!wants_doomed && !ORDERED_LOAD(hint))
        return AT_QUEUE_WAIT;
    if ((status = at_tables_map(op, at_own_tables(op))) != AT_QUEUE_OK)
        return status;
    /* A holder sets the hint after its slot, so one that this scan misses sets it again. */
    ORDERED_STORE(hint, false);
    choose_returned(op, wants_doomed);
    if (op->source.slot && !wants_doomed)
        ORDERED_STORE(hint, true);
    return op->source.slot ? AT_QUEUE_OK : AT_QUEUE_WAIT;
}

at_queue_status at_slots_find_free(at_queue_op *op) {
    if (op->source.slot && at_slot_left(op->source.state) == 1) {
        op->held.slot = op->source.slot;
        op->held.number = op->source.number;
        return AT_QUEUE_OK;
    }
    at_tables *tables = at_own_tables(op);
    at_queue_status status = at_tables_map(op, tables);
    if (status != AT_QUEUE_OK)
        return status;
    uint64_t first = likely_free(op), number = first;
    while (ORDERED_LOAD(&at_slot_in(tables, number)->state))
        if ((number = going_round(op, number)) == first)
            return AT_QUEUE_NO_ROOM;
    RELAXED_STORE(&op->user->likely_free, number);
    op->held.number = number;
    op->held.slot = at_slot_in(tables, number);
    at_slot_settle(op, op->held.slot);
    return AT_QUEUE_OK;
}

/* Fills in `held`, and gives the slot's limit. Only a failure of this delivery can reach that. */
static uint64_t describe_held(at_queue_op *op) {
    at_held *held = &op->held, *source = &op->source;
    bool is_doomed = op->options & AT_TAKE_DOOMED;
    held->state = op->count * AT_SLOT_ONE_MESSAGE | at_token_if_taken();
    held->deliveries = source->slot ? source->deliveries + !is_doomed : 1;
    if (held->number >> AT_SLOT_LEVEL_SHIFT)
        op->user->slots_held[held->number >> AT_SLOT_LEVEL_SHIFT]++;
    return is_doomed || op->limit < held->deliveries ? held->deliveries : op->limit;
}

/* The last message of a returned slot is taken where it is, and so needs no room. A death before
 * the last store at worst goes uncounted. */
static void take_over(at_queue_op *op) {
    at_held *held = &op->held;
    RELEASE_STORE(&held->slot->limit, describe_held(op));
    RELEASE_STORE(&held->slot->state, held->state);
    RELEASE_STORE(&held->slot->deliveries, held->deliveries);
}

/* Each store releases, so that they are made in this order and a sender can trust the fields. */
static void fill(at_queue_op *op) {
    at_held *held = &op->held, *source = &op->source;
    at_slot *slot = held->slot;
    RELEASE_STORE(&slot->limit, describe_held(op));
    RELEASE_STORE(&slot->extent, held->at.extent);
    RELEASE_STORE(&slot->start, held->at.start);
    RELEASE_STORE(&slot->position, held->at.position);
    RELEASE_STORE(&slot->rank, held->at.position);
    RELEASE_STORE(&slot->count, op->count);
    RELEASE_STORE(&slot->deliveries, held->deliveries);
    if (!RELAXED_LOAD(&op->user->ledger->has_slots))
        ORDERED_STORE(&op->user->ledger->has_slots, true);
    at_intent_state(op, held->number + 1, held->state, source->slot ? source->number + 1 : 0,
                    source->slot ? source->state : op->word);
    RELEASE_STORE(&slot->state, held->state);
}

bool at_slots_commit_take(at_queue_op *op) {
    at_held *source = &op->source;
    bool committed = true;
    if (op->held.slot == source->slot)
        return take_over(op), true;
    if (op->held.slot)
        fill(op);
    if (source->slot) {
        RELAXED_STORE(&source->slot->rank, op->cursor.at.position);
        op->user->ledger->handoffs++;
        bool is_last = at_slot_left(source->state) == op->count;
        ORDERED_STORE(&source->slot->state,
                      is_last ? 0 : source->state - op->count * AT_SLOT_ONE_MESSAGE);
    } else
        committed = at_queue_cursor_commit(at_own_end(op), &op->word, &op->cursor);
    if (!committed)
        at_intent_settle(op);
    RELEASE_STORE(&at_own_side(op)->intent.subject, 0);
    if (source->slot)
        at_slot_settle(op, source->slot);
    return committed;
}

/* The caller has stored what ends the slot's keeping of its records. The head's mover commits and
 * then reads the slots, so at least one of the two sees that an extent is no longer needed. */
static bool has_left_its_extent(at_queue_user *user, const at_held *held) {
    at_bell_ring(&user->queue->moved[AT_CONSUMER]);
    if (ORDERED_LOAD(&user->ledger->is_awaited))
        at_bell_ring_all(&user->queue->moved[AT_PRODUCER]);
    at_queue_cursor head = {0};
    if (held->at.extent != AT_EXTENT_HOME)
        at_queue_cursor_read(&user->queue->end[AT_CONSUMER], &head);
    return head.at.extent != held->at.extent;
}

static void uncount(at_queue_user *user, const at_held *held) {
    if (held->number >> AT_SLOT_LEVEL_SHIFT)
        user->slots_held[held->number >> AT_SLOT_LEVEL_SHIFT]--;
}

bool at_held_forget(at_queue_user *user, const at_held *held) {
    uncount(user, held);
    return has_left_its_extent(user, held);
}

bool at_held_finish(at_queue_user *user, const at_held *held) {
    ORDERED_STORE(&held->slot->state, 0);
    RELAXED_STORE(&user->likely_free, held->number);
    return at_held_forget(user, held);
}

bool at_held_claim(at_queue_user *user, const at_held *held) {
    ORDERED_STORE(&held->slot->limit, 0);
    return has_left_its_extent(user, held);
}

void at_held_return(at_queue_user *user, const at_held *held, uint64_t left, bool has_failed) {
    uint64_t holder = has_failed ? AT_SLOT_FAILED : AT_SLOT_RETURNED;
    ORDERED_STORE(&held->slot->state, left * AT_SLOT_ONE_MESSAGE | holder);
    uncount(user, held);
    ORDERED_STORE(&user->ledger->has_returned, true);
    at_bell_ring_all(&user->queue->moved[AT_PRODUCER]);
}

void at_held_tidy(at_queue_user *user, const at_held *held) {
    at_queue_op op = {.user = user, .side = AT_CONSUMER, .pacer = &(at_pacer){0}};
    if (at_queue_op_lock(&op) != AT_QUEUE_OK) {
        RELAXED_STORE(&user->ledger->review_due, 0); /* The next receiver sees to it. */
        return;
    }
    at_slot *slot = at_tables_map(&op, at_own_tables(&op)) == AT_QUEUE_OK
                        ? at_slot_in(at_own_tables(&op), held->number)
                        : NULL;
    if (slot)
        at_slot_settle(&op, slot);
    at_queue_cancel(&op);
}

void at_queue_remove_file(const at_queue_user *user, const char *name) {
    at_os_remove_inside(at_folder_of(user, AT_EXTENT_HOME).path, name);
}
