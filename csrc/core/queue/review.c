/* What the dead have left in the slots of slots.h, and counting those slots. */
#include "slots.h"

/* Reviews come as often as they can within about a hundredth of the time. */
#define LEAST_BETWEEN_REVIEWS_NS 200000
#define TIME_FOR_EACH_REVIEWED 100

/* Asking whether a token lives is a system call, and one process may hold thousands of slots. */
typedef struct {
    uint64_t token[64];
    bool lives[64];
} Answers;

static bool is_abandoned(Answers *answers, uint64_t state) {
    uint64_t token = at_slot_holder(state), at = token * UINT64_C(0x9e3779b97f4a7c15) >> 58;
    if (!state || at_slot_is_returned(state))
        return false;
    if (answers->token[at] != token) {
        answers->token[at] = token;
        answers->lives[at] = at_token_alive(token);
    }
    return !answers->lives[at];
}

static bool swap(_Atomic uint64_t *word, uint64_t from, uint64_t to) {
    return atomic_compare_exchange_strong_explicit(word, &from, to, memory_order_seq_cst,
                                                   memory_order_seq_cst);
}

void at_intent_state(at_queue_op *op, uint64_t subject, uint64_t state, uint64_t source,
                     uint64_t before) {
    at_intent *intent = &at_own_side(op)->intent;
    RELAXED_STORE(&intent->state, state);
    RELAXED_STORE(&intent->source, source);
    RELAXED_STORE(&intent->before, before);
    RELEASE_STORE(&intent->subject, subject);
}

static bool is_committed(at_queue *queue, at_side side, const at_tables *tables) {
    at_intent *intent = &queue->side[side].intent;
    at_slot *source = at_slot_in(tables, RELAXED_LOAD(&intent->source) - 1);
    uint64_t now = source ? ORDERED_LOAD(&source->state) : at_end_word(&queue->end[side]);
    return (now ^ RELAXED_LOAD(&intent->before)) & ~AT_QUEUE_IS_SHUT;
}

at_queue_status at_intent_settle(at_queue_op *op) {
    at_intent *intent = &at_own_side(op)->intent;
    at_tables *tables = at_own_tables(op);
    uint64_t subject = RELAXED_LOAD(&intent->subject);
    bool is_put = op->side == AT_PRODUCER;
    bool is_requeue = is_put && op->user->queue == op->user->main;
    if (!subject)
        return AT_QUEUE_OK;
    at_queue_status status = is_requeue ? AT_QUEUE_OK : at_tables_map(op, tables);
    at_slot *slot = is_requeue ? NULL : at_slot_in(tables, subject - 1);
    if (status != AT_QUEUE_OK && !(is_put && slot)) /* A burial needs no later table. */
        return status;
    bool committed = is_committed(op->user->queue, op->side, tables);
    if (is_requeue && committed)
        ORDERED_STORE(&op->user->ledger->letters_gone, subject);
    else if (slot && committed == is_put) /* It may have been freed, and have a new holder. */
        swap(&slot->state, RELAXED_LOAD(&intent->state), 0);
    RELEASE_STORE(&intent->subject, 0);
    return AT_QUEUE_OK;
}

/* Whether the slot's dead holder was burying it, and nobody has settled that yet. */
static bool may_be_buried(const at_queue_user *user, uint64_t number) {
    at_queue *letters = &user->ledger->letters;
    _Atomic uint64_t *subject = &letters->side[AT_PRODUCER].intent.subject;
    if (ORDERED_LOAD(subject) != number + 1)
        return false;
    at_queue_user other = {
        .queue = letters, .main = user->main, .ledger = user->ledger, .shape = user->shape};
    at_queue_op op = {.user = &other, .side = AT_PRODUCER};
    if (at_queue_op_lock(&op) == AT_QUEUE_OK)
        at_queue_cancel(&op);
    at_queue_leave(&other);
    return ORDERED_LOAD(subject) == number + 1;
}

static bool dies_with_its_holder(at_slot *slot) {
    uint64_t limit = ORDERED_LOAD(&slot->limit);
    return !limit || limit == AT_NO_SECOND_DELIVERY;
}

/* The state has changed if the holder let go of the slot, and only then exited. */
static void take_back(at_queue_user *user, at_slot *slot, uint64_t number, uint64_t state) {
    if (may_be_buried(user, number))
        return;
    if (!dies_with_its_holder(slot))
        swap(&slot->state, state, state - at_slot_holder(state) + AT_SLOT_FAILED);
    else if (ORDERED_LOAD(&slot->state) == state) {
        user->ledger->losses++;
        ORDERED_STORE(&slot->state, 0);
    }
}

at_queue_status at_slots_review(at_queue_op *op) {
    at_queue_user *user = op->user;
    at_queue_status status = at_tables_map(op, at_own_tables(op));
    if (status != AT_QUEUE_OK)
        return status;
    uint64_t began = at_os_now_ns();
    Answers answers = {0};
    bool is_any_used = false, has_returned = false, has_doomed = false;
    op->is_any_held = false;
    FOR_EACH_SLOT (slot, number, at_own_tables(op)) {
        uint64_t state = ORDERED_LOAD(&slot->state);
        if (is_abandoned(&answers, state))
            take_back(user, slot, number, state);
        state = ORDERED_LOAD(&slot->state);
        at_slot_settle(op, slot);
        is_any_used |= state != 0;
        if (at_slot_is_returned(state))
            *(at_slot_is_doomed(slot, state) ? &has_doomed : &has_returned) = true;
        else if (state && ORDERED_LOAD(&slot->limit))
            op->is_any_held = true;
    }
    if (began - RELAXED_LOAD(&user->ledger->table_made_at) > AT_STREAM_GAP_NS)
        at_tables_trim(op);
    if (has_returned && !atomic_exchange(&user->ledger->has_returned, true))
        at_bell_ring_all(&user->queue->moved[AT_PRODUCER]);
    RELAXED_STORE(&user->ledger->has_doomed, has_doomed);
    ORDERED_STORE(&user->ledger->has_slots, is_any_used || at_own_tables(op)->levels > 1);
    RELAXED_STORE(&user->likely_free, 0);
    uint64_t pause = LEAST_BETWEEN_REVIEWS_NS + TIME_FOR_EACH_REVIEWED * (at_os_now_ns() - began);
    pause = pause < AT_MOST_BETWEEN_REVIEWS_NS ? pause : AT_MOST_BETWEEN_REVIEWS_NS;
    RELAXED_STORE(&user->ledger->review_due, began + pause);
    return AT_QUEUE_OK;
}

/* Whether settling an intent would free the slot, so that its message is counted elsewhere. */
static bool is_left_over(const at_queue_user *user, const at_tables *tables, uint64_t number) {
    at_queue *letters = &user->ledger->letters;
    if (ORDERED_LOAD(&letters->side[AT_PRODUCER].intent.subject) == number + 1)
        return is_committed(letters, AT_PRODUCER, tables);
    return ORDERED_LOAD(&user->main->side[AT_CONSUMER].intent.subject) == number + 1 &&
           !is_committed(user->main, AT_CONSUMER, tables);
}

static void count_slot(at_census *census, at_slot *slot, uint64_t state, bool is_dead) {
    if (is_dead && dies_with_its_holder(slot))
        census->losses++;
    else if (!ORDERED_LOAD(&slot->limit))
        census->claims++;
    else if (!is_dead && !at_slot_is_returned(state))
        census->borrowed += at_slot_left(state);
    else
        *(at_slot_is_doomed(slot, state) ? &census->doomed : &census->returned) +=
            at_slot_left(state);
}

at_queue_status at_queue_census(at_queue_op *op, at_census *census) {
    at_ledger *ledger = op->user->ledger;
    at_tables tables = {0};
    at_queue_status status = AT_QUEUE_OK;
    uint64_t handoffs;
    do {
        handoffs = ORDERED_LOAD(&ledger->handoffs);
        *census = (at_census){0};
        if (at_has_slots(op->user) && (status = at_tables_map(op, &tables)) == AT_QUEUE_OK) {
            Answers answers = {0};
            FOR_EACH_SLOT (slot, number, &tables) {
                uint64_t state = ORDERED_LOAD(&slot->state);
                bool is_dead = is_abandoned(&answers, state) && state == ORDERED_LOAD(&slot->state);
                if (state && !(is_dead && is_left_over(op->user, &tables, number)))
                    count_slot(census, slot, state, is_dead);
            }
        }
    } while (status == AT_QUEUE_OK && handoffs != ORDERED_LOAD(&ledger->handoffs));
    census->losses += ORDERED_LOAD(&ledger->losses);
    at_tables_unmap(op->user, &tables, 0);
    return status;
}

at_queue_status at_queue_dismiss_letters(at_queue_user *user, uint64_t count) {
    at_queue_op op = {.user = user, .side = AT_PRODUCER};
    at_queue_status status = at_queue_op_lock(&op);
    if (status != AT_QUEUE_OK)
        return status;
    if (at_ahead(count, RELAXED_LOAD(&user->ledger->letters_gone)) > 0)
        ORDERED_STORE(&user->ledger->letters_gone, count);
    else
        status = AT_QUEUE_OVERTAKEN;
    at_queue_cancel(&op);
    return status;
}
