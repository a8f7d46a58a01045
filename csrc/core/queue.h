/* A ring with a lock on each side, for any number of producers and consumers.
 *
 * A lock's holder is the ring's one producer or consumer. The ring is valid at every instruction,
 * so a dead holder's lock is simply taken over. Nobody waits for the ring while holding a lock.
 *
 * Shutting sets a bit in the tail, and indices are published by compare-exchange. So a put either
 * comes before the shutdown, where consumers will drain it, or fails. */
#pragma once

#include "lock.h"
#include "queue_layout.h"
#include "ring.h"

/* The shape of a queue, which its handles know and never read from shared memory. */
typedef struct {
    uint64_t capacity, max_count;
} at_queue_limits;

/* One put or get in progress. */
typedef struct {
    at_queue *queue;
    at_cursor cursor;
    at_record record;
} at_turn;

/* A ticket is 8 bytes, but takes this much of the ring so that at most four wait at a time. */
static inline uint64_t at_ticket_length(uint64_t capacity) { return capacity / 5; }

/* at_ring_find under the side's lock, which is held exactly if the result is AT_OK. AT_BUSY means
 * waiting for the lock, AT_WAIT for the ring. With a pacer it may spin. */
at_status at_queue_begin(at_turn *turn, at_queue *queue, at_queue_limits limits, at_side side,
                         at_pacer *pacer);

/* Publishes the record and unlocks. AT_CLOSED if a put lost the race against a shutdown. */
at_status at_queue_finish(at_turn *turn);

/* Unlocks and leaves the ring as it was. */
void at_queue_cancel(at_turn *turn);
