#include <sched.h>
#include <stdlib.h>

#include "../../csrc/core/ring/role.h"
#include "support.h"

enum { CAPACITY = 256, RING_BYTES = sizeof(at_ring) + CAPACITY, MESSAGES = 5000, KILLS = 50 };

static at_end claim(at_ring *ring, at_side side) {
    at_end end;
    CHECK(at_end_claim(&end, ring, CAPACITY, side, false) == AT_OK);
    return end;
}

static at_status find(at_end *end, at_record *record) {
    at_status status;
    AWAIT(&end->cursor.ring->moved[at_other(end->cursor.side)], AT_BELL_ALL,
          (status = at_end_find_or_explain(end, record)) != AT_WAIT);
    return status;
}

static void commit(at_end *end, const at_record *record) {
    at_ring_advance(&end->cursor, record);
    at_ring_publish(&end->cursor);
}

static void put(at_end *tx, uint64_t number) {
    at_record record = message_for(number, CAPACITY);
    CHECK(find(tx, &record) == AT_OK);
    write_message(&record, number);
    commit(tx, &record);
}

/* If there is a message, it must be this one. */
static at_status get(at_end *rx, uint64_t number) {
    at_record record;
    at_status status = find(rx, &record);
    if (status == AT_OK) {
        CHECK(read_message(&record, CAPACITY) == number);
        commit(rx, &record);
    }
    return status;
}

typedef struct {
    at_ring *ring;
    uint64_t sent; /* plain: the producer's role guards it */
} Relay;

static void claim_put_and_close(void *context, unsigned index) {
    Relay *relay = context;
    if (index == 0) {
        at_end rx = claim(relay->ring, AT_CONSUMER);
        for (uint64_t number = 0; number < MESSAGES * scale;) {
            at_status status = get(&rx, number);
            CHECK(status == AT_OK || status == AT_CLOSED);
            if (status == AT_OK)
                number++;
            else
                sched_yield();
        }
        return;
    }
    for (bool more = true; more; sched_yield()) {
        at_end tx;
        at_status status = at_end_claim(&tx, relay->ring, CAPACITY, AT_PRODUCER, false);
        if (status == AT_BUSY)
            continue;
        CHECK(status == AT_OK);
        if ((more = relay->sent < MESSAGES * scale))
            put(&tx, relay->sent++);
        at_end_release(&tx, true);
    }
}

ORDERING_TEST(role_has_one_holder_at_a_time) {
    Relay relay = {.ring = private_memory(RING_BYTES)};
    in_threads(4, claim_put_and_close, &relay);
    free(relay.ring);
}

TEST(role_stays_with_a_stopped_holder_and_not_with_a_killed_one) {
    at_ring *ring = shared_memory(RING_BYTES);
    at_end rx = claim(ring, AT_CONSUMER), tx;
    pid_t child = start_child();
    if (child == 0) {
        at_end_release(&rx, true); /* inherited, so this does nothing */
        tx = claim(ring, AT_PRODUCER);
        put(&tx, 1);
        at_record unfinished = {.kind = AT_RECORD_BYTES};
        CHECK(find(&tx, &unfinished) == AT_OK);
        stop_here();
    }
    await_stop(child);
    at_record record;
    CHECK(at_end_claim(&tx, ring, CAPACITY, AT_CONSUMER, false) == AT_BUSY);
    CHECK(at_end_claim(&tx, ring, CAPACITY, AT_PRODUCER, false) == AT_BUSY);
    CHECK(get(&rx, 1) == AT_OK && at_end_find_or_explain(&rx, &record) == AT_WAIT);
    kill_child(child);
    CHECK(get(&rx, 2) == AT_LOST && get(&rx, 2) == AT_LOST);
    tx = claim(ring, AT_PRODUCER);
    put(&tx, 2);
    CHECK(get(&rx, 2) == AT_OK);
}

TEST(cut_is_reported_once_at_its_place) {
    for (int successor_sends = 0; successor_sends < 2; successor_sends++) {
        at_ring *ring = private_memory(RING_BYTES);
        at_end tx = claim(ring, AT_PRODUCER);
        put(&tx, 1);
        at_end_release(&tx, false);
        tx = claim(ring, AT_PRODUCER);
        if (successor_sends)
            put(&tx, 2);
        at_end_release(&tx, true);

        at_end rx = claim(ring, AT_CONSUMER);
        CHECK(get(&rx, 1) == AT_OK && get(&rx, 2) == AT_LOST);
        at_end_release(&rx, true);
        rx = claim(ring, AT_CONSUMER);
        CHECK(!successor_sends || get(&rx, 2) == AT_OK);
        CHECK(get(&rx, 3) == AT_CLOSED);
        free(ring);
    }
}

TEST(producers_killed_at_random_leave_no_gap_and_no_torn_message) {
    at_ring *ring = shared_memory(RING_BYTES);
    _Atomic uint64_t *sent = shared_memory(sizeof *sent);
    at_end rx = claim(ring, AT_CONSUMER);
    uint64_t number = 0;
    for (uint64_t round = 0; round < KILLS * scale; round++) {
        pid_t child = start_child();
        if (child == 0) {
            for (at_end tx = claim(ring, AT_PRODUCER);; number++) {
                *sent = number; /* every put before this one has returned */
                put(&tx, number);
            }
        }
        uint32_t generation;
        AWAIT(&ring->moved[AT_PRODUCER], AT_BELL_ALL,
              at_role_probe(ring, AT_PRODUCER, &generation) == AT_BUSY);
        for (uint64_t left = scramble(round) % 100 + 1; left; left--)
            CHECK(get(&rx, number++) == AT_OK);
        kill_child(child);
        at_status status;
        while ((status = get(&rx, number)) == AT_OK)
            number++;
        CHECK(status == AT_LOST && number - *sent <= 1);
    }
}
