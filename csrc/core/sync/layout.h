/* What locks, semaphores and conditions store. A Barrier and an Event are an at_state.
 *
 *   semaphore's word   | 63..24 free permits minus `initial`, signed | 23..0 a bit for each lane |
 *   lane's record      | 63..17 permits held afterwards | 16 the lane's bit afterwards |
 *                      | 15..0 holder's index + 1 |
 *   waiter's state     | 63..1 token | 0 notified |
 */
#pragma once

#include "../base/layout.h"
#include "api.h"

/* Event, Semaphore and Barrier: one word whose meaning is theirs, and a bell for its changes. */
typedef struct {
    _Atomic uint64_t word;
    at_bell bell;
    uint32_t unused;
} at_state;

typedef struct {
    _Atomic uint64_t owner; /* a token, or 0 */
    at_bell bell;
    uint32_t unused;
} at_lock;

typedef struct {
    at_lock lock;
    _Atomic uint64_t thread; /* at_rlock_thread_id of the owner, or 0 */
    _Atomic uint64_t task;   /* the asyncio task that owns it, or 0 for the whole thread */
    _Atomic uint64_t depth;
} at_rlock;

#define AT_SEMAPHORE_LANES 24
#define AT_LANE_HOLDER UINT64_C(0xffff)
#define AT_LANE_BIT_SHIFT 16
#define AT_LANE_HELD_SHIFT 17

typedef struct {
    _Atomic uint64_t owner; /* a token, or 0 */
    _Atomic uint64_t record;
} at_lane;

typedef struct {
    _Atomic uint64_t owner; /* a token, or 0 */
    _Atomic uint64_t held;
} at_holder;

/* Version 1 is the first 16 bytes, and its count of free permits has become `initial`. */
typedef struct {
    _Atomic uint64_t initial;
    at_bell bell;
    _Atomic uint32_t reaped; /* permits that came back from the dead, and were not settled */
    _Atomic uint64_t word;
    _Atomic uint64_t reach; /* no holder lies beyond this many */
    at_lane lanes[AT_SEMAPHORE_LANES];
    at_holder holders[];
} at_semaphore;

#define AT_CONDITION_WAITERS 1024
#define AT_WAITER_NOTIFIED UINT64_C(1)

typedef struct {
    _Atomic uint64_t state;   /* 0 if vacant */
    _Atomic uint32_t arrival; /* `arrivals` when it joined, or when it was notified */
    at_bell bell;
} at_waiter;

typedef struct {
    at_rlock lock; /* unused if the condition was given a lock */
    _Atomic uint32_t arrivals;
    _Atomic uint32_t reach; /* no waiter lies beyond this many */
    uint32_t unused;
    at_bell overflow_bell;
    _Atomic uint64_t spare_notifications; /* those that a full-grown table could not use */
    at_waiter waiters[AT_CONDITION_WAITERS];
} at_condition;

static_assert(sizeof(at_state) == 16 && sizeof(at_lock) == 16, "state and lock");
static_assert(sizeof(at_rlock) == 40, "rlock");
static_assert(sizeof(at_semaphore) == 416 && sizeof(at_holder) == 16 &&
                  offsetof(at_semaphore, bell) == offsetof(at_state, bell),
              "semaphore");
static_assert(offsetof(at_condition, waiters) == 64 && sizeof(at_waiter) == 16, "condition");
