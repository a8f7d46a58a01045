/* A dict's locks by key. A lock has a slot for as long as it is held, and is known by a digest of
 * 128 bits, which has a tag and a check.
 *
 * A key may use the slots of one window in each table. A taker claims a free one, shows the key's
 * tag there, and then looks at the others. All that is sequentially consistent, so of two takers at
 * least one sees the other, and withdraws. One that sees nobody marks its slot as held. Takers of
 * different keys share no lock, and when a key's windows are full, a larger table is added.
 *
 * A dead owner's slot goes to the next taker by compare-exchange, as the lock of lock.h does. */
#pragma once

#include "../base/bell.h"
#include "../base/pace.h"
#include "api.h"

#define AT_KEY_WINDOW_SLOTS 8
#define AT_KEY_FIRST_WINDOWS 32 /* Each table has four times as many as the last. */
#define AT_KEY_TABLES 12
#define AT_KEY_BELLS 256
#define AT_KEY_IS_HELD (UINT64_C(1) << 63)

typedef struct {
    _Atomic uint64_t owner; /* a token and perhaps AT_KEY_IS_HELD, or 0 */
    _Atomic uint64_t check, thread, task;
} at_key_slot;

typedef struct {
    _Atomic uint64_t tag[AT_KEY_WINDOW_SLOTS];
    at_key_slot slot[AT_KEY_WINDOW_SLOTS];
} at_key_window;

/* These come before table 0. */
typedef struct {
    at_bell bell[AT_KEY_BELLS];
} at_key_bells;

/* A private view. It is stale unless it has one more table than the shared word says. */
typedef struct {
    _Atomic uint32_t *added;
    at_key_bells *bells;
    at_key_window *table[AT_KEY_TABLES];
    uint32_t count;
} at_key_locks;

/* The caller fills in the first four. `thread` is a thread id of rlock.h, and `task` is 0 outside
 * one.
 */
typedef struct {
    uint64_t digest[2], thread, task;
    at_key_window *window; /* It is NULL unless the lock is held. */
    uint64_t owner;        /* A forked child inherits a claim, and has another token. */
    int index;
    bool owner_died;
} at_key_claim;

static inline at_bell *at_key_bell(const at_key_locks *locks, const at_key_claim *claim) {
    return &locks->bells->bell[claim->digest[0] >> 56];
}

/* This process must have a token. With a pacer it may spin. */
at_key_status at_key_take(const at_key_locks *locks, at_key_claim *claim, at_pacer *pacer);
/* A snapshot of what a take would meet, were every holder alive. */
at_key_status at_key_peek(const at_key_locks *locks, const at_key_claim *claim);
/* With `as_dead`, the next taker is told that its owner died. False if it is not this process's. */
bool at_key_release(const at_key_locks *locks, const at_key_claim *claim, bool as_dead);
