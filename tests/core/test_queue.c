#include <stdlib.h>

#include "../../csrc/core/queue.h"
#include "support.h"

enum { CAPACITY = 512, QUEUE_BYTES = sizeof(at_queue) + CAPACITY, MAX_COUNT = 5 };
enum { PRODUCERS = 3, CONSUMERS = 3, MESSAGES = 1000, ROUNDS = 20 };

static at_status try_begin(at_turn *turn, at_queue *queue, at_side side, at_pacer *pacer) {
    return at_queue_begin(turn, queue, (at_queue_limits){CAPACITY, MAX_COUNT}, side, pacer);
}

/* Waits at whichever bell the last attempt named, as Queue does. */
static at_status begin(at_turn *turn, at_queue *queue, at_side side) {
    static _Thread_local at_pacer pacer;
    at_status status = try_begin(turn, queue, side, &pacer);
    while (status == AT_WAIT || status == AT_BUSY) {
        at_status obstacle = status;
        bool for_lock = obstacle == AT_BUSY;
        AWAIT(for_lock ? &queue->side[side].lock.bell : &queue->ring.moved[at_other(side)],
              for_lock || side == AT_CONSUMER ? AT_BELL_ONE : AT_BELL_ALL,
              (status = try_begin(turn, queue, side, NULL)) != obstacle);
    }
    return status;
}

static at_status put(at_queue *queue, uint64_t number) {
    at_turn turn = {.record = message_for(number, CAPACITY)};
    at_status status = begin(&turn, queue, AT_PRODUCER);
    if (status != AT_OK)
        return status;
    write_message(&turn.record, number);
    return at_queue_finish(&turn);
}

static at_status get(at_queue *queue, uint64_t *number) {
    at_turn turn;
    at_status status = begin(&turn, queue, AT_CONSUMER);
    if (status != AT_OK)
        return status;
    *number = read_message(&turn.record, CAPACITY);
    return at_queue_finish(&turn);
}

typedef struct {
    at_queue *queue;
    bool sent[PRODUCERS * MESSAGES];
    int received[PRODUCERS * MESSAGES];
} Traffic;

/* The first producer to finish shuts the queue under the others. */
static void produce(Traffic *traffic, unsigned producer) {
    at_status status = AT_OK;
    for (uint64_t i = 0; i < MESSAGES && status == AT_OK; i++) {
        uint64_t number = producer * MESSAGES + i;
        traffic->sent[number] = (status = put(traffic->queue, number)) == AT_OK;
    }
    CHECK(status == AT_OK || status == AT_CLOSED);
    at_queue_shut(traffic->queue);
}

static void consume(Traffic *traffic) {
    uint64_t number, least[PRODUCERS] = {0};
    at_status status;
    while ((status = get(traffic->queue, &number)) == AT_OK) {
        CHECK(number < PRODUCERS * MESSAGES && number >= least[number / MESSAGES]);
        least[number / MESSAGES] = number + 1;
        traffic->received[number]++;
        at_ring_fill fill;
        CHECK(at_ring_measure(&traffic->queue->ring, CAPACITY, &fill) == AT_OK);
        CHECK(fill.messages <= MAX_COUNT);
    }
    CHECK(status == AT_CLOSED);
}

static void produce_or_consume(void *traffic, unsigned index) {
    if (index < PRODUCERS)
        produce(traffic, index);
    else
        consume(traffic);
}

ORDERING_TEST(queue_delivers_exactly_what_it_accepted) {
    for (uint64_t round = 0; round < ROUNDS * scale; round++) {
        Traffic traffic = {.queue = private_memory(QUEUE_BYTES)};
        in_threads(PRODUCERS + CONSUMERS, produce_or_consume, &traffic);
        int total = 0;
        for (int number = 0; number < PRODUCERS * MESSAGES; number++) {
            CHECK(traffic.received[number] == traffic.sent[number]);
            total += traffic.received[number];
        }
        CHECK(total >= MESSAGES);
        free(traffic.queue);
    }
}

TEST(queue_refuses_a_put_that_a_shutdown_overtook) {
    at_queue *queue = private_memory(QUEUE_BYTES);
    uint64_t number;
    at_turn turn = {.record = {.kind = AT_RECORD_BYTES}};
    CHECK(put(queue, 1) == AT_OK && begin(&turn, queue, AT_PRODUCER) == AT_OK);
    at_queue_shut(queue);
    CHECK(at_queue_finish(&turn) == AT_CLOSED && put(queue, 2) == AT_CLOSED);
    CHECK(get(queue, &number) == AT_OK && number == 1 && get(queue, &number) == AT_CLOSED);
    free(queue);
}

TEST(queue_goes_on_after_a_death_in_the_middle_of_a_turn) {
    for (at_side side = AT_PRODUCER; side <= AT_CONSUMER; side++) {
        at_queue *queue = shared_memory(QUEUE_BYTES);
        at_turn turn = {.record = {.kind = AT_RECORD_BYTES}};
        CHECK(put(queue, 1) == AT_OK);
        pid_t child = start_child();
        if (child == 0) {
            CHECK(begin(&turn, queue, side) == AT_OK);
            stop_here();
        }
        await_stop(child);
        CHECK(try_begin(&turn, queue, side, NULL) == AT_BUSY);
        kill_child(child);
        uint64_t number;
        CHECK(put(queue, 2) == AT_OK);
        CHECK(get(queue, &number) == AT_OK && number == 1);
        CHECK(get(queue, &number) == AT_OK && number == 2);
        CHECK(try_begin(&turn, queue, AT_CONSUMER, NULL) == AT_WAIT);
    }
}
