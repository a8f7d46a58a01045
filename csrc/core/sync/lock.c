#include "lock.h"

static uint64_t owner_of(at_lock *lock) {
    return atomic_load_explicit(&lock->owner, memory_order_seq_cst);
}

static bool lives(uint64_t owner) { return owner == AT_LOCK_NOBODY || at_token_alive(owner); }

bool at_lock_spin(at_lock *lock, uint64_t token, at_pacer *pacer) {
    for (uint64_t deadline = 0; at_spin(pacer, &deadline);) {
        at_pause(); /* Every look slows the owner down. */
        if (!owner_of(lock) && at_lock_swap(lock, 0, token)) {
            at_spin_paid(pacer);
            return true;
        }
    }
    return false;
}

/* AT_OK if the lock is free, AT_BUSY if its owner lives, AT_LOST if its owner died with it. */
at_status at_lock_probe(void *lock) {
    for (;;) {
        uint64_t owner = owner_of(lock);
        if (!owner)
            return AT_OK;
        if (lives(owner))
            return AT_BUSY;
        if (owner == owner_of(lock)) /* Otherwise it released, and only then exited. */
            return AT_LOST;
    }
}

/* Takes the lock if it is free (AT_OK) or its owner is dead (AT_LOST). */
at_status at_lock_seize(void *lock) {
    uint64_t token = at_token();
    if (!token)
        return AT_NO_TOKEN;
    for (;;) {
        uint64_t owner = owner_of(lock);
        if (owner && lives(owner))
            return AT_BUSY;
        if (at_lock_swap(lock, owner, token))
            return owner ? AT_LOST : AT_OK;
    }
}

/* Leaves the lock as if this process had died holding it. */
void at_lock_abandon(void *lock) { at_lock_hand_to(lock, AT_TOKEN_DEAD); }
