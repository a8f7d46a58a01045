/* Locks and their kin, as Python calls them through cffi. */
#pragma once

#include "../base/api.h"

typedef struct {
    size_t state_bytes, state_bell, lock_bytes, lock_bell;
    size_t rlock_bytes, semaphore_bytes, holder_bytes, condition_bytes, condition_waiters;
} at_sync_layout_facts;
extern const at_sync_layout_facts at_sync_layout;

/* How a barrier's round ended. The first three are stored. */
typedef enum {
    AT_ROUND_PASSED,
    AT_ROUND_FAILED,
    AT_ROUND_REGROUPED, /* One party withdrew, and the rest arrive again for unique indices. */
    AT_ROUND_OPEN,
} at_outcome;

/* lock.c */
at_status at_lock_probe(void *lock);
at_status at_lock_seize(void *lock);
void at_lock_abandon(void *lock);
