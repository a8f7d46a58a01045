#include "permits.h"

#include "../base/bell.h"
#include "../segment/token.h"

#define MOST_SURPLUS (INT64_MAX >> AT_SEMAPHORE_LANES)

/* Looking for the dead costs a system call for each holder, so a handle does it this seldom. */
#define REAP_EVERY_NS UINT64_C(50000000)

static uint64_t load(_Atomic uint64_t *word) {
    return atomic_load_explicit(word, memory_order_seq_cst);
}

/* Release stores keep their order, for the reaper that reads them after a kill between two. */
static void store(_Atomic uint64_t *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_release);
}

static bool swap(_Atomic uint64_t *word, uint64_t from, uint64_t to) {
    return atomic_compare_exchange_strong_explicit(word, &from, to, memory_order_seq_cst,
                                                   memory_order_seq_cst);
}

static int64_t surplus_in(uint64_t word) { return (int64_t)word >> AT_SEMAPHORE_LANES; }

static at_status read_free(at_semaphore *semaphore, uint64_t word, uint64_t *free) {
    uint64_t initial = atomic_load_explicit(&semaphore->initial, memory_order_relaxed);
    if (__builtin_add_overflow(initial, surplus_in(word), free))
        return AT_CORRUPT;
    return *free ? AT_OK : AT_WAIT;
}

/* Takes one permit if `change` is -1, and otherwise adds that many, or as many as fit. The same
 * write flips the bits of `flip`. With nothing to flip, what does not fit changes nothing. */
static inline at_status change_word(at_semaphore *semaphore, const at_permits *own, int64_t change,
                                    uint64_t flip) {
    for (;;) {
        uint64_t word = load(&semaphore->word), free;
        int64_t surplus = surplus_in(word), room = (own->bounded ? 0 : MOST_SURPLUS) - surplus;
        int64_t made = change < room ? change : room;
        if (change < 0) {
            at_status status = read_free(semaphore, word, &free);
            if (status != AT_OK || surplus <= -MOST_SURPLUS)
                return status == AT_OK ? AT_MISMATCH : status;
        }
        if (swap(&semaphore->word, word, (word ^ flip) + ((uint64_t)made << AT_SEMAPHORE_LANES)))
            return made == change ? AT_OK : AT_MISMATCH;
    }
}

static uint64_t bit_of(at_semaphore *semaphore, uint32_t lane) {
    return load(&semaphore->word) >> lane & 1;
}

/* Completes or forgets the move that a lane records, and frees the lane, which the caller owns. */
static inline void finish_move(at_semaphore *semaphore, const at_permits *own, uint32_t lane,
                               uint64_t record, uint64_t bit) {
    uint64_t index = (record & AT_LANE_HOLDER) - 1;
    if (index < own->holders && (record >> AT_LANE_BIT_SHIFT & 1) == bit)
        store(&semaphore->holders[index].held, record >> AT_LANE_HELD_SHIFT);
    store(&semaphore->lanes[lane].record, 0);
    store(&semaphore->lanes[lane].owner, 0);
}

static void reap_lanes(at_semaphore *semaphore, const at_permits *own, uint64_t token) {
    for (uint32_t lane = 0; lane < AT_SEMAPHORE_LANES; lane++) {
        at_lane *entry = &semaphore->lanes[lane];
        uint64_t owner = load(&entry->owner);
        if (owner && !at_token_alive(owner) && swap(&entry->owner, owner, token))
            finish_move(semaphore, own, lane, load(&entry->record), bit_of(semaphore, lane));
    }
}

static inline uint32_t claim_lane(at_semaphore *semaphore, const at_permits *own, uint32_t first,
                                  uint64_t token) {
    for (;;) {
        for (uint32_t i = 0; i < AT_SEMAPHORE_LANES; i++) {
            uint32_t lane = (first + i) % AT_SEMAPHORE_LANES;
            if (swap(&semaphore->lanes[lane].owner, 0, token))
                return lane;
        }
        reap_lanes(semaphore, own, token);
        at_os_yield();
    }
}

/* Changes the word by `change`, and with it sets the count of a holder that the caller owns. */
static inline at_status move(at_semaphore *semaphore, const at_permits *own, uint64_t token,
                             uint32_t index, int64_t change, uint64_t held) {
    uint32_t lane = claim_lane(semaphore, own, index, token);
    uint64_t bit = !bit_of(semaphore, lane);
    uint64_t record = held << AT_LANE_HELD_SHIFT | bit << AT_LANE_BIT_SHIFT | (index + 1);
    store(&semaphore->lanes[lane].record, record);
    at_status status = change_word(semaphore, own, change, UINT64_C(1) << lane);
    finish_move(semaphore, own, lane, change < 0 && status != AT_OK ? 0 : record, bit);
    return status;
}

/* The lane whose record names that holder, or AT_SEMAPHORE_LANES. */
static uint32_t lane_naming(at_semaphore *semaphore, uint32_t index) {
    uint32_t lane = 0;
    for (at_lane *entry = semaphore->lanes; lane < AT_SEMAPHORE_LANES; lane++, entry++)
        if ((load(&entry->record) & AT_LANE_HOLDER) == index + 1 && load(&entry->owner))
            break;
    return lane;
}

static uint32_t reach_of(at_semaphore *semaphore, const at_permits *own) {
    uint64_t reach = load(&semaphore->reach);
    return reach < own->holders ? (uint32_t)reach : own->holders;
}

at_status at_permits_reap(at_semaphore *semaphore, const at_permits *own) {
    uint64_t token = at_token();
    if (!token)
        return AT_NO_TOKEN;
    reap_lanes(semaphore, own, token);
    for (uint32_t index = 0, reach = reach_of(semaphore, own); index < reach; index++) {
        at_holder *holder = &semaphore->holders[index];
        uint64_t owner = atomic_load_explicit(&holder->owner, memory_order_relaxed);
        if (!owner || at_token_alive(owner) || lane_naming(semaphore, index) < AT_SEMAPHORE_LANES ||
            !swap(&holder->owner, owner, token))
            continue;
        uint64_t held = load(&holder->held);
        if (held > MOST_SURPLUS) {
            store(&holder->owner, owner);
            return AT_CORRUPT;
        }
        move(semaphore, own, token, index, (int64_t)held, 0);
        atomic_fetch_add_explicit(&semaphore->reaped, (uint32_t)held, memory_order_seq_cst);
        store(&holder->owner, 0);
        at_bell_ring(&semaphore->bell);
    }
    return AT_OK;
}

static void notice_fork(at_permits *own, uint64_t token) {
    if (own->token != token) {
        own->token = token;
        own->inherited += own->held;
        own->held = 0;
    }
}

static inline bool claim_holder(at_semaphore *semaphore, at_permits *own) {
    for (uint32_t tries = own->holders; tries--; own->index = (own->index + 1) % own->holders) {
        _Atomic uint64_t *owner = &semaphore->holders[own->index].owner;
        if (atomic_load_explicit(owner, memory_order_relaxed))
            continue;
        for (uint64_t reach; (reach = load(&semaphore->reach)) <= own->index;)
            swap(&semaphore->reach, reach, own->index + 1);
        if (swap(owner, 0, own->token))
            return true;
    }
    return false;
}

/* One that waits for room in a full table may miss this store, and then has its periodic check. */
static inline void vacate_if_empty(at_semaphore *semaphore, const at_permits *own) {
    if (!own->held)
        store(&semaphore->holders[own->index].owner, 0);
}

static inline at_status take_once(at_semaphore *semaphore, at_permits *own, bool owned) {
    if (!owned)
        return change_word(semaphore, own, -1, 0);
    uint64_t free, token = at_token();
    if (!token)
        return AT_NO_TOKEN;
    notice_fork(own, token);
    at_status status = read_free(semaphore, load(&semaphore->word), &free);
    if (status != AT_OK)
        return status;
    if (!own->held && !claim_holder(semaphore, own))
        return AT_WAIT;
    status = move(semaphore, own, token, own->index, -1, own->held + 1);
    own->held += status == AT_OK;
    vacate_if_empty(semaphore, own);
    return status;
}

static at_status take_slowly(at_semaphore *semaphore, at_permits *own, bool owned,
                             at_pacer *pacer) {
    at_status status;
    for (uint64_t deadline = 0; pacer && at_spin(pacer, &deadline);) {
        at_pause(); /* Every look slows the holders down. */
        if ((status = take_once(semaphore, own, owned)) != AT_WAIT) {
            at_spin_paid(pacer);
            return status;
        }
    }
    uint64_t now = at_os_now_ns();
    if (now < own->next_reap_ns)
        return AT_WAIT;
    own->next_reap_ns = now + REAP_EVERY_NS;
    status = at_permits_reap(semaphore, own);
    return status == AT_OK ? take_once(semaphore, own, owned) : status;
}

at_status at_permit_take(at_semaphore *semaphore, at_permits *own, bool owned, at_pacer *pacer) {
    at_status status = take_once(semaphore, own, owned);
    return status == AT_WAIT ? take_slowly(semaphore, own, owned, pacer) : status;
}

/* Whether the permit being added has already come back from the dead. */
static bool was_already_returned(at_semaphore *semaphore, const at_permits *own) {
    at_permit_census census;
    if (at_permits_reap(semaphore, own) != AT_OK)
        return false;
    uint32_t reaped = atomic_load_explicit(&semaphore->reaped, memory_order_seq_cst);
    while (reaped && at_permits_count(semaphore, own, &census) == AT_OK &&
           census.free + census.of_the_living >= load(&semaphore->initial))
        if (atomic_compare_exchange_strong_explicit(&semaphore->reaped, &reaped, reaped - 1,
                                                    memory_order_seq_cst, memory_order_seq_cst))
            return true;
    return false;
}

at_status at_permit_add(at_semaphore *semaphore, const at_permits *own) {
    if (own->returns_once && reach_of(semaphore, own) && was_already_returned(semaphore, own))
        return AT_OK;
    at_status status = change_word(semaphore, own, 1, 0);
    at_bell_ring(&semaphore->bell);
    return status;
}

at_status at_permit_return(at_semaphore *semaphore, at_permits *own) {
    notice_fork(own, at_token_if_taken());
    if (!own->held) {
        if (!own->inherited)
            return at_permit_add(semaphore, own);
        own->inherited--;
        return AT_OK;
    }
    at_status status = move(semaphore, own, own->token, own->index, 1, --own->held);
    vacate_if_empty(semaphore, own);
    at_bell_ring(&semaphore->bell);
    return status;
}

/* What a dead holder will have once its last move has been finished. */
static uint64_t held_by_the_dead(at_semaphore *semaphore, uint32_t index) {
    uint32_t lane = lane_naming(semaphore, index);
    uint64_t record = lane < AT_SEMAPHORE_LANES ? load(&semaphore->lanes[lane].record) : 0;
    return record && (record >> AT_LANE_BIT_SHIFT & 1) == bit_of(semaphore, lane)
               ? record >> AT_LANE_HELD_SHIFT
               : load(&semaphore->holders[index].held);
}

at_status at_permits_count(at_semaphore *semaphore, const at_permits *own,
                           at_permit_census *census) {
    *census = (at_permit_census){0};
    if (read_free(semaphore, load(&semaphore->word), &census->free) == AT_CORRUPT)
        return AT_CORRUPT;
    for (uint32_t index = 0, reach = reach_of(semaphore, own); index < reach; index++) {
        at_holder *holder = &semaphore->holders[index];
        uint64_t owner = atomic_load_explicit(&holder->owner, memory_order_relaxed);
        if (!owner)
            continue;
        bool lives = at_token_alive(owner);
        uint64_t held = lives ? load(&holder->held) : held_by_the_dead(semaphore, index);
        if (owner == load(&holder->owner)) /* Otherwise it left, and only then exited. */
            *(lives ? &census->of_the_living : &census->of_the_dead) += held;
    }
    return AT_OK;
}
