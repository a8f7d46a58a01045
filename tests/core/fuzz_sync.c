/* Whatever a semaphore, a condition or a barrier holds, every call ends and stays in bounds. */
#include <stdlib.h>
#include <string.h>

#include "../../csrc/core/segment/token.h"
#include "../../csrc/core/sync/barrier.h"
#include "../../csrc/core/sync/condition.h"
#include "../../csrc/core/sync/permits.h"

#define HOLDERS 4

/* The input goes at both ends, so that a short one reaches a semaphore's holders. */
static void *scribbled(size_t bytes, const uint8_t *data, size_t size) {
    char *memory = calloc(1, bytes);
    size_t half = size / 2 < bytes ? size / 2 : bytes;
    memcpy(memory, data, half);
    memcpy(memory + bytes - half, data + half, half);
    return memory;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    at_semaphore *semaphore =
        scribbled(sizeof *semaphore + HOLDERS * sizeof(at_holder), data, size);
    at_permits own = {.holders = HOLDERS, .bounded = size % 2};
    at_permit_census census;
    at_permits_count(semaphore, &own, &census);
    at_permit_take(semaphore, &own, true, NULL);
    at_permit_return(semaphore, &own);
    free(semaphore);

    at_condition *condition = calloc(1, sizeof *condition);
    memcpy(&condition->arrivals, data, size);
    if (atomic_load(&condition->reach) > 16) /* Long tables only make each run slow. */
        atomic_store(&condition->reach, size == 255 ? UINT32_MAX : 16);
    at_ticket place = at_condition_join(condition, at_token());
    at_condition_notify(condition, size % 3);
    at_condition_inherit(condition, place);
    at_condition_leave(condition, place);
    free(condition);

    at_state *barrier = scribbled(sizeof *barrier, data, size);
    at_arrival arrival;
    at_barrier_arrive(barrier, 3, (uint32_t)size, size % 2, &arrival);
    at_barrier_next_outcome(barrier, (uint32_t)size);
    at_barrier_end(barrier, 3, arrival.round, AT_ROUND_REGROUPED, false);
    free(barrier);
    return 0;
}
