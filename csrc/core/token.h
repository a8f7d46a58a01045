/* Who lives. A process's token is a random offset at which it holds a read lock. The kernel drops
 * the lock when the process dies, and not when it is only stopped. Unlike a pid, a token means the
 * same in every container that shares the folder. A forked child starts without one.
 *
 * The byte is locked in two places, and either lock shows that the process lives. One is the folder
 * itself, which nobody can delete and which release 0.1 examines; but that lock needs an open
 * descriptor. The other is the roster, a file whose lock a mapping keeps, so it outlasts a program
 * that closes every descriptor. The roster goes with its last holder, as a segment does.
 *
 *   token | 47..36 which folder | 35..3 random | 2..0 binary 100 |
 *
 * Release 0.1's tokens have bit 1 set, and say nothing of their folder. */
#pragma once

#include "layout.h"

/* This is 0 until at_token_take has succeeded in this process. */
extern _Atomic uint64_t at_own_token;

static inline uint64_t at_token_if_taken(void) {
    return atomic_load_explicit(&at_own_token, memory_order_relaxed);
}

/* Returns 0 and sets errno on failure. */
static inline uint64_t at_token(void) {
    uint64_t token = at_token_if_taken();
    return token ? token : at_token_take();
}

/* Whether the token is locked in another folder than ours, where we cannot see if it lives. This
 * process must have taken its own. */
bool at_token_is_foreign(uint64_t token);
