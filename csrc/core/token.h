/* Who lives. A process's token is the offset of a random byte of the /dev/shm directory, on which
 * it holds a read lock. The kernel drops the lock when the process dies, and not when it is only
 * stopped. Unlike a pid, a token is not reused and means the same in every container that shares
 * the directory. A forked child starts without one. */
#pragma once

#include "layout.h"

/* 0 until at_token_take has succeeded in this process. */
extern _Atomic uint64_t at_own_token;

static inline uint64_t at_token_if_taken(void) {
    return atomic_load_explicit(&at_own_token, memory_order_relaxed);
}

/* Returns 0 and sets errno on failure. */
static inline uint64_t at_token(void) {
    uint64_t token = at_token_if_taken();
    return token ? token : at_token_take();
}
