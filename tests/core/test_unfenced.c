#include <stdlib.h>

#include "../../csrc/core/base/sleep.h"
#include "../../csrc/core/ring/role.h"
#include "support.h"

enum { CAPACITY = 1 << 16, BURST = 2 * AT_UNFENCED_AFTER, BURSTS = 40 };

static at_end claim(at_ring *ring, at_side side) {
    at_end end;
    CHECK(at_end_claim(&end, ring, CAPACITY, side, false) == AT_OK);
    return end;
}

/* The mark is read without ordering, so that the test itself hands nothing over. */
static bool is_marked(at_ring *ring) {
    return atomic_load_explicit(&ring->unfenced[AT_PRODUCER], memory_order_relaxed);
}

static void put_many(at_end *tx, uint64_t first, uint64_t count) {
    for (uint64_t number = first; number < first + count; number++) {
        at_record record = message_for(number, 64);
        CHECK(at_ring_find(&tx->cursor, &record, NULL) == AT_OK);
        write_message(&record, number);
        at_ring_advance(&tx->cursor, &record);
        at_end_publish(tx);
    }
}

static void get(at_end *rx, uint64_t number, at_arming *arming) {
    at_ring *ring = rx->cursor.ring;
    at_bell *bell = &ring->moved[AT_PRODUCER];
    at_record record;
    while (at_ring_find(&rx->cursor, &record, NULL) != AT_OK) {
        uint64_t longest = at_arm_unfenced(bell, &ring->unfenced[AT_PRODUCER], arming);
        if (at_ring_find(&rx->cursor, &record, NULL) == AT_OK)
            break;
        if (longest)
            at_sleep(&(at_watch){.word = bell, .expected = arming->armed}, 1, longest);
        else
            doze(bell, arming->armed);
    }
    CHECK(read_message(&record, 64) == number);
    at_ring_advance(&rx->cursor, &record);
    at_end_publish(rx);
}

typedef struct {
    at_end ends[2];
    _Atomic uint64_t bursts_read;
    at_bell read;
} Stream;

/* The consumer gives each burst time to become unfenced, and then catches up with it. */
static void send_or_receive(void *context, unsigned side) {
    Stream *stream = context;
    at_end *end = &stream->ends[side];
    at_arming arming = {0};
    for (uint64_t burst = 0; burst < BURSTS * scale; burst++) {
        if (side == AT_PRODUCER) {
            put_many(end, burst * BURST, BURST);
            AWAIT(&stream->read, AT_BELL_ALL, stream->bursts_read > burst);
            continue;
        }
        for (int i = 0; i < 1000 && !is_marked(end->cursor.ring); i++)
            at_os_yield();
        for (uint64_t i = 0; i < BURST; i++)
            get(end, burst * BURST + i, &arming);
        stream->bursts_read++;
        at_bell_ring(&stream->read);
    }
}

ORDERING_TEST(unfenced_bursts_arrive_whole_and_wake_their_reader) {
    at_ring *ring = private_memory(sizeof *ring + CAPACITY);
    Stream stream = {.ends = {claim(ring, AT_PRODUCER), claim(ring, AT_CONSUMER)}};
    in_threads(2, send_or_receive, &stream);
    free(ring);
}

TEST(a_sleep_is_short_only_under_a_mark_and_until_its_arming_has_settled) {
    at_bell bell = 0;
    at_mark mark = 0;
    at_arming arming = {0};
    CHECK(at_arm_unfenced(&bell, &mark, &arming) == 0);
    mark = 1;
    for (int round = 0; round < 2; round++) {
        uint64_t start = at_os_now_ns();
        CHECK(at_arm_unfenced(&bell, round ? NULL : &mark, &arming) == AT_SETTLE_NS);
        while (at_arm_unfenced(&bell, &mark, &arming))
            at_os_yield();
        CHECK(at_os_now_ns() - start >= AT_SETTLE_NS);
        at_bell_ring(&bell);
    }
}

TEST(a_mark_needs_a_long_run_and_goes_with_a_sleeper) {
    at_ring *ring = private_memory(sizeof *ring + CAPACITY);
    at_end tx = claim(ring, AT_PRODUCER);
    put_many(&tx, 0, AT_UNFENCED_AFTER - 1);
    CHECK(!is_marked(ring));
    put_many(&tx, 0, 1);
    CHECK(is_marked(ring));
    at_bell_arm(&ring->moved[AT_PRODUCER], AT_BELL_ALL);
    put_many(&tx, 0, 1);
    CHECK(!is_marked(ring));
    put_many(&tx, 0, AT_UNFENCED_AFTER);
    CHECK(is_marked(ring));
    free(ring);
}
