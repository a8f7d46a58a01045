#include "sync_layout.h"

const at_sync_layout_facts at_sync_layout = {
    .rlock_bytes = sizeof(at_rlock),
    .semaphore_bytes = sizeof(at_semaphore),
    .holder_bytes = sizeof(at_holder),
    .condition_bytes = sizeof(at_condition),
    .condition_waiters = AT_CONDITION_WAITERS,
};
