#include "layout.h"

const at_values_layout_facts at_values_layout = {
    .counter_bytes = sizeof(at_counter),
    .wide_counter_bytes = sizeof(at_wide_counter),
    .counter_bell = offsetof(at_counter, bell),
    .flag_bytes = sizeof(at_flag),
    .flag_reason_bytes = AT_REASON_BYTES,
};
