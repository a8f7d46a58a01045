#include "counter.h"

#include "cell.h"

void at_counter_wake(at_counter *counter, at_target *lowest) {
    atomic_store_explicit(lowest, 0, memory_order_seq_cst);
    at_bell_ring(&counter->bell);
}

/* The target must be above INT64_MIN, which every value has reached. */
uint32_t at_counter_arm(void *shared, size_t bytes, int64_t target) {
    at_counter *counter = shared;
    uint32_t armed = at_bell_arm(&counter->bell, AT_BELL_ALL);
    at_cell_apply(at_lowest_target(counter, bytes), AT_UINT64, AT_MAX, at_encode_target(target) + 1,
                  0);
    return armed;
}
