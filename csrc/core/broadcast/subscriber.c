#include "latest.h"

static bool try_slot(at_subscriber_slot *slot, uint64_t member) {
    uint64_t previous = atomic_load_explicit(&slot->member, memory_order_seq_cst);
    while (!at_token_alive(previous >> AT_MEMBER_TOKEN_SHIFT))
        if (atomic_compare_exchange_strong_explicit(&slot->member, &previous, member,
                                                    memory_order_seq_cst, memory_order_seq_cst))
            return true;
    return false;
}

static at_subscriber_slot *take_slot(at_broadcast *shared, uint64_t member) {
    uint32_t index = 0;
    while (!try_slot(&shared->slots[index], member))
        if (++index == AT_SLOTS)
            return NULL;
    uint32_t used = atomic_load_explicit(&shared->slots_used, memory_order_seq_cst);
    while (used <= index &&
           !atomic_compare_exchange_weak_explicit(&shared->slots_used, &used, index + 1,
                                                  memory_order_seq_cst, memory_order_seq_cst)) {
    }
    return &shared->slots[index];
}

static void set_member(at_subscriber *subscriber, uint64_t member) {
    subscriber->member = member;
    atomic_store_explicit(&subscriber->slot->member, member, memory_order_seq_cst);
}

/* This acquires what at_publisher_commit released. The bell's handshake is with `newest`, which is
 * stored after the tail, and so has to be read before it. */
static uint64_t read_tail(at_broadcast *shared) {
    (void)atomic_load_explicit(&shared->newest, memory_order_seq_cst);
    return atomic_load_explicit(&shared->tail, memory_order_seq_cst);
}

/* The joiner's half of the handshake in broadcast.h. */
static void start_at_tail(at_subscriber *subscriber) {
    _Atomic uint64_t *cursor = &subscriber->slot->cursor;
    atomic_store_explicit(cursor, read_tail(subscriber->shared), memory_order_seq_cst);
    set_member(subscriber, subscriber->member | AT_MEMBER_HAS_CURSOR);
    subscriber->position = subscriber->tail = read_tail(subscriber->shared);
    subscriber->offset = subscriber->position % subscriber->capacity;
    atomic_store_explicit(cursor, subscriber->position, memory_order_seq_cst);
}

at_status at_subscriber_join(at_subscriber *subscriber, at_broadcast *shared, uint64_t capacity,
                             bool latest) {
    uint64_t member = at_token() << AT_MEMBER_TOKEN_SHIFT;
    if (!member)
        return AT_NO_TOKEN;
    at_subscriber_slot *slot = take_slot(shared, member);
    if (!slot)
        return AT_BUSY;
    *subscriber = (at_subscriber){
        .shared = shared,
        .slot = slot,
        .capacity = capacity,
        .member = member,
        .cut_reported = atomic_load_explicit(&shared->cut, memory_order_seq_cst),
        .is_latest = latest,
        .pacer.extra_ns = latest ? 0 : AT_SPIN_FAN_OUT_NS,
        .latest.number = atomic_load_explicit(&shared->count, memory_order_relaxed),
    };
    atomic_store_explicit(&slot->unfenced, 0, memory_order_seq_cst);
    if (!latest)
        start_at_tail(subscriber);
    if (subscriber->position % sizeof(at_post)) {
        at_subscriber_leave(subscriber);
        return AT_CORRUPT;
    }
    /* Only now does it count, so that whoever has counted it can be sure of reaching it. */
    set_member(subscriber, subscriber->member | AT_MEMBER_JOINED);
    at_bell_ring(&slot->moved);
    at_bell_ring(&shared->joined);
    return AT_OK;
}

void at_subscriber_leave(at_subscriber *subscriber) {
    if (!at_subscriber_is_ours(subscriber))
        return;
    set_member(subscriber, 0);
    at_bell_ring(&subscriber->slot->moved);
}

static bool is_cut_unreported(const at_subscriber *subscriber) {
    return subscriber->cut_reported != subscriber->position + 1;
}

static at_status refresh_tail(at_subscriber *subscriber) {
    uint64_t tail = read_tail(subscriber->shared);
    if (tail - subscriber->position > subscriber->capacity)
        return AT_CORRUPT;
    if ((subscriber->tail = tail) != subscriber->position)
        return AT_OK;
    uint64_t cut = atomic_load_explicit(&subscriber->shared->cut, memory_order_seq_cst);
    return cut == tail + 1 && is_cut_unreported(subscriber) ? AT_CUT : AT_WAIT;
}

static uint64_t format_at(at_broadcast *shared, uint64_t offset) {
    return atomic_load_explicit(&at_post_at(shared, offset)->format, memory_order_relaxed);
}

static inline at_status peek_next(at_subscriber *subscriber, at_message *message) {
    if (subscriber->position == subscriber->tail) {
        at_status status = refresh_tail(subscriber);
        if (status != AT_OK)
            return status;
    }
    message->position = subscriber->position;
    message->offset = subscriber->offset;
    uint64_t format = format_at(subscriber->shared, message->offset);
    if (format == AT_POST_SKIP) {
        message->position += subscriber->capacity - message->offset;
        format = format_at(subscriber->shared, message->offset = 0);
    }
    if (!at_message_parse(subscriber->shared, subscriber->capacity, format, message) ||
        message->position + at_message_span(message) > subscriber->tail)
        return AT_CORRUPT;
    return format & AT_POST_AFTER_CUT && is_cut_unreported(subscriber) ? AT_CUT : AT_OK;
}

at_status at_subscriber_find(at_subscriber *subscriber, at_message *message, bool patient) {
    uint64_t deadline = 0;
    at_status status;
    do
        status = subscriber->is_latest ? at_latest_peek(subscriber, message)
                                       : peek_next(subscriber, message);
    while (status == AT_WAIT && patient && at_spin(&subscriber->pacer, &deadline));
    if (status == AT_OK && deadline)
        at_spin_paid(&subscriber->pacer);
    return status;
}

at_status at_subscriber_find_or_explain(at_subscriber *subscriber, at_message *message) {
    at_broadcast *shared = subscriber->shared;
    at_status status = at_subscriber_find(subscriber, message, false);
    if (status == AT_WAIT) {
        uint64_t role;
        at_status publisher = at_role_examine(&shared->role, &role);
        if (publisher == AT_WAIT || publisher == AT_BUSY)
            return AT_WAIT;
        status = at_subscriber_find(subscriber, message, false); /* It may have published since. */
        uint64_t tail = read_tail(shared);
        /* With a successor this may not be where the stream stopped. Its claim rings the bell. */
        if (status == AT_WAIT &&
            role == atomic_load_explicit(&shared->role, memory_order_seq_cst)) {
            subscriber->reported_peer = at_role_generation(role);
            if (publisher == AT_LOST)
                subscriber->cut_reported = tail + 1;
            return publisher;
        }
    }
    if (status != AT_CUT)
        return status;
    subscriber->reported_peer =
        UINT32_MAX; /* It is not the present publisher, who stored the cut. */
    subscriber->cut_reported =
        (subscriber->is_latest ? message->position : subscriber->position) + 1;
    return AT_LOST;
}

bool at_subscriber_has_news(const at_subscriber *subscriber) {
    at_subscriber copy = *subscriber;
    return copy.is_latest ? at_latest_is_ready(&copy)
                          : peek_next(&copy, &(at_message){0}) != AT_WAIT;
}

bool at_subscriber_is_ready(const at_subscriber *subscriber) {
    if (at_subscriber_has_news(subscriber))
        return true;
    uint64_t role;
    at_status publisher = at_role_examine(&subscriber->shared->role, &role);
    return publisher != AT_WAIT && publisher != AT_BUSY;
}

/* This releases to the publisher's scan. */
void at_subscriber_advance(at_subscriber *subscriber, const at_message *message) {
    subscriber->position = message->position + at_message_span(message);
    subscriber->offset = at_offset_after(message, subscriber->capacity);
    at_subscriber_slot *slot = subscriber->slot;
    at_store_and_ring(&slot->cursor, subscriber->position, &slot->moved, &slot->unfenced,
                      &subscriber->streak);
}
