#include <stdlib.h>
#include <string.h>

#include "support.h"

enum { CAPACITY = 256, MESSAGES = 40000 };

static at_cursor cursor_at(at_ring *ring, at_side side, uint64_t index) {
    return (at_cursor){ring, CAPACITY, index, index, side};
}

static void step_over(at_cursor *cursor, const at_record *record) {
    at_ring_advance(cursor, record);
    at_ring_publish(cursor);
}

static void stream(void *ring, unsigned index) {
    at_cursor cursor = cursor_at(ring, (at_side)index, 0);
    at_bell *bell = &cursor.ring->moved[at_other(cursor.side)];
    for (uint64_t number = 0; number < MESSAGES * scale; number++) {
        at_record record = message_for(number, CAPACITY);
        at_status status;
        AWAIT(bell, AT_BELL_ALL, (status = at_ring_find(&cursor, &record, NULL)) != AT_WAIT);
        CHECK(status == AT_OK);
        if (cursor.side == AT_PRODUCER)
            write_message(&record, number);
        else
            CHECK(read_message(&record, CAPACITY) == number);
        step_over(&cursor, &record);
    }
}

ORDERING_TEST(ring_delivers_whole_messages_in_order) {
    at_ring *ring = private_memory(sizeof *ring + CAPACITY);
    in_threads(2, stream, ring);
    at_ring_fill fill;
    CHECK(at_ring_measure(ring, CAPACITY, &fill) == AT_OK && !fill.messages && !fill.bytes);
    free(ring);
}

TEST(ring_fits_every_length_at_every_position_as_its_count_wraps) {
    at_ring *ring = private_memory(sizeof *ring + CAPACITY);
    for (uint64_t position = 0; position < 2 * CAPACITY; position += 8) {
        for (uint64_t length = 0; length <= at_ring_max_message(CAPACITY); length++) {
            uint64_t index = AT_RING_MAX_COUNT << AT_INDEX_COUNT_SHIFT | position;
            ring->index[AT_PRODUCER].word = ring->index[AT_CONSUMER].word = index;
            at_cursor tx = cursor_at(ring, AT_PRODUCER, index);
            at_cursor rx = cursor_at(ring, AT_CONSUMER, index);
            at_record sent = {.kind = AT_RECORD_ARRAY, .length = length}, got;
            CHECK(at_ring_find(&tx, &sent, NULL) == AT_OK);
            memset(sent.payload, 0xff, length);
            CHECK(at_ring_find(&rx, &got, NULL) == AT_WAIT);
            step_over(&tx, &sent);
            at_ring_fill fill;
            CHECK(at_ring_measure(ring, CAPACITY, &fill) == AT_OK && fill.messages == 1);
            CHECK(at_ring_find(&rx, &got, NULL) == AT_OK);
            CHECK(got.kind == sent.kind && got.length == length && got.payload == sent.payload &&
                  got.next == sent.next);
        }
    }
    free(ring);
}

TEST(ring_tells_full_from_empty) {
    at_ring *ring = private_memory(sizeof *ring + CAPACITY);
    at_cursor cursors[] = {cursor_at(ring, AT_PRODUCER, 0), cursor_at(ring, AT_CONSUMER, 0)};
    for (int pass = 0; pass < 6; pass++) {
        at_record record = {.kind = AT_RECORD_BYTES};
        int count = 0;
        at_status status;
        for (; (status = at_ring_find(&cursors[pass % 2], &record, NULL)) == AT_OK; count++)
            step_over(&cursors[pass % 2], &record);
        CHECK(status == AT_WAIT && count == CAPACITY / AT_RECORD_HEADER);
    }
    free(ring);
}
