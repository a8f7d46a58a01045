/* The same work with no Python in the loop. */
#include <string.h>

#include "csrc/core/base/unfenced.h"
#include "csrc/core/ring/ring.h"

enum { MESSAGE_BYTES = 64 };

void add_ones(_Atomic int64_t *cell, uint64_t count) {
    while (count--)
        atomic_fetch_add_explicit(cell, 1, memory_order_seq_cst);
}

size_t ring_bytes(uint64_t capacity) { return sizeof(at_ring) + capacity; }

/* Sends the message, or receives into it, `count` times. It spins and never sleeps. */
static inline at_status stream(at_ring *ring, uint64_t capacity, at_side side, char *message,
                               uint64_t count) {
    at_pacer pacer = {0};
    at_streak streak = 0;
    at_cursor cursor = {
        .ring = ring,
        .capacity = capacity,
        .own = at_ring_index(ring, side),
        .peer = at_ring_index(ring, at_other(side)),
        .side = side,
    };
    while (count--) {
        at_record record = {.kind = AT_RECORD_BYTES, .length = MESSAGE_BYTES};
        at_status status;
        while ((status = at_ring_find(&cursor, &record, &pacer)) == AT_WAIT)
            at_os_relax();
        if (status != AT_OK)
            return status;
        if (side == AT_PRODUCER)
            memcpy(record.payload, message, MESSAGE_BYTES);
        else
            memcpy(message, record.payload, MESSAGE_BYTES);
        at_ring_advance(&cursor, &record);
        at_store_and_ring(&ring->index[side].word, cursor.own, &ring->moved[side],
                          &ring->unfenced[side], &streak);
    }
    return AT_OK;
}

at_status ring_send(at_ring *ring, uint64_t capacity, char *message, uint64_t count) {
    return stream(ring, capacity, AT_PRODUCER, message, count);
}

at_status ring_receive(at_ring *ring, uint64_t capacity, char *message, uint64_t count) {
    return stream(ring, capacity, AT_CONSUMER, message, count);
}

/* Calls the function with the stack this many bytes below the start of a cache line. */
void at_stack_offset(size_t offset, void (*function)(void)) {
    char gap[(uintptr_t)__builtin_frame_address(0) % 64 + 64 + offset];
    __asm__ volatile("" : : "r"(gap) : "memory");
    function();
}
