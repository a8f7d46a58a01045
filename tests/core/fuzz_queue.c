#include "../../csrc/core/queue.h"
#include "fuzz_ring.h"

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

FUZZ(fuzz_queue)
