#include "layout.h"

const at_sync_layout_facts at_sync_layout = {
    .state_bytes = sizeof(at_state),
    .state_bell = offsetof(at_state, bell),
    .lock_bytes = sizeof(at_lock),
    .lock_bell = offsetof(at_lock, bell),
    .rlock_bytes = sizeof(at_rlock),
    .semaphore_bytes = sizeof(at_semaphore),
    .holder_bytes = sizeof(at_holder),
    .condition_bytes = sizeof(at_condition),
    .condition_waiters = AT_CONDITION_WAITERS,
};
