/* A sender's side of queue.h: the bounds, claims, room in the last extent, and growing. */
#include "slots.h"

/* A sender claims room once it has waited this long. Until then, whoever is quickest goes first. */
#define CLAIM_AFTER_NS 10000000
/* A sleeping sender renews its claim every 200 ms. */
#define CLAIM_LAPSES_NS 450000000
/* Below this size, a message's share of a new extent costs less than any wait. */
#define LEAST_WORTH_WAITING (16 << 10)
/* With room for this many messages, a sender and a receiver can both be copying all the time. */
#define STREAM_MESSAGES 3
/* An extent beyond this size was made for large messages, and is left once they have stopped. */
#define LARGE_EXTENT (8 << 20)
#define LARGE_SHARE 16
#define MESSAGES_PER_CLOCK_READ 16

/* Whether another sender, who has waited longer than this one, has a claim that stands. */
static bool must_yield(at_queue_side *side, uint64_t waiting_since) {
    uint64_t since = RELAXED_LOAD(&side->claim_since);
    return since && !(waiting_since && waiting_since <= since) &&
           at_os_now_ns() - RELAXED_LOAD(&side->claim_renewed) < CLAIM_LAPSES_NS;
}

bool at_queue_admits(const at_queue_user *user, const at_queue_cursor *head,
                     const at_queue_cursor *tail, uint64_t bytes, uint64_t waiting_since) {
    at_bounds bounds = at_queue_bounds(user);
    at_queue_side *side = &user->queue->side[AT_PRODUCER];
    uint64_t messages = tail->messages - head->messages + 1;
    bytes += tail->bytes - head->bytes;
    if (must_yield(side, waiting_since)) {
        messages++;
        bytes += RELAXED_LOAD(&side->claim_bytes);
    }
    return (!bounds.max_count || messages <= bounds.max_count) &&
           (!bounds.capacity || bytes <= bounds.capacity);
}

static void claim(at_queue_op *op, uint64_t bytes) {
    at_queue_side *side = at_own_side(op);
    if (!op->waiting_since || must_yield(side, op->waiting_since))
        return;
    uint64_t now = at_os_now_ns();
    if (now - op->waiting_since < CLAIM_AFTER_NS)
        return;
    RELAXED_STORE(&side->claim_bytes, bytes);
    RELAXED_STORE(&side->claim_renewed, now);
    RELAXED_STORE(&side->claim_since, op->waiting_since);
}

void at_queue_withdraw(void *shared, uint64_t waiting_since) {
    at_queue *queue = shared;
    if (atomic_compare_exchange_strong_explicit(&queue->side[AT_PRODUCER].claim_since,
                                                &waiting_since, 0, memory_order_seq_cst,
                                                memory_order_seq_cst))
        at_bell_ring_all(&queue->moved[AT_CONSUMER]);
}

/* How many bytes are skipped before `span` contiguous ones, or -1 if the extent has no such room.
 */
static int64_t skip_before(const at_queue_op *op, const at_window *window, uint64_t span) {
    at_address at = op->cursor.at;
    uint64_t left = window->size - window->offset, skip = span > left ? left : 0;
    /* An extent on disk is written once, so that the queue soon tries shared memory again. */
    if (skip && at.extent & AT_EXTENT_ON_DISK)
        return -1;
    uint64_t floor = op->user->view[AT_PRODUCER].floor;
    uint64_t used = at.position - (at_ahead(floor, at.start) > 0 ? floor : at.start);
    return used <= window->size && skip + span <= window->size - used ? (int64_t)skip : -1;
}

static void skip_to_start(at_queue_op *op, at_window *window, int64_t skip) {
    if (skip) {
        at_record_start(op, window->bytes + window->offset, AT_QUEUE_SKIP, 0);
        op->cursor.at.position += (uint64_t)skip;
        window->offset = 0;
    }
}

/* A queue that is never quite empty would otherwise keep such an extent for good. */
static bool is_needlessly_large(at_queue_op *op, const at_window *window, uint64_t span) {
    _Atomic uint64_t *large_at = &at_own_side(op)->large_at;
    return window->size > LARGE_EXTENT && op->cursor.at.extent != AT_EXTENT_HOME &&
           span < window->size / LARGE_SHARE &&
           op->cursor.messages % MESSAGES_PER_CLOCK_READ == 0 &&
           at_os_now_ns() - RELAXED_LOAD(large_at) > AT_STREAM_GAP_NS;
}

static void note_growth(at_queue_op *op) {
    at_queue *queue = op->user->queue;
    uint64_t extent = op->cursor.at.extent;
    uint64_t now = at_os_now_ns();
    if (op->user->view[AT_PRODUCER].peer.at.extent != extent) /* This is a backlog. */
        RELAXED_STORE(&queue->streaming_at, 0);
    else if (extent == AT_EXTENT_HOME && now - RELAXED_LOAD(&queue->shrunk_at) < AT_STREAM_GAP_NS)
        RELAXED_STORE(&queue->streaming_at, now);
}

/* Links a new extent. Receivers learn of it only through the commit of its first message. */
static at_queue_status grow(at_queue_op *op, at_window *window, uint64_t span) {
    if (op->user->shape.from_version_1 && op->cursor.at.extent == AT_EXTENT_HOME) {
        int64_t skip = skip_before(op, window, AT_LINK_SPAN);
        if (skip < 0)
            return AT_QUEUE_WAIT;
        skip_to_start(op, window, skip);
    }
    if (window->size - window->offset < AT_LINK_SPAN)
        return AT_QUEUE_CORRUPT;
    if (!op->growth.bytes) {
        op->worth_waiting = span >= LEAST_WORTH_WAITING && span <= window->size / STREAM_MESSAGES &&
                            op->user->view[AT_PRODUCER].peer.at.extent == op->cursor.at.extent &&
                            !(op->cursor.at.extent & AT_EXTENT_ON_DISK);
        return AT_QUEUE_NO_ROOM;
    }
    note_growth(op);
    uint64_t position = op->cursor.at.position + AT_LINK_SPAN;
    at_address next = {0, position, position};
    at_queue_status status = at_extent_make(op, span + AT_LINK_SPAN, &next.extent);
    if (status != AT_QUEUE_OK ||
        (status = at_link_write(op, window->bytes + window->offset, next)) != AT_QUEUE_OK)
        return status;
    op->cursor.at = next;
    return at_extent_window(op, window);
}

at_queue_status at_queue_find_room(at_queue_op *op) {
    if (op->word & AT_QUEUE_IS_SHUT)
        return AT_QUEUE_SHUT;
    at_queue_user *user = op->user;
    const at_queue_cursor *head = &user->view[AT_PRODUCER].peer;
    at_bounds bounds = at_queue_bounds(user);
    uint64_t bytes = at_queue_charge(bounds.capacity, op->length);
    bool has_charge = bounds.capacity != user->shape.capacity &&
                      bytes != at_queue_charge(user->shape.capacity, op->length);
    uint64_t span = at_queue_span(op->length) + has_charge * sizeof bytes;
    if (op->subject) { /* A dead letter had its room before, so no bound holds it back. */
        if (user->queue == user->main &&
            at_ahead(op->subject, RELAXED_LOAD(&user->ledger->letters_gone)) <= 0)
            return AT_QUEUE_OVERTAKEN;
        /* Nothing may fail between the commit and the freeing of the slot. */
        if (op->subject_state && at_tables_map(op, at_own_tables(op)) != AT_QUEUE_OK)
            return AT_QUEUE_FAILED;
    } else if (bounds.capacity || bounds.max_count) {
        RELAXED_STORE(&at_own_side(op)->last_bytes, bytes);
        if (!at_queue_admits(user, head, &op->cursor, bytes, op->waiting_since)) {
            if (op->pacer)
                at_pace_look(op->pacer);
            if (!at_queue_op_look(op))
                return AT_QUEUE_CORRUPT;
            if (!at_queue_admits(user, head, &op->cursor, bytes, op->waiting_since)) {
                claim(op, bytes);
                return AT_QUEUE_WAIT;
            }
        }
    }
    at_window window;
    at_queue_status status = at_extent_window(op, &window);
    if (status != AT_QUEUE_OK)
        return status;
    int64_t skip = skip_before(op, &window, span + AT_LINK_SPAN);
    if (skip < 0) {
        if (!at_queue_op_look(op))
            return AT_QUEUE_CORRUPT;
        uint64_t floor = head->at.position;
        if ((status = at_slots_find_floor(op, &floor)) != AT_QUEUE_OK)
            return status;
        user->view[AT_PRODUCER].floor = floor;
        skip = skip_before(op, &window, span + AT_LINK_SPAN);
    }
    if (skip >= 0 && !is_needlessly_large(op, &window, span))
        skip_to_start(op, &window, skip);
    else if ((status = grow(op, &window, span)) != AT_QUEUE_OK)
        return status;
    if (window.size > LARGE_EXTENT && span >= window.size / LARGE_SHARE)
        RELAXED_STORE(&at_own_side(op)->large_at, at_os_now_ns());
    char *record = window.bytes + window.offset;
    at_queue_kind kind = op->kind | (has_charge ? AT_QUEUE_HAS_CHARGE : 0);
    op->payload = at_record_start(op, record, kind, op->length);
    if (has_charge)
        at_extent_write(op, record + span - sizeof bytes, &bytes, sizeof bytes);
    op->cursor.messages++;
    op->cursor.bytes += bytes;
    op->cursor.at.position += span;
    return AT_QUEUE_OK;
}
