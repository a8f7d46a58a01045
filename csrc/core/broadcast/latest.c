#include "latest.h"

#include <string.h>

/* A copy checks this often whether it is already torn, and shows that it is making progress. */
#define PIECE_BYTES (256 * 1024)

void at_latest_announce(_Atomic uint64_t *guard, uint64_t value) {
    atomic_store_explicit(guard, value, memory_order_release); /* This pairs with is_nonsense. */
    /* This pairs with the fence in is_intact. A release fence would do in C11, but on x86-64 it
     * does not hold back the non-temporal stores of a large memcpy. */
    atomic_thread_fence(memory_order_seq_cst);
}

static bool readers_have_stalled(at_publisher *publisher) {
    uint64_t progress = atomic_load_explicit(&publisher->shared->progress, memory_order_relaxed);
    uint64_t now = at_os_now_ns();
    if (!publisher->progress_seen_ns || progress != publisher->progress) {
        publisher->progress = progress;
        publisher->progress_seen_ns = now;
    }
    return now - publisher->progress_seen_ns > AT_TURN_PATIENCE_NS;
}

bool at_latest_start_turn(at_publisher *publisher) {
    at_broadcast *shared = publisher->shared;
    uint64_t turns = atomic_load_explicit(&shared->turns, memory_order_relaxed);
    uint64_t next;
    do { /* The exchange acquires what at_latest_withdraw released, so no finished copy is spoiled.
          */
        if (at_turn_having(turns) && !readers_have_stalled(publisher))
            return false;
        next = (uint64_t)(at_turn_of(turns) + 1) << AT_TURN_SHIFT |
               at_turn_wanting(turns) * AT_TURN_HAVING;
    } while (!atomic_compare_exchange_weak_explicit(&shared->turns, &turns, next,
                                                    memory_order_acquire, memory_order_relaxed));
    publisher->progress_seen_ns = 0;
    at_latest_announce(&shared->spare, 0);
    return true;
}

void at_latest_cancel_turns(at_broadcast *shared) {
    uint32_t turn = at_turn_of(atomic_load_explicit(&shared->turns, memory_order_relaxed));
    atomic_store_explicit(&shared->turns, (uint64_t)(turn + 2) << AT_TURN_SHIFT,
                          memory_order_relaxed);
}

/* What the subscriber adds to `turns`: AT_TURN_WANTING, AT_TURN_HAVING or nothing. */
static uint64_t share_of(const at_subscriber *subscriber, uint64_t turns) {
    uint32_t since = at_turn_of(turns) - subscriber->latest.turn;
    if (!subscriber->latest.has_asked || since > 1)
        return 0;
    return since ? AT_TURN_HAVING : AT_TURN_WANTING;
}

static uint64_t own_share(const at_subscriber *subscriber) {
    if (!subscriber->latest.has_asked)
        return 0;
    return share_of(subscriber,
                    atomic_load_explicit(&subscriber->shared->turns, memory_order_relaxed));
}

static void ask_for_turn(at_subscriber *subscriber) {
    if (own_share(subscriber))
        return;
    at_broadcast *shared = subscriber->shared;
    subscriber->latest.asked_at = atomic_load_explicit(&shared->newest, memory_order_acquire);
    subscriber->latest.turn = at_turn_of(
        atomic_fetch_add_explicit(&shared->turns, AT_TURN_WANTING, memory_order_relaxed));
    subscriber->latest.has_asked = true;
}

void at_latest_withdraw(at_subscriber *subscriber) {
    if (!subscriber->latest.has_asked)
        return;
    _Atomic uint64_t *shared = &subscriber->shared->turns;
    uint64_t turns = atomic_load_explicit(shared, memory_order_relaxed);
    while (!atomic_compare_exchange_weak_explicit(shared, &turns,
                                                  turns - share_of(subscriber, turns),
                                                  memory_order_release, memory_order_relaxed)) {
    }
    subscriber->latest.has_asked = false;
}

/* Whether all that has been read of the message so far was its own. */
static bool is_intact(const at_subscriber *subscriber, const at_message *message) {
    at_broadcast *shared = subscriber->shared;
    atomic_thread_fence(memory_order_acquire); /* This pairs with at_latest_announce. */
    if (message->in_spare)
        return atomic_load_explicit(&shared->spare, memory_order_relaxed) == message->position + 1;
    uint64_t horizon = atomic_load_explicit(&shared->horizon, memory_order_relaxed);
    return horizon <= message->position + subscriber->capacity;
}

/* The ordinal of the message to try. Both loads acquire what at_publisher_commit released. */
static uint64_t choose(const at_subscriber *subscriber, bool *in_spare) {
    at_broadcast *shared = subscriber->shared;
    uint64_t newest = atomic_load_explicit(&shared->newest, memory_order_seq_cst);
    uint64_t spare = atomic_load_explicit(&shared->spare, memory_order_acquire);
    bool has_turn = own_share(subscriber) == AT_TURN_HAVING && spare > subscriber->latest.asked_at;
    *in_spare = has_turn || spare >= newest;
    return *in_spare ? spare : newest;
}

static uint64_t read_cut(at_broadcast *shared) {
    return atomic_load_explicit(&shared->cut, memory_order_seq_cst);
}

/* Every ordinal, and the horizon less the capacity, was stored after a tail that is at least as
 * far.
 */
static bool is_nonsense(const at_subscriber *subscriber, uint64_t ordinal, uint64_t cut) {
    uint64_t horizon = atomic_load_explicit(&subscriber->shared->horizon, memory_order_acquire);
    uint64_t tail = atomic_load_explicit(&subscriber->shared->tail, memory_order_relaxed);
    return (ordinal && ordinal % sizeof(at_post) != 1) || ordinal > tail || cut > tail + 1 ||
           horizon > tail + subscriber->capacity;
}

static at_status read_header(const at_subscriber *subscriber, at_message *message) {
    uint64_t capacity = subscriber->capacity;
    bool in_spare = message->in_spare;
    message->offset = message->position % capacity;
    at_post *post = at_post_at(subscriber->shared, in_spare ? capacity : message->offset);
    uint64_t format = atomic_load_explicit(&post->format, memory_order_relaxed);
    message->number = atomic_load_explicit(&post->number, memory_order_relaxed);
    if (!is_intact(subscriber, message))
        return AT_BUSY;
    if (!at_message_parse(subscriber->shared, capacity, format, message))
        return AT_CORRUPT;
    return message->in_spare == in_spare ? AT_OK : AT_BUSY;
}

/* AT_BUSY if the publisher has overtaken us and there is a newer message to try.
 *
 * A loss is reported after what came before it, and before what came after. So a message is judged
 * by a cut that was read after it was chosen, and the lack of one by a cut that was read before. */
static at_status peek_once(const at_subscriber *subscriber, at_message *message) {
    bool in_spare;
    uint64_t earlier_cut = read_cut(subscriber->shared), ordinal = choose(subscriber, &in_spare);
    uint64_t cut = read_cut(subscriber->shared);
    uint64_t overtaken_cut =
        atomic_load_explicit(&subscriber->shared->cut_before_newest, memory_order_seq_cst);
    if (is_nonsense(subscriber, ordinal, cut > overtaken_cut ? cut : overtaken_cut))
        return AT_CORRUPT;
    if (ordinal <= subscriber->latest.seen)
        cut = earlier_cut;
    else if (ordinal < cut && overtaken_cut > subscriber->cut_reported)
        cut = overtaken_cut;
    else if (cut <= subscriber->cut_reported || ordinal < cut) {
        *message = (at_message){.in_spare = in_spare, .position = ordinal - 1};
        at_status status = read_header(subscriber, message);
        if (status != AT_BUSY || choose(subscriber, &in_spare) != ordinal)
            return status;
        /* The message in the making needed the room of the newest. It will ring the bell. */
    }
    message->position = cut - 1;
    return cut > subscriber->cut_reported ? AT_CUT : AT_WAIT;
}

at_status at_latest_peek(at_subscriber *subscriber, at_message *message) {
    at_status status;
    while ((status = peek_once(subscriber, message)) == AT_BUSY)
        ask_for_turn(subscriber);
    if (status != AT_OK)
        at_latest_withdraw(subscriber);
    return status;
}

bool at_latest_is_ready(const at_subscriber *subscriber) {
    return peek_once(subscriber, &(at_message){0}) != AT_WAIT;
}

bool at_latest_copy(at_subscriber *subscriber, const at_message *message, char *out) {
    uint64_t done = 0;
    do {
        uint64_t piece = at_min(message->length - done, PIECE_BYTES);
        memcpy(out + done, message->payload + done, piece);
        done += piece;
        if (!is_intact(subscriber, message)) {
            ask_for_turn(subscriber);
            return false;
        }
        if (message->in_spare && subscriber->latest.has_asked)
            atomic_fetch_add_explicit(&subscriber->shared->progress, 1, memory_order_relaxed);
    } while (done < message->length);
    at_latest_withdraw(subscriber);
    subscriber->latest.seen = message->position + 1;
    if (message->number > subscriber->latest.number) { /* Otherwise it was there on joining. */
        subscriber->latest.missed += message->number - subscriber->latest.number - 1;
        subscriber->latest.number = message->number;
    }
    return true;
}
