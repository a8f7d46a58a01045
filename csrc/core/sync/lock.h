/* A lock that belongs to a process, for Lock and for each side of a queue.
 *
 * The whole state is one word: 0, or the owner's token. Taking and releasing are one write each, so
 * a death leaves either a free lock or a dead token, which anyone can recognise. A dead token never
 * comes back to life, so replacing it by compare-exchange admits exactly one successor. */
#pragma once

#include "../base/bell.h"
#include "../base/pace.h"
#include "../segment/token.h"
#include "layout.h"

/* The owner of a lock that is held by no process in particular, and so never dies. */
#define AT_LOCK_NOBODY (UINT64_C(1) << AT_TOKEN_BITS)

static inline bool at_lock_is_ours(at_lock *lock) {
    uint64_t token = at_token_if_taken();
    return token && atomic_load_explicit(&lock->owner, memory_order_relaxed) == token;
}

/* This is sequentially consistent, also on failure, because it is the bell's recheck. */
static inline bool at_lock_swap(at_lock *lock, uint64_t from, uint64_t to) {
    return atomic_compare_exchange_strong_explicit(&lock->owner, &from, to, memory_order_seq_cst,
                                                   memory_order_seq_cst);
}

bool at_lock_spin(at_lock *lock, uint64_t token, at_pacer *pacer);

/* AT_OK, AT_BUSY (the owner may be dead) or AT_NO_TOKEN. With a pacer it may spin. */
static inline at_status at_lock_take(at_lock *lock, at_pacer *pacer) {
    uint64_t token = at_token();
    if (!token)
        return AT_NO_TOKEN;
    return at_lock_swap(lock, 0, token) || (pacer && at_lock_spin(lock, token, pacer)) ? AT_OK
                                                                                       : AT_BUSY;
}

/* False if this process is not the owner. */
static inline bool at_lock_hand_to(at_lock *lock, uint64_t successor) {
    uint64_t token = at_token_if_taken();
    if (!token || !at_lock_swap(lock, token, successor))
        return false;
    at_bell_ring(&lock->bell);
    return true;
}

static inline bool at_lock_release(at_lock *lock) { return at_lock_hand_to(lock, 0); }

/* Releases the lock whoever holds it. False if it was free. */
static inline bool at_lock_force(at_lock *lock) {
    bool held = atomic_exchange_explicit(&lock->owner, 0, memory_order_seq_cst);
    at_bell_ring(&lock->bell);
    return held;
}
