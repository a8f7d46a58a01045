#include "key_locks.h"

#include "../segment/token.h"

/* A taker decides within nanoseconds, unless it loses its CPU. After this long it counts as the
 * holder, as one that has been stopped does. */
#define LONGEST_DECISION_NS 20000000

typedef struct {
    at_key_window *window;
    int index;
    uint64_t owner;
} Rival;

static uint64_t windows_of(uint32_t table) { return (uint64_t)AT_KEY_FIRST_WINDOWS << 2 * table; }

uint64_t at_key_table_bytes(uint32_t number) {
    return number < AT_KEY_TABLES ? windows_of(number) * sizeof(at_key_window) : 0;
}

static at_key_window *window_in(const at_key_locks *locks, uint32_t table,
                                const at_key_claim *claim) {
    return &locks->table[table][claim->digest[1] & (windows_of(table) - 1)];
}

static uint64_t tag_of(const at_key_claim *claim) { return claim->digest[0] | 1; }

static bool is_stale(const at_key_locks *locks) {
    return ORDERED_LOAD(locks->added) + 1 != locks->count;
}

static bool shows_key(at_key_window *window, int index, const at_key_claim *claim) {
    return ORDERED_LOAD(&window->tag[index]) == tag_of(claim) &&
           RELAXED_LOAD(&window->slot[index].check) == claim->digest[1];
}

/* It prefers the holder to a taker. A slot that is passed over has been given up, and whoever fills
 * it again will see ours. */
static inline bool find_rival(const at_key_locks *locks, const at_key_claim *claim, Rival *rival) {
    rival->owner = 0;
    for (uint32_t table = 0; table < locks->count; table++) {
        at_key_window *window = window_in(locks, table, claim);
        for (int i = 0; i < AT_KEY_WINDOW_SLOTS; i++) {
            if (!shows_key(window, i, claim) || (window == claim->window && i == claim->index))
                continue;
            uint64_t owner = ORDERED_LOAD(&window->slot[i].owner);
            if (owner && !(rival->owner & AT_KEY_IS_HELD) && shows_key(window, i, claim))
                *rival = (Rival){window, i, owner};
        }
    }
    return rival->owner;
}

static bool swap_owner(at_key_slot *slot, uint64_t from, uint64_t to) {
    return atomic_compare_exchange_strong_explicit(&slot->owner, &from, to, memory_order_seq_cst,
                                                   memory_order_seq_cst);
}

static bool is_dead(uint64_t owner) {
    uint64_t token = owner & ~AT_KEY_IS_HELD;
    return token != at_token_if_taken() && !at_token_alive(token);
}

static bool holds_no_lock(at_key_window *window, int index, uint64_t owner) {
    return !(owner & AT_KEY_IS_HELD) || !ORDERED_LOAD(&window->tag[index]);
}

/* A slot whose owner died without holding a lock is free too. That is only asked in need. */
static bool claim_slot(const at_key_locks *locks, at_key_claim *claim, bool from_the_dead) {
    for (uint32_t table = 0; table < locks->count; table++) {
        at_key_window *window = window_in(locks, table, claim);
        for (int i = 0; i < AT_KEY_WINDOW_SLOTS; i++) {
            uint64_t owner = RELAXED_LOAD(&window->slot[i].owner);
            bool is_free = !owner || (from_the_dead && holds_no_lock(window, i, owner) &&
                                      is_dead(owner) && holds_no_lock(window, i, owner));
            if (is_free && swap_owner(&window->slot[i], owner, at_token_if_taken())) {
                claim->window = window;
                claim->index = i;
                return true;
            }
        }
    }
    return false;
}

static void sign(const at_key_claim *claim) {
    at_key_slot *slot = &claim->window->slot[claim->index];
    RELAXED_STORE(&slot->check, claim->digest[1]);
    RELAXED_STORE(&slot->thread, claim->thread);
    RELAXED_STORE(&slot->task, claim->task);
}

static void vacate(const at_key_locks *locks, const at_key_claim *claim) {
    ORDERED_STORE(&claim->window->tag[claim->index], 0);
    RELEASE_STORE(&claim->window->slot[claim->index].owner, 0);
    at_bell_ring(at_key_bell(locks, claim));
}

/* Only this thread can have written its own thread id, so then the slot cannot be changing. */
static at_key_status relation_to(const Rival *rival, const at_key_claim *claim) {
    at_key_slot *slot = &rival->window->slot[rival->index];
    if (rival->owner != (at_token_if_taken() | AT_KEY_IS_HELD))
        return AT_KEY_BUSY;
    if (RELAXED_LOAD(&slot->thread) != claim->thread)
        return AT_KEY_HELD_BY_PROCESS;
    uint64_t task = RELAXED_LOAD(&slot->task);
    return !task || task == claim->task ? AT_KEY_HELD_BY_CALLER : AT_KEY_HELD_BY_THREAD;
}

/* True if the claim now has the lock that the dead rival held. */
static bool take_over(const at_key_locks *locks, at_key_claim *claim, const Rival *rival) {
    at_key_slot *slot = &rival->window->slot[rival->index];
    uint64_t was_held = rival->owner & AT_KEY_IS_HELD;
    if (!swap_owner(slot, rival->owner, at_token_if_taken() | was_held))
        return false;
    if (!shows_key(rival->window, rival->index, claim)) { /* It died with another key there. */
        ORDERED_STORE(&slot->owner, rival->owner);
        return false;
    }
    claim->window = rival->window;
    claim->index = rival->index;
    if (was_held)
        sign(claim);
    else
        vacate(locks, claim);
    return was_held;
}

static bool has_left_soon(const Rival *rival, const at_key_claim *claim, at_pacer *pacer) {
    for (uint64_t deadline = 0; pacer && at_spin(pacer, &deadline); at_pause())
        if (!shows_key(rival->window, rival->index, claim)) {
            at_spin_paid(pacer);
            return true;
        }
    return false;
}

at_key_status at_key_take(const at_key_locks *locks, at_key_claim *claim, at_pacer *pacer) {
    claim->owner = at_token_if_taken() | AT_KEY_IS_HELD;
    for (uint64_t undecided_since = 0;;) {
        Rival rival;
        claim->window = NULL;
        if (is_stale(locks))
            return AT_KEY_STALE;
        if (!find_rival(locks, claim, &rival)) {
            if (!claim_slot(locks, claim, false) && !claim_slot(locks, claim, true))
                return AT_KEY_NO_ROOM;
            sign(claim);
            ORDERED_STORE(&claim->window->tag[claim->index], tag_of(claim));
            if (!is_stale(locks) && !find_rival(locks, claim, &rival)) {
                RELEASE_STORE(&claim->window->slot[claim->index].owner, claim->owner);
                claim->owner_died = false;
                return AT_KEY_OK;
            }
            vacate(locks, claim);
            for (int i = 0; i < claim->index; i++) /* Two that withdraw together must part. */
                at_pause();
        } else if (rival.owner == claim->owner)
            return relation_to(&rival, claim);
        else if (has_left_soon(&rival, claim, pacer))
            continue;
        else if (is_dead(rival.owner)) {
            if ((claim->owner_died = take_over(locks, claim, &rival)))
                return AT_KEY_OK;
        } else {
            uint64_t now = at_os_now_ns();
            undecided_since = undecided_since ? undecided_since : now;
            if (rival.owner & AT_KEY_IS_HELD || now - undecided_since > LONGEST_DECISION_NS)
                return AT_KEY_BUSY;
            at_os_yield();
        }
    }
}

at_key_status at_key_peek(const at_key_locks *locks, const at_key_claim *claim) {
    Rival rival;
    return is_stale(locks)                    ? AT_KEY_STALE
           : find_rival(locks, claim, &rival) ? relation_to(&rival, claim)
                                              : AT_KEY_OK;
}

bool at_key_release(const at_key_locks *locks, const at_key_claim *claim, bool as_dead) {
    _Atomic uint64_t *owner = &claim->window->slot[claim->index].owner;
    if (claim->owner != (at_token_if_taken() | AT_KEY_IS_HELD) ||
        RELAXED_LOAD(owner) != claim->owner)
        return false;
    if (as_dead) {
        ORDERED_STORE(owner, AT_TOKEN_DEAD | AT_KEY_IS_HELD);
        at_bell_ring(at_key_bell(locks, claim));
    } else
        vacate(locks, claim);
    return true;
}
