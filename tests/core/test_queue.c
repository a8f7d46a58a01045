#include "queue_support.h"

enum { PRODUCERS = 3, CONSUMERS = 3, MESSAGES = 1000, ROUNDS = 12 };

static void expect_range(at_queue_user *user, uint64_t first, uint64_t end) {
    for (uint64_t number; first < end; first++)
        CHECK(get(user, &number) == AT_QUEUE_OK && number == first);
}

typedef struct {
    at_queue_user user;
    bool sent[PRODUCERS * MESSAGES];
    int received[PRODUCERS * MESSAGES];
} Traffic;

/* The first producer to finish shuts the queue under the others. */
static void produce(Traffic *traffic, unsigned producer) {
    at_queue_status status = AT_QUEUE_OK;
    for (uint64_t i = 0; i < MESSAGES && status == AT_QUEUE_OK; i++) {
        uint64_t number = producer * MESSAGES + i;
        traffic->sent[number] = (status = put(&traffic->user, number)) == AT_QUEUE_OK;
    }
    CHECK(status == AT_QUEUE_OK || status == AT_QUEUE_SHUT);
    at_queue_shut(traffic->user.queue);
}

static void consume(Traffic *traffic) {
    uint64_t number, least[PRODUCERS] = {0}, bound = traffic->user.shape.max_count;
    at_queue_status status;
    while ((status = get(&traffic->user, &number)) == AT_QUEUE_OK) {
        CHECK(number < PRODUCERS * MESSAGES && number >= least[number / MESSAGES]);
        least[number / MESSAGES] = number + 1;
        traffic->received[number]++;
        at_queue_fill fill;
        CHECK(at_queue_measure(&traffic->user, &fill) == AT_QUEUE_OK);
        CHECK(!bound || fill.tail.messages - fill.head.messages <= bound);
        if (number % 4 == 0)
            CHECK(at_queue_shrink(&traffic->user, AT_SHRINK_NOW) <= AT_QUEUE_BUSY);
    }
    CHECK(status == AT_QUEUE_SHUT);
}

static void produce_or_consume(void *traffic, unsigned index) {
    if (index < PRODUCERS)
        produce(traffic, index);
    else
        consume(traffic);
}

ORDERING_TEST(queue_delivers_exactly_what_it_accepted) {
    for (uint64_t round = 0; round < ROUNDS * scale; round++) {
        at_queue_shape shape = {.home_bytes = HOME, .max_count = round % 3 * 3};
        Traffic traffic = {.user = open_scratch(private_memory(QUEUE_BYTES), shape)};
        in_threads(PRODUCERS + CONSUMERS, produce_or_consume, &traffic);
        int total = 0;
        for (int number = 0; number < PRODUCERS * MESSAGES; number++) {
            CHECK(traffic.received[number] == traffic.sent[number]);
            total += traffic.received[number];
        }
        CHECK(total >= MESSAGES);
        CHECK(at_queue_shrink(&traffic.user, AT_SHRINK_NOW) == AT_QUEUE_OK);
        CHECK(close_scratch(&traffic.user) == 0);
        free(traffic.user.queue);
    }
}

TEST(queue_keeps_order_through_growth_and_shrinking) {
    at_queue_user user = open_scratch(shared_memory(QUEUE_BYTES), UNBOUNDED);
    for (uint64_t step = 0, sent = 0, taken = 0; step < 20000 * scale; step++) {
        uint64_t choice = scramble(step) % 100, filling = step / 300 % 2 ? 25 : 55;
        if (choice < filling)
            CHECK(put(&user, sent++) == AT_QUEUE_OK);
        else if (choice < 90 && taken < sent) {
            expect_range(&user, taken, taken + 1);
            taken++;
        } else
            CHECK((at_queue_shrink(&user, AT_SHRINK_NOW) == AT_QUEUE_OK) == (taken == sent));
        at_queue_fill fill;
        CHECK(at_queue_measure(&user, &fill) == AT_QUEUE_OK);
        CHECK(fill.tail.messages == sent && fill.head.messages == taken);
    }
    close_scratch(&user);
}

TEST(queue_refuses_a_put_that_a_shutdown_overtook) {
    at_queue_user user = open_scratch(shared_memory(QUEUE_BYTES), UNBOUNDED);
    uint64_t sent = 0, number;
    at_queue_op op;
    while (begin_put(&op, &user, sent) == AT_QUEUE_OK && op.cursor.at.extent == AT_EXTENT_HOME)
        CHECK(at_queue_finish(&op) == AT_QUEUE_OK && ++sent);
    at_queue_shut(user.queue);
    CHECK(at_queue_finish(&op) == AT_QUEUE_SHUT && put(&user, 2) == AT_QUEUE_SHUT);
    expect_range(&user, 0, sent);
    CHECK(get(&user, &number) == AT_QUEUE_SHUT);
    CHECK(close_scratch(&user) == 0);
}

/* Each backlog leaves the victim at another point of an extent, so some die while they link one. */
TEST(queue_goes_on_after_a_death_in_the_middle_of_a_turn) {
    enum { PUTTING, GETTING, DEEDS };
    for (uint64_t trial = 0; trial < 30 * DEEDS; trial++) {
        at_queue_user user = open_scratch(shared_memory(QUEUE_BYTES), UNBOUNDED);
        uint64_t deed = trial % DEEDS, sent = 2 + trial / DEEDS;
        for (uint64_t number = 0; number < sent; number++)
            CHECK(put(&user, number) == AT_QUEUE_OK);
        expect_range(&user, 0, sent - 1);
        pid_t child = start_child();
        at_queue_op op = turn_for(&user, deed == PUTTING ? AT_PRODUCER : AT_CONSUMER);
        if (child == 0) {
            CHECK((deed == PUTTING ? begin_put(&op, &user, sent) : begin(&op)) == AT_QUEUE_OK);
            stop_here();
        }
        await_stop(child);
        CHECK(at_queue_begin(&op) == AT_QUEUE_BUSY);
        kill_child(child);
        CHECK(put(&user, sent) == AT_QUEUE_OK);
        expect_range(&user, sent - 1, sent + 1);
        CHECK(at_queue_shrink(&user, AT_SHRINK_NOW) == AT_QUEUE_OK);
        CHECK(close_scratch(&user) == 0);
    }
}

TEST(queue_leaves_room_for_the_sender_that_has_waited_longest) {
    at_queue_shape shape = {.home_bytes = HOME, .max_count = 1};
    at_queue_user user = open_scratch(shared_memory(QUEUE_BYTES), shape);
    at_queue_op older = turn_for(&user, AT_PRODUCER), younger = older, newcomer = older;
    older.waiting_since = 1;
    younger.waiting_since = 2;
    CHECK(put(&user, 0) == AT_QUEUE_OK);
    CHECK(at_queue_begin(&younger) == AT_QUEUE_WAIT && at_queue_begin(&older) == AT_QUEUE_WAIT);
    expect_range(&user, 0, 1);
    CHECK(at_queue_begin(&newcomer) == AT_QUEUE_WAIT && at_queue_begin(&younger) == AT_QUEUE_WAIT);
    CHECK(at_queue_begin(&older) == AT_QUEUE_OK);
    at_queue_cancel(&older);
    at_queue_withdraw(user.queue, older.waiting_since);
    CHECK(at_queue_begin(&newcomer) == AT_QUEUE_OK);
    close_scratch(&user);
}

static void write_or_read_places(void *end, unsigned index) {
    uint64_t word = 0, last = 300000 * scale;
    at_queue_cursor cursor = {0};
    for (uint64_t n = 1; index == 0 && n <= last; n++)
        CHECK(at_queue_cursor_commit(end, &word, &(at_queue_cursor){n, n, {n, n, n}}));
    while (index == 1 && cursor.messages != last) {
        uint64_t n = at_queue_cursor_read(end, &cursor) / AT_QUEUE_COMMIT;
        CHECK(memcmp(&cursor, &(at_queue_cursor){n, n, {n, n, n}}, sizeof cursor) == 0);
    }
}

TEST(queue_places_are_read_whole) {
    in_threads(2, write_or_read_places, shared_memory(sizeof(at_queue_end)));
}
