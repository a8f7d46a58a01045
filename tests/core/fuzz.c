/* A libFuzzer target for everything that the core reads from shared memory.
 *
 * The input is a script that mixes ordinary calls with stray writes. Whatever those write, the core
 * must stay inside the object, and so must every record that it hands out. Each object is a heap
 * block of its exact size, so that AddressSanitizer guards both ends. A write that lands in the
 * middle of a call is not covered. */
#include <stdlib.h>
#include <string.h>

#include "../../csrc/core/flag.h"
#include "../../csrc/core/queue.h"
#include "../../csrc/core/role.h"

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

typedef struct {
    const uint8_t *next, *end;
} Script;

static bool has_more(const Script *script) { return script->next < script->end; }

static uint64_t draw(Script *script, unsigned bytes) {
    uint64_t value = 0;
    for (unsigned i = 0; i < bytes && has_more(script); i++)
        value |= (uint64_t)*script->next++ << 8 * i;
    return value;
}

static uint64_t draw_below(Script *script, uint64_t limit) {
    return draw(script, limit > 256 ? 2 : 1) % limit;
}

/* Random bits seldom pass the first check, so most values are shaped like the real ones. */
static void scribble_on(Script *script, void *word) {
    uint64_t value, low = draw(script, 1), high = draw(script, 1);
    memcpy(&value, word, sizeof value);
    switch (draw_below(script, 4)) {
    case 0:
        value ^= low << high % 64;
        break;
    case 1:
        value = high / 4 << AT_INDEX_COUNT_SHIFT | low * 8 | high % 4;
        break;
    case 2:
        value = high << AT_RECORD_LENGTH_SHIFT | low;
        break;
    default:
        value = draw(script, 8);
    }
    memcpy(word, &value, sizeof value);
}

static void scribble_in(Script *script, void *start, size_t bytes) {
    scribble_on(script, (uint64_t *)start + draw_below(script, bytes / 8));
}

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
    at_record record = {.kind = (at_record_kind)(1 + draw_below(script, AT_RECORD_TICKET))};
    record.length = draw_below(script, at_ring_max_message(capacity) + 1);
    return record;
}

static void use_record(Script *script, const at_cursor *cursor, const at_record *record) {
    uint64_t offset = (uintptr_t)record->payload - (uintptr_t)(cursor->ring + 1);
    REQUIRE(offset >= AT_RECORD_HEADER && offset % 8 == 0 && offset <= cursor->capacity);
    REQUIRE(record->length <= cursor->capacity - offset);
    REQUIRE(record->kind >= AT_RECORD_BYTES && record->kind < AT_RECORD_SKIP);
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
    if (draw_below(script, 4)) /* a batch does not publish every record */
        at_ring_publish(&end->cursor);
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
            held[side] = at_end_claim(&ends[side], ring, capacity, side) == AT_OK;
        else if (action == 1) {
            at_end_release(&ends[side], draw_below(script, 2));
            held[side] = false;
        } else
            transfer(script, &ends[side]);
        measure(ring, capacity);
    }
    free(ring);
}

static void take_turn(Script *script, at_queue *queue, at_queue_limits limits, at_side side) {
    at_turn turn = {.record = draw_record(script, limits.capacity)};
    if (at_queue_begin(&turn, queue, limits, side, NULL) != AT_OK)
        return;
    use_record(script, &turn.cursor, &turn.record);
    uint64_t ending = draw_below(script, 4);
    if (ending == 0)
        scribble_on_ring(script, &queue->ring, limits.capacity);
    if (ending == 1)
        at_queue_cancel(&turn);
    else
        at_queue_finish(&turn);
}

static void fuzz_queue(Script *script) {
    at_queue_limits limits = {.capacity = draw_capacity(script)};
    limits.max_count = 1 + draw_below(script, 32);
    at_queue *queue = calloc(1, sizeof *queue + limits.capacity);
    while (has_more(script)) {
        uint64_t choice = draw_below(script, 16);
        at_side side = (at_side)(choice % 2);
        at_queue_side *shared = &queue->side[side];
        if (choice == 0)
            at_queue_shut(queue);
        else if (choice < 4)
            scribble_on_ring(script, &queue->ring, limits.capacity);
        else if (choice < 6)
            scribble_in(script, shared, offsetof(at_queue_side, pad));
        else if (choice < 8) { /* another thread is in its turn, or has finished it */
            if (at_lock_probe(&shared->lock) == AT_BUSY)
                at_lock_release(&shared->lock);
            else
                at_lock_seize(&shared->lock);
        } else
            take_turn(script, queue, limits, side);
        measure(&queue->ring, limits.capacity);
    }
    free(queue);
}

static void fuzz_header(Script *script) {
    char description[256] = {0};
    size_t described = draw(script, 1), payload = draw(script, 1);
    size_t whole = at_header_bytes(described) + payload;
    char *original = calloc(1, whole);
    /* The checksum is right, whatever size the header states. */
    at_header_write(original, description, described,
                    draw_below(script, 2) ? payload : draw(script, 8));
    size_t bytes = whole - draw_below(script, whole);
    while (has_more(script))
        scribble_in(script, original, at_header_bytes(described));
    char *segment = memcpy(malloc(bytes), original, bytes);
    at_header_view view;
    if (at_header_read(segment, bytes, &view) == AT_OK) {
        REQUIRE(view.description_offset + view.description_bytes <= view.payload_offset);
        REQUIRE(view.payload_offset <= bytes && view.payload_bytes <= bytes - view.payload_offset);
    }
    free(segment);
    free(original);
}

static void fuzz_flag(Script *script) {
    at_flag *flag = calloc(1, sizeof *flag);
    char reason[2 * AT_REASON_BYTES] = {0}, out[AT_REASON_BYTES];
    while (has_more(script)) {
        if (draw_below(script, 2))
            scribble_in(script, flag, offsetof(at_flag, reason) + 4);
        else
            at_flag_set(flag, reason, draw_below(script, sizeof reason));
        /* In that state the reader first waits for the setter, which is too slow to fuzz. */
        if (at_flag_is_set(flag) && flag->state != AT_FLAG_WRITING)
            at_flag_reason(flag, out);
    }
    free(flag);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static void (*const targets[])(Script *) = {fuzz_ring, fuzz_queue, fuzz_header, fuzz_flag};
    Script script = {data, data + size};
    targets[draw_below(&script, sizeof targets / sizeof *targets)](&script);
    return 0;
}
