#include "layout.h"

const at_layout_facts at_layout = {
    .counter_bytes = sizeof(at_counter),
    .wide_counter_bytes = sizeof(at_wide_counter),
    .counter_bell = offsetof(at_counter, bell),
    .state_bytes = sizeof(at_state),
    .state_bell = offsetof(at_state, bell),
    .lock_bytes = sizeof(at_lock),
    .lock_bell = offsetof(at_lock, bell),
    .flag_bytes = sizeof(at_flag),
    .flag_reason_bytes = AT_REASON_BYTES,
    .ring_bytes = sizeof(at_ring),
    .ring_readable = offsetof(at_ring, moved[AT_PRODUCER]),
    .ring_writable = offsetof(at_ring, moved[AT_CONSUMER]),
    .ring_marks = {offsetof(at_ring, unfenced[AT_PRODUCER]),
                   offsetof(at_ring, unfenced[AT_CONSUMER])},
    .ring_max_capacity = AT_RING_MAX_CAPACITY,
    .ring_max_count = AT_RING_MAX_COUNT,
};
