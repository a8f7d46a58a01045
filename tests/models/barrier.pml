/* The barrier of csrc/core/sync/barrier.c, as atomics/_sync/barrier.py drives it.
 *
 * Each party waits ROUNDS times. A wait may be interrupted at any step after its arrival, and is
 * then tried again. It may also time out, which breaks the barrier, and a party may be killed.
 *
 * Checks: a party passes only a round that all have reached. The indices of a round differ. Every
 * party that lives counts the same rounds.
 *
 * Does not cover: sleeping (bell.pml), the action, reset, parties that share a handle, or a party
 * that sleeps through more rounds than the word remembers. It is a model of the code, and nothing
 * checks that the two agree.
 *
 * Must fail with FORGET_LATE (a wait that could not withdraw is forgotten) and NO_REGROUP (a party
 * withdraws by lowering the count).
 *
 * check: holds
 * check: fails FORGET_LATE
 * check: fails NO_REGROUP
 */

#define PROCESSES 3
#define ROUNDS 2
#define INTERRUPTS 2
#define DEATHS 1

#define OPEN 0
#define PASSED 1
#define FAILED 2
#define REGROUPED 3

/* The word. Each atomic step on it is one compare-exchange. */
byte arrived, round;
bool broken;
byte outcome[ROUNDS + INTERRUPTS + 2];

/* For the checks alone. */
byte passed[PROCESSES], reached[PROCESSES], indices[ROUNDS], interrupts;
#define ALL_ALIVE (alive[0] && alive[1] && alive[2])
#define ALL_REACHED(count) (reached[0] >= count && reached[1] >= count && reached[2] >= count)

#include "deaths.pml"

inline end_round(how) { outcome[round] = how; round++; arrived = 0 }

inline withdraw() {
    if
#ifdef NO_REGROUP
    :: round == mine -> arrived--; has_arrived = false
#else
    :: round == mine && arrived == 1 -> arrived = 0; has_arrived = false
    :: round == mine && arrived > 1 -> end_round(REGROUPED); has_arrived = false
#endif
    :: else ->
#ifdef FORGET_LATE
       has_arrived = false
#else
       has_arrived = (outcome[mine] == PASSED)
#endif
    fi
}

proctype party(byte me) {
    byte mine, index;
    bool has_arrived;
    {
        do
        :: passed[me] == ROUNDS -> break
        :: !has_arrived && passed[me] < ROUNDS && broken -> break
        :: atomic {
               !has_arrived && passed[me] < ROUNDS && !broken ->
               mine = round; index = arrived; has_arrived = true; reached[me] = passed[me] + 1;
               if
               :: index == PROCESSES - 1 -> end_round(PASSED)
               :: else -> arrived++
               fi
           }
        :: atomic {
               has_arrived && outcome[mine] == PASSED ->
               assert(ALL_REACHED(passed[me] + 1) && !(indices[passed[me]] & 1 << index));
               indices[passed[me]] = indices[passed[me]] | 1 << index;
               passed[me]++; has_arrived = false; mine = 0; index = 0
           }
        :: atomic { has_arrived && outcome[mine] > PASSED -> has_arrived = false }
        :: atomic { has_arrived && interrupts < INTERRUPTS -> interrupts++; withdraw() }
        :: atomic { has_arrived && round == mine -> end_round(FAILED); broken = true }
        od
    } unless atomic { killed(); mine = 0; index = 0; has_arrived = false }
}

init {
    byte i;
    atomic {
        for (i : 0 .. PROCESSES - 1) { run party(i) }
        start_reapers()
    };
    _nr_pr == 1;
    assert(!ALL_ALIVE || passed[0] == passed[1] && passed[1] == passed[2])
}
