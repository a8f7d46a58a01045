#include "latest.h"

/* The horizon runs up to this far ahead, so that short messages share the cost of its fence. */
#define HORIZON_STRIDE 16384

/* A latest subscriber may not yet have heard of the loss that came before the newest message. */
static void mark_cut(at_broadcast *shared, uint64_t tail, uint64_t newest) {
    uint64_t cut = atomic_load_explicit(&shared->cut, memory_order_seq_cst);
    uint64_t spare = atomic_load_explicit(&shared->spare, memory_order_relaxed);
    if (cut <= newest || cut <= spare)
        atomic_store_explicit(&shared->cut_before_newest, cut, memory_order_seq_cst);
    atomic_store_explicit(&shared->cut, tail + 1, memory_order_seq_cst);
}

at_status at_publisher_claim(at_publisher *publisher, at_broadcast *shared, uint64_t capacity) {
    at_role_claimed claimed;
    at_status status = at_role_claim(&shared->role, false, &claimed);
    if (status != AT_OK)
        return status;
    uint64_t tail = atomic_load_explicit(&shared->tail, memory_order_seq_cst);
    uint64_t newest = atomic_load_explicit(&shared->newest, memory_order_relaxed);
    uint64_t horizon = atomic_load_explicit(&shared->horizon, memory_order_relaxed);
    if (tail % sizeof(at_post) || tail > INT64_MAX || newest > tail || horizon > tail + capacity) {
        atomic_store_explicit(&shared->role, claimed.previous, memory_order_seq_cst);
        return AT_CORRUPT;
    }
    if (claimed.follows_loss)
        mark_cut(shared, tail, newest);
    *publisher = (at_publisher){
        .shared = shared,
        .capacity = capacity,
        .role = claimed.role,
        .tail = tail,
        .offset = tail % capacity,
        .count = atomic_load_explicit(&shared->count, memory_order_relaxed),
        .newest = newest,
        .horizon = horizon,
        .spare_needed_until = tail, /* A lost publisher may have used it and left no sign. */
        .after_cut = atomic_load_explicit(&shared->cut, memory_order_seq_cst) == tail + 1,
    };
    at_latest_cancel_turns(shared);
    atomic_store_explicit(&shared->unfenced, 0, memory_order_seq_cst);
    at_bell_ring(&shared->published);
    return AT_OK;
}

void at_publisher_release(at_publisher *publisher, bool on_purpose) {
    if (!at_publisher_is_ours(publisher))
        return;
    at_role_give_up(&publisher->shared->role, publisher->role, on_purpose);
    at_bell_ring(&publisher->shared->published);
}

/* The publisher's half of the handshake in broadcast.h. Its loads also acquire what subscribers
 * released by moving their cursors or leaving. */
static at_status scan_slots(at_publisher *publisher) {
    at_broadcast *shared = publisher->shared;
    uint64_t least = publisher->tail;
    atomic_store_explicit(&shared->tail, publisher->tail, memory_order_seq_cst);
    uint32_t used = atomic_load_explicit(&shared->slots_used, memory_order_seq_cst);
    if (used > AT_SLOTS)
        return AT_CORRUPT;
    for (uint32_t index = 0; index < used; index++) {
        at_subscriber_slot *slot = &shared->slots[index];
        if (!(atomic_load_explicit(&slot->member, memory_order_seq_cst) & AT_MEMBER_HAS_CURSOR))
            continue;
        uint64_t cursor = atomic_load_explicit(&slot->cursor, memory_order_seq_cst);
        if (cursor > publisher->tail)
            return AT_CORRUPT;
        if (cursor < least) {
            least = cursor;
            publisher->slowest = index;
        }
    }
    publisher->limit = least + publisher->capacity;
    publisher->room = at_min(publisher->limit, publisher->horizon);
    return AT_OK;
}

static at_status check_limit(at_publisher *publisher, uint64_t end) {
    if (end > publisher->limit && scan_slots(publisher) != AT_OK)
        return AT_CORRUPT;
    return end > publisher->limit ? AT_WAIT : AT_OK;
}

static at_status make_room(at_publisher *publisher, uint64_t end) {
    at_status status = check_limit(publisher, end);
    if (status != AT_OK)
        return status;
    if (end > publisher->horizon) {
        /* Running ahead must not cost latest subscribers the newest record. */
        uint64_t newest = publisher->newest ? publisher->newest - 1 : publisher->tail;
        uint64_t ahead = at_min(end + HORIZON_STRIDE, newest + publisher->capacity);
        publisher->horizon = ahead > end ? ahead : end;
        at_latest_announce(&publisher->shared->horizon, publisher->horizon);
    }
    publisher->room = at_min(publisher->limit, publisher->horizon);
    return AT_OK;
}

/* Sends the message by way of the spare, if that is out of use. AT_WAIT if an ordinary subscriber
 * is in the way, and AT_BUSY if latest ones are, for whom the publisher does not wait. */
static at_status divert(at_publisher *publisher, at_message *message) {
    uint64_t spare = atomic_load_explicit(&publisher->shared->spare, memory_order_relaxed);
    if (spare && spare >= publisher->newest)
        return AT_BUSY;
    at_status status = check_limit(publisher, publisher->spare_needed_until + publisher->capacity);
    if (status != AT_OK ||
        (status = make_room(publisher, publisher->tail + sizeof(at_post))) != AT_OK)
        return status;
    if (!at_latest_start_turn(publisher))
        return AT_BUSY;
    message->in_spare = true;
    message->position = publisher->tail;
    message->offset = publisher->offset;
    return AT_OK;
}

static void write_header(at_publisher *publisher, uint64_t offset, uint64_t format) {
    at_post *post = at_post_at(publisher->shared, offset);
    atomic_store_explicit(&post->format, format, memory_order_relaxed);
    atomic_store_explicit(&post->number, publisher->count + 1, memory_order_relaxed);
}

static inline at_status reserve_now(at_publisher *publisher, at_message *message) {
    at_broadcast *shared = publisher->shared;
    uint64_t format = message->length << AT_POST_LENGTH_SHIFT | message->kind |
                      (publisher->after_cut ? AT_POST_AFTER_CUT : 0);
    uint64_t span = at_post_span(message->length), left = publisher->capacity - publisher->offset;
    message->in_spare = false;
    message->position = publisher->tail + (span > left ? left : 0);
    message->offset = span > left ? 0 : publisher->offset;
    uint64_t end = message->position + span;
    /* Such a message would have to wait for whichever ordinary subscriber keeps the spare in use.
     */
    bool covers_newest = publisher->newest && end > publisher->newest - 1 + publisher->capacity;
    at_status status;
    if (covers_newest ||
        at_turn_wanting(atomic_load_explicit(&shared->turns, memory_order_relaxed))) {
        status = divert(publisher, message);
        if (status == AT_CORRUPT || (status == AT_WAIT && covers_newest))
            return status;
    }
    if (!message->in_spare && end > publisher->room &&
        (status = make_room(publisher, end)) != AT_OK)
        return status;
    if (message->position != publisher->tail)
        write_header(publisher, publisher->offset, AT_POST_SKIP);
    uint64_t home = message->offset;
    if (message->in_spare) {
        write_header(publisher, home, format |= AT_POST_IN_SPARE);
        home = publisher->capacity;
    }
    write_header(publisher, home, format);
    message->payload = at_post_payload(shared, home, message->length);
    return AT_OK;
}

at_status at_publisher_reserve(at_publisher *publisher, at_message *message, bool patient) {
    uint64_t deadline = 0;
    at_status status;
    do
        status = reserve_now(publisher, message);
    while (status == AT_WAIT && patient && at_spin(&publisher->pacer, &deadline));
    if (status == AT_OK && deadline)
        at_spin_paid(&publisher->pacer);
    return status;
}

at_status at_publisher_reserve_or_drop(at_publisher *publisher, at_message *message) {
    at_status status;
    while ((status = at_publisher_reserve(publisher, message, false)) == AT_WAIT) {
        at_subscriber_slot *slot = &publisher->shared->slots[publisher->slowest];
        uint64_t member = atomic_load_explicit(&slot->member, memory_order_seq_cst);
        if (!(member & AT_MEMBER_HAS_CURSOR)) /* It has just left. */
            continue;
        if (at_token_alive(member >> AT_MEMBER_TOKEN_SHIFT))
            break;
        /* If this fails, a newcomer has taken the slot, and must keep it. */
        atomic_compare_exchange_strong_explicit(&slot->member, &member, 0, memory_order_seq_cst,
                                                memory_order_seq_cst);
    }
    return status;
}

/* The tail comes first, so a death in between never shows a latest subscriber a record that a
 * successor would write over. The stores release to at_subscriber_find. */
void at_publisher_commit(at_publisher *publisher, const at_message *message) {
    at_broadcast *shared = publisher->shared;
    publisher->tail = message->position + at_message_span(message);
    publisher->offset = at_offset_after(message, publisher->capacity);
    publisher->newest = message->position + 1;
    publisher->after_cut = false;
    atomic_store_explicit(&shared->tail, publisher->tail, memory_order_release);
    atomic_store_explicit(&shared->count, ++publisher->count, memory_order_relaxed);
    if (message->in_spare) {
        publisher->spare_needed_until = publisher->tail;
        atomic_store_explicit(&shared->spare, publisher->newest, memory_order_release);
    }
    at_store_and_ring(&shared->newest, publisher->newest, &shared->published, &shared->unfenced,
                      &publisher->streak);
}
