#include "condition.h"

#include "../base/bell.h"
#include "../segment/token.h"

#define FIRST_REACH 8
#define EVERYONE (UINT64_C(1) << 24) /* No process has more waiters. */

static uint64_t state_of(at_waiter *waiter) {
    return atomic_load_explicit(&waiter->state, memory_order_seq_cst);
}

static bool change_state(at_waiter *waiter, uint64_t from, uint64_t to) {
    return atomic_compare_exchange_strong_explicit(&waiter->state, &from, to, memory_order_seq_cst,
                                                   memory_order_seq_cst);
}

static bool is_waiting(uint64_t state) { return state && !(state & AT_WAITER_NOTIFIED); }

static uint32_t read_guarded(_Atomic uint32_t *field) {
    return atomic_load_explicit(field, memory_order_relaxed);
}

static uint32_t reach_of(at_condition *condition) {
    uint32_t reach = read_guarded(&condition->reach);
    return reach < AT_CONDITION_WAITERS ? reach : AT_CONDITION_WAITERS;
}

at_ticket at_condition_overflow_ticket(at_condition *condition) {
    return (at_ticket)AT_CONDITION_WAITERS +
           atomic_load_explicit(&condition->spare_notifications, memory_order_seq_cst);
}

/* Vacates the tickets of the dead, and doubles the reach if there were none. False if it is full.
 */
static bool make_room(at_condition *condition) {
    uint32_t reach = reach_of(condition);
    bool freed = false;
    uint64_t unused_notifications = 0;
    for (at_waiter *waiter = condition->waiters; waiter < condition->waiters + reach; waiter++) {
        uint64_t state = state_of(waiter);
        if (!at_token_alive(state >> 1) && change_state(waiter, state, 0)) {
            freed = true;
            unused_notifications += state & AT_WAITER_NOTIFIED;
        }
    }
    at_condition_notify(condition, unused_notifications);
    if (!freed && reach < AT_CONDITION_WAITERS)
        atomic_store_explicit(&condition->reach, reach ? 2 * reach : FIRST_REACH,
                              memory_order_relaxed);
    return freed || reach < AT_CONDITION_WAITERS;
}

at_ticket at_condition_join(at_condition *condition, uint64_t token) {
    do {
        for (uint32_t ticket = 0, reach = reach_of(condition); ticket < reach; ticket++) {
            at_waiter *waiter = &condition->waiters[ticket];
            if (!state_of(waiter) && change_state(waiter, 0, token << 1)) {
                uint32_t arrival = read_guarded(&condition->arrivals);
                atomic_store_explicit(&waiter->arrival, arrival, memory_order_relaxed);
                atomic_store_explicit(&condition->arrivals, arrival + 1, memory_order_relaxed);
                return ticket;
            }
        }
    } while (make_room(condition));
    return at_condition_overflow_ticket(condition);
}

at_bell *at_condition_bell(at_condition *condition, at_ticket ticket) {
    return ticket < AT_CONDITION_WAITERS ? &condition->waiters[ticket].bell
                                         : &condition->overflow_bell;
}

bool at_condition_is_notified(at_condition *condition, at_ticket ticket) {
    return ticket < AT_CONDITION_WAITERS ? !is_waiting(state_of(&condition->waiters[ticket]))
                                         : ticket != at_condition_overflow_ticket(condition);
}

bool at_condition_inherit(at_condition *condition, at_ticket ticket) {
    for (uint32_t other = 0, reach = reach_of(condition); other < reach; other++) {
        at_waiter *waiter = &condition->waiters[other];
        uint64_t state = state_of(waiter);
        bool was_waiting = ticket >= AT_CONDITION_WAITERS ||
                           (int32_t)(read_guarded(&waiter->arrival) -
                                     read_guarded(&condition->waiters[ticket].arrival)) > 0;
        if (state & AT_WAITER_NOTIFIED && was_waiting && !at_token_alive(state >> 1) &&
            change_state(waiter, state, 0)) {
            uint64_t waiting = at_token_if_taken() << 1;
            if (ticket < AT_CONDITION_WAITERS)
                change_state(&condition->waiters[ticket], waiting, waiting | AT_WAITER_NOTIFIED);
            return true;
        }
    }
    return false;
}

bool at_condition_leave(at_condition *condition, at_ticket ticket) {
    if (ticket >= AT_CONDITION_WAITERS)
        return at_condition_is_notified(condition, ticket);
    at_waiter *waiter = &condition->waiters[ticket];
    uint64_t waiting = at_token_if_taken() << 1;
    if (change_state(waiter, waiting, 0))
        return false;
    return change_state(waiter, waiting | AT_WAITER_NOTIFIED, 0);
}

static bool wake(at_condition *condition, at_waiter *waiter, uint64_t state) {
    if (!is_waiting(state) || !change_state(waiter, state, state | AT_WAITER_NOTIFIED))
        return false;
    atomic_store_explicit(&waiter->arrival, read_guarded(&condition->arrivals),
                          memory_order_relaxed);
    at_bell_ring(&waiter->bell);
    return true;
}

static at_waiter *oldest_waiter(at_condition *condition) {
    at_waiter *oldest = NULL, *end = condition->waiters + reach_of(condition);
    uint32_t now = read_guarded(&condition->arrivals), greatest_age = 0;
    for (at_waiter *waiter = condition->waiters; waiter < end; waiter++) {
        uint32_t age = now - read_guarded(&waiter->arrival);
        if (is_waiting(state_of(waiter)) && age >= greatest_age) {
            oldest = waiter;
            greatest_age = age;
        }
    }
    return oldest;
}

void at_condition_notify(at_condition *condition, uint64_t count) {
    uint32_t reach = reach_of(condition);
    if (count > reach) { /* There is enough for everyone, so neither age nor death matters. */
        for (at_waiter *waiter = condition->waiters; waiter < condition->waiters + reach; waiter++)
            count -= wake(condition, waiter, state_of(waiter));
    } else {
        for (at_waiter *waiter; count && (waiter = oldest_waiter(condition));) {
            uint64_t state = state_of(waiter);
            if (at_token_alive(state >> 1))
                count -= wake(condition, waiter, state);
            else
                change_state(waiter, state, 0);
        }
    }
    if (reach == AT_CONDITION_WAITERS && count) {
        atomic_fetch_add_explicit(&condition->spare_notifications,
                                  count < EVERYONE ? count : EVERYONE, memory_order_seq_cst);
        at_bell_ring(&condition->overflow_bell);
    }
}

uint32_t at_condition_count(at_condition *condition) {
    uint32_t count = 0;
    for (uint32_t ticket = 0, reach = reach_of(condition); ticket < reach; ticket++) {
        uint64_t state = state_of(&condition->waiters[ticket]);
        count += is_waiting(state) && at_token_alive(state >> 1);
    }
    return count;
}
