#include <stdlib.h>
#include <string.h>

#include "../../csrc/core/base/sleep.h"
#include "../../csrc/core/broadcast/latest.h"
#include "support.h"

enum { CAPACITY = 512, LARGEST = CAPACITY / 2 - AT_POST_ALIGNMENT, MESSAGES = 20000, KIND = 1 };

static uint64_t length_of(uint64_t number) { return 8 + scramble(number) % (LARGEST - 7); }

static void fill(const at_message *message, uint64_t number) {
    memcpy(message->payload, &number, sizeof number);
    for (uint64_t i = sizeof number; i < message->length; i++)
        message->payload[i] = (char)(number + i);
}

/* Checks that the bytes are one whole message, and returns its number. */
static uint64_t number_in(const char *bytes, uint64_t length) {
    uint64_t number;
    memcpy(&number, bytes, sizeof number);
    for (uint64_t i = sizeof number; i < length; i++)
        CHECK(bytes[i] == (char)(number + i));
    return number;
}

static bool try_put(at_publisher *tx, uint64_t number, uint64_t length) {
    at_message message = {.kind = KIND, .length = length};
    at_status status = at_publisher_reserve_or_drop(tx, &message);
    if (status == AT_WAIT)
        return false;
    CHECK(status == AT_OK);
    fill(&message, number);
    at_publisher_commit(tx, &message);
    return true;
}

/* The number of the message that it took, or 0 with the reason in *status. */
static uint64_t try_get(at_subscriber *rx, at_status *status) {
    at_message message;
    char copy[LARGEST];
    while ((*status = at_subscriber_find_or_explain(rx, &message)) == AT_OK) {
        if (!rx->is_latest) {
            uint64_t number = number_in(message.payload, message.length);
            at_subscriber_advance(rx, &message);
            return number;
        }
        if (at_latest_copy(rx, &message, copy))
            return number_in(copy, message.length);
    }
    return 0;
}

static uint64_t get_now(at_subscriber *rx) { return try_get(rx, &(at_status){0}); }

static at_status refusal(at_subscriber *rx) {
    at_status status;
    CHECK(!try_get(rx, &status));
    return status;
}

static at_broadcast *fresh(void) { return shared_memory(at_broadcast_bytes(CAPACITY)); }

static at_publisher publisher_of(at_broadcast *shared) {
    at_publisher tx;
    CHECK(at_publisher_claim(&tx, shared, CAPACITY) == AT_OK);
    return tx;
}

static at_subscriber subscriber_of(at_broadcast *shared, bool latest) {
    at_subscriber rx;
    CHECK(at_subscriber_join(&rx, shared, CAPACITY, latest) == AT_OK);
    return rx;
}

static void sleep_at(at_bell *bell, const at_arming *arming, uint64_t longest_ns) {
    if (longest_ns)
        at_sleep(&(at_watch){.word = bell, .expected = arming->armed}, 1, longest_ns);
    else
        doze(bell, arming->armed);
}

static void put(at_publisher *tx, uint64_t number) {
    at_arming arming = {0};
    while (!try_put(tx, number, length_of(number))) {
        at_subscriber_slot *slot = &tx->shared->slots[tx->slowest];
        uint64_t longest_ns = at_arm_unfenced(&slot->moved, &slot->unfenced, &arming);
        if (try_put(tx, number, length_of(number)))
            return;
        if (slot == &tx->shared->slots[tx->slowest])
            sleep_at(&slot->moved, &arming, longest_ns);
    }
}

/* 0 once the publisher has closed. */
static uint64_t get(at_subscriber *rx) {
    at_arming arming = {0};
    at_status status;
    uint64_t number;
    while (!(number = try_get(rx, &status)) && status == AT_WAIT) {
        at_bell *bell = &rx->shared->published;
        uint64_t longest_ns = at_arm_unfenced(bell, &rx->shared->unfenced, &arming);
        if (!at_subscriber_is_ready(rx))
            sleep_at(bell, &arming, longest_ns);
    }
    CHECK(number || status == AT_CLOSED);
    return number;
}

static void publish_all(at_broadcast *shared) {
    at_publisher tx = publisher_of(shared);
    at_broadcast_survey survey;
    AWAIT(&shared->joined, AT_BELL_ALL,
          at_broadcast_look(shared, &survey) == AT_OK && survey.ordinary);
    for (uint64_t number = 1; number <= MESSAGES * scale; number++)
        put(&tx, number);
    at_publisher_release(&tx, true);
}

static void come_and_go(at_broadcast *shared, uint64_t seed) {
    for (uint64_t last = 0, number = 1; number;) {
        at_subscriber rx = subscriber_of(shared, false);
        for (uint64_t i = 0, stay = 1 + scramble(seed++) % 20; i < stay && (number = get(&rx));
             i++) {
            CHECK(i ? number == last + 1 : number > last);
            last = number;
        }
        at_subscriber_leave(&rx);
    }
}

static void play_part(void *shared, unsigned index) {
    index ? come_and_go(shared, index << 20) : publish_all(shared);
}

ORDERING_TEST(broadcast_gives_every_message_to_subscribers_that_come_and_go) {
    at_broadcast *shared = private_memory(at_broadcast_bytes(CAPACITY));
    in_threads(4, play_part, shared);
    free(shared);
}

/* These are processes, because a latest subscriber's copy races on purpose. */
TEST(broadcast_never_tears_for_latest_subscribers_beside_an_ordinary_one) {
    at_broadcast *shared = fresh();
    pid_t children[3];
    for (int i = 0; i < 3; i++) {
        if ((children[i] = start_child()))
            continue;
        at_subscriber rx = subscriber_of(shared, i > 0);
        uint64_t last = 0;
        for (uint64_t number; (number = get(&rx)); last = number)
            CHECK(rx.is_latest ? number > last : number == last + 1);
        CHECK(last == MESSAGES * scale);
        _Exit(0);
    }
    publish_all(shared);
    for (int i = 0; i < 3; i++)
        await_success(children[i]);
}

TEST(broadcast_fits_every_length_at_every_position) {
    for (uint64_t position = 0; position < CAPACITY; position += sizeof(at_post)) {
        at_broadcast *shared = private_memory(at_broadcast_bytes(CAPACITY));
        for (uint64_t length = 8; length <= at_broadcast_max_message(CAPACITY); length++) {
            memset(shared, 0, sizeof *shared);
            shared->tail = position;
            at_publisher tx = publisher_of(shared);
            at_subscriber rx = subscriber_of(shared, false), newest = subscriber_of(shared, true);
            CHECK(try_put(&tx, 7, length) && get_now(&rx) == 7 && get_now(&newest) == 7);
            CHECK(refusal(&rx) == AT_WAIT && refusal(&newest) == AT_WAIT);
        }
        free(shared);
    }
}

/* Starts a copy, lets the publisher lap the records, and then finishes it. */
static uint64_t get_slowly(at_subscriber *rx, at_publisher *tx, uint64_t *number) {
    at_message message;
    char copy[LARGEST];
    CHECK(at_subscriber_find(rx, &message, false) == AT_OK);
    for (int i = 0; i < 5; i++)
        CHECK(try_put(tx, ++*number, LARGEST));
    return at_latest_copy(rx, &message, copy) ? number_in(copy, message.length) : 0;
}

TEST(broadcast_serves_a_latest_subscriber_that_loses_every_race) {
    at_broadcast *shared = fresh();
    at_publisher tx = publisher_of(shared);
    at_subscriber rx = subscriber_of(shared, true);
    uint64_t number = 1;
    CHECK(try_put(&tx, number, LARGEST));
    for (uint64_t received = 1; received < 10; received++) {
        uint64_t newest = number;
        CHECK(!get_slowly(&rx, &tx, &number) && !get_slowly(&rx, &tx, &number));
        uint64_t got = get_slowly(&rx, &tx, &number);
        CHECK(got > newest && rx.latest.missed == got - received);
        CHECK(!at_turn_having(shared->turns) && !at_turn_wanting(shared->turns));
    }
}

TEST(broadcast_ends_the_turn_of_a_stopped_subscriber) {
    at_broadcast *shared = fresh();
    at_publisher tx = publisher_of(shared);
    at_subscriber stopped = subscriber_of(shared, true), other = subscriber_of(shared, true);
    uint64_t number = 1;
    at_message message;
    CHECK(try_put(&tx, number, LARGEST));
    CHECK(!get_slowly(&stopped, &tx, &number) && try_put(&tx, ++number, LARGEST));
    CHECK(at_subscriber_find(&stopped, &message, false) == AT_OK && message.in_spare);
    CHECK(try_put(&tx, ++number, LARGEST));
    uint64_t start = at_os_now_ns();
    while (!get_slowly(&other, &tx, &number)) {
    }
    CHECK(at_os_now_ns() - start > AT_TURN_PATIENCE_NS);
    CHECK(!at_latest_copy(&stopped, &message, (char[LARGEST]){0}));
    CHECK(get_now(&stopped) == number && shared->turns % (UINT64_C(1) << AT_TURN_SHIFT) == 0);
}

TEST(broadcast_keeps_the_spare_for_an_ordinary_subscriber) {
    at_broadcast *shared = fresh();
    at_publisher tx = publisher_of(shared);
    at_subscriber rx = subscriber_of(shared, false);
    uint64_t sent = 0;
    do
        shared->turns = AT_TURN_WANTING; /* as if readers were always done, and asking again */
    while (try_put(&tx, sent + 1, 100) && ++sent);
    CHECK(shared->spare == 1);
    for (uint64_t number = 1; number <= sent; number++)
        CHECK(get_now(&rx) == number);
}

TEST(broadcast_keeps_the_newest_whole_while_the_next_is_written) {
    at_broadcast *shared = fresh();
    at_publisher tx = publisher_of(shared);
    for (uint64_t number = 1; number < 1000; number++) {
        CHECK(try_put(&tx, number, length_of(number)));
        at_message next = {.kind = KIND, .length = length_of(~number)};
        CHECK(at_publisher_reserve(&tx, &next, false) == AT_OK);
        memset(next.payload, 0xff, next.length);
        at_subscriber rx = subscriber_of(shared, true);
        CHECK(get_now(&rx) == number);
        at_subscriber_leave(&rx);
        at_publisher_commit(&tx, &next);
    }
}

TEST(broadcast_drops_a_dead_subscriber_and_not_a_stopped_one) {
    at_broadcast *shared = fresh();
    at_publisher tx = publisher_of(shared);
    pid_t child = start_child();
    if (!child) {
        subscriber_of(shared, false);
        stop_here();
    }
    await_stop(child);
    CHECK(try_put(&tx, 1, LARGEST) && try_put(&tx, 2, LARGEST) && !try_put(&tx, 3, LARGEST));
    kill_child(child);
    CHECK(try_put(&tx, 3, LARGEST) && !shared->slots[0].member);
}

TEST(broadcast_reports_a_death_between_reserve_and_commit_once_and_in_place) {
    for (int successor_is_first = 0; successor_is_first < 2; successor_is_first++) {
        at_broadcast *shared = fresh();
        at_subscriber both[] = {subscriber_of(shared, false), subscriber_of(shared, true)};
        pid_t child = start_child();
        if (!child) {
            at_publisher tx = publisher_of(shared);
            at_message half = {.kind = KIND, .length = 50};
            CHECK(try_put(&tx, 1, 50) && at_publisher_reserve(&tx, &half, false) == AT_OK);
            memset(half.payload, 0xff, 25);
            stop_here();
        }
        await_stop(child);
        CHECK(at_publisher_claim(&(at_publisher){0}, shared, CAPACITY) == AT_BUSY);
        kill_child(child);
        for (int i = 0; i < 2; i++)
            CHECK(get_now(&both[i]) == 1 && (successor_is_first || refusal(&both[i]) == AT_LOST));
        at_publisher tx = publisher_of(shared);
        at_subscriber late = subscriber_of(shared, false);
        CHECK(try_put(&tx, 2, 50) && get_now(&late) == 2);
        at_publisher_release(&tx, true);
        for (int i = 0; i < 2; i++) {
            CHECK(!successor_is_first || refusal(&both[i]) == AT_LOST);
            CHECK(get_now(&both[i]) == 2 && refusal(&both[i]) == AT_CLOSED);
        }
    }
}
