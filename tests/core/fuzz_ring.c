#include "../../csrc/core/ring/role.h"
#include "fuzz.h"

/* Two indices and a record that nearly agree, anywhere in the ring or a little beyond it. */
static void forge_contents(Script *script, at_ring *ring, uint64_t capacity) {
    uint64_t words = capacity / 8, head = 8 * draw_below(script, 3 * words);
    uint64_t tail = head + 8 * draw_below(script, words + 2);
    if (draw_below(script, 2))
        tail %= 2 * capacity;
    ring->index[AT_CONSUMER].word = head;
    ring->index[AT_PRODUCER].word = draw_below(script, 3) << AT_INDEX_COUNT_SHIFT | tail;
    uint64_t header = draw_below(script, capacity) << AT_RECORD_LENGTH_SHIFT;
    header |= 1 + draw_below(script, AT_RECORD_SKIP);
    memcpy((char *)(ring + 1) + head % capacity, &header, sizeof header);
}

static void scribble_on_ring(Script *script, at_ring *ring, uint64_t capacity) {
    uint64_t place = draw_below(script, 6);
    if (place < 2)
        scribble_on(script, &ring->index[place].word);
    else if (place == 2)
        scribble_in(script, ring, offsetof(at_ring, pad));
    else if (place == 3)
        scribble_in(script, ring + 1, capacity);
    else
        forge_contents(script, ring, capacity);
}

static uint64_t draw_capacity(Script *script) { return 16 * (1 + draw_below(script, 16)); }

static at_record draw_record(Script *script, uint64_t capacity) {
    at_record record = {.kind = (at_record_kind)(1 + draw_below(script, AT_RECORD_ARRAY))};
    record.length = draw_below(script, at_ring_max_message(capacity) + 1);
    return record;
}

static void use_record(Script *script, const at_cursor *cursor, const at_record *record) {
    uint64_t offset = (uintptr_t)record->payload - (uintptr_t)(cursor->ring + 1);
    REQUIRE(offset >= AT_RECORD_HEADER && offset % 8 == 0 && offset <= cursor->capacity);
    REQUIRE(record->length <= cursor->capacity - offset);
    REQUIRE(record->kind == AT_RECORD_BYTES || record->kind == AT_RECORD_ARRAY);
    if (cursor->side == AT_PRODUCER)
        memset(record->payload, (int)draw(script, 1), record->length);
}

static void measure(at_ring *ring, uint64_t capacity) {
    at_ring_fill fill;
    if (at_ring_measure(ring, capacity, &fill) == AT_OK)
        REQUIRE(fill.bytes <= capacity && fill.messages <= capacity / AT_RECORD_HEADER);
}

static void transfer(Script *script, at_end *end) {
    at_record record = draw_record(script, end->cursor.capacity);
    at_status status = draw_below(script, 2) ? at_end_find_or_explain(end, &record)
                                             : at_end_find(end, &record, false);
    if (status != AT_OK)
        return;
    use_record(script, &end->cursor, &record);
    at_ring_advance(&end->cursor, &record);
    if (draw_below(script, 4)) /* A batch does not publish every record. */
        at_end_publish(end);
}

static void fuzz_ring(Script *script) {
    uint64_t capacity = draw_capacity(script);
    at_ring *ring = calloc(1, sizeof *ring + capacity);
    at_end ends[2];
    bool held[2] = {false, false};
    while (has_more(script)) {
        uint64_t choice = draw_below(script, 8), action = choice / 2;
        at_side side = (at_side)(choice % 2);
        if (action == 0)
            scribble_on_ring(script, ring, capacity);
        else if (!held[side])
            held[side] = at_end_claim(&ends[side], ring, capacity, side, false) == AT_OK;
        else if (action == 1) {
            at_end_release(&ends[side], draw_below(script, 2));
            held[side] = false;
        } else
            transfer(script, &ends[side]);
        measure(ring, capacity);
    }
    free(ring);
}

FUZZ(fuzz_ring)
