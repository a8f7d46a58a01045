/* Who lives. A process's token is a random number under which it holds file locks. The kernel drops
 * them when the process dies, and not when it is only stopped. Unlike a pid, a token means the same
 * in every container that shares the folder. A forked child starts without one.
 *
 * Two locks show that a process lives, and no other user can take either: a write lock on a file of
 * its own, and a read lock at the token's offset on the roster, which is a file of each user. Where
 * its own file is missing, the same read lock on the folder stands in. Nobody can delete the
 * folder, and it needs no write access; but anyone can lock it. Release 0.1 has only the lock on
 * the folder, and release 0.2 also that on the roster.
 *
 *   token | 47..36 which folder | 35..3 random | 2..1 binary 10 | 0 it could make no file |
 *
 * Release 0.1's tokens have bit 1 set, and say nothing of their folder. */
#pragma once

#include "../base/layout.h"
#include "api.h"

#define AT_TOKEN_BITS 48
#define AT_TOKEN_DEAD UINT64_C(1) /* no process takes this token */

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
