#include "barrier.h"

#include "../base/bell.h"

#define ROUND_SHIFT 17
#define ROUND_MASK ((UINT32_C(1) << 19) - 1)
#define HISTORY_SHIFT 36
#define REMEMBERED 14

static uint32_t round_of(uint64_t word) { return (uint32_t)(word >> ROUND_SHIFT) & ROUND_MASK; }

static at_outcome outcome_in(uint64_t word, uint32_t round) {
    uint32_t age = (round_of(word) - round) & ROUND_MASK;
    if (!age)
        return AT_ROUND_OPEN;
    if (age > REMEMBERED) /* A false alarm is safer than a false pass. */
        return word >> HISTORY_SHIFT ? AT_ROUND_FAILED : AT_ROUND_PASSED;
    at_outcome outcome = (at_outcome)(word >> (HISTORY_SHIFT + 2 * (age - 1)) & 3);
    return outcome == AT_ROUND_OPEN ? AT_ROUND_FAILED : outcome; /* No round ends as open. */
}

static at_outcome outcome_after(uint64_t word, uint32_t round) {
    at_outcome outcome;
    while ((outcome = outcome_in(word, ++round)) == AT_ROUND_REGROUPED)
        continue;
    return outcome;
}

static uint64_t next_round(uint64_t word, at_outcome outcome) {
    return (word >> HISTORY_SHIFT << 2 | outcome) << HISTORY_SHIFT |
           (uint64_t)((round_of(word) + 1) & ROUND_MASK) << ROUND_SHIFT;
}

static bool change(at_state *barrier, uint64_t from, uint64_t to) {
    return atomic_compare_exchange_strong_explicit(&barrier->word, &from, to, memory_order_seq_cst,
                                                   memory_order_seq_cst);
}

at_status at_barrier_arrive(at_state *barrier, uint32_t parties, uint32_t regrouping_from,
                            bool has_action, at_arrival *arrival) {
    for (;;) {
        uint64_t word = at_barrier_word(barrier);
        *arrival = (at_arrival){round_of(word), (uint32_t)(word & AT_BARRIER_ARRIVED)};
        if (word & AT_BARRIER_BROKEN || (regrouping_from != AT_NO_ROUND &&
                                         outcome_after(word, regrouping_from) == AT_ROUND_FAILED))
            return AT_CLOSED;
        if (arrival->index >= parties)
            return arrival->index == parties ? AT_WAIT : AT_CORRUPT;
        bool passes = arrival->index == parties - 1 && !has_action;
        if (change(barrier, word, passes ? next_round(word, AT_ROUND_PASSED) : word + 1)) {
            if (passes)
                at_bell_ring(&barrier->bell);
            return AT_OK;
        }
    }
}

at_outcome at_barrier_outcome(at_state *barrier, uint32_t round) {
    return outcome_in(at_barrier_word(barrier), round);
}

at_outcome at_barrier_next_outcome(at_state *barrier, uint32_t round) {
    uint64_t word = at_barrier_word(barrier);
    return round == round_of(word) ? AT_ROUND_OPEN : outcome_after(word, round);
}

bool at_barrier_end(at_state *barrier, uint32_t parties, uint32_t round, at_outcome outcome,
                    bool broken) {
    uint64_t word, following;
    do {
        word = at_barrier_word(barrier);
        uint64_t arrived = word & AT_BARRIER_ARRIVED;
        bool withdrawing = outcome == AT_ROUND_REGROUPED;
        if ((round != AT_NO_ROUND && round != round_of(word)) ||
            (withdrawing && arrived == parties))
            return false;
        /* After a regroup, parties are waiting that have not yet arrived again. */
        bool nobody_to_tell = withdrawing
                                  ? arrived == 1
                                  : !arrived && (word >> HISTORY_SHIFT & 3) != AT_ROUND_REGROUPED;
        following = nobody_to_tell ? word >> ROUND_SHIFT << ROUND_SHIFT : next_round(word, outcome);
    } while (!change(barrier, word, following | (broken ? AT_BARRIER_BROKEN : 0)));
    at_bell_ring(&barrier->bell);
    return true;
}
