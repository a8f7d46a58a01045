#include "fuzz_ring.h"

#include "../../csrc/core/role.h"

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
