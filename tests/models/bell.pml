/* The sleep and wake handshake, as a semaphore or a queue's consumers use it.
 *
 * Wakers add items and ring. Sleepers want one item each, and ask to be woken alone or with all
 * others. Bargers take items without ever sleeping. One sleeper's sleeps may end early, and it may
 * give up. Any waker or sleeper may be killed at any step.
 *
 * Checks: nobody is left asleep beside an item, and no waker ever blocks. The periodic recheck is
 * needed only if a process died while it owed a wake-up, and then one recheck is enough.
 *
 * Does not cover: weak memory (every step here is sequentially consistent), the wrapping of the
 * bell's count, sleeping on several words, the counter's lowest target, fairness, or more processes than
 * are set below. It is a model of the code, and nothing checks that the two agree.
 *
 * Must fail with NO_RECHECK (sleep straight after arming), NO_PERIODIC_RECHECK, NO_PASS_ON and
 * FORGET_ON_ARMING (a woken sleeper that arms again passes nothing on, whatever it then finds).
 *
 * check: holds
 * check: fails NO_RECHECK
 * check: fails NO_PERIODIC_RECHECK
 * check: fails NO_PASS_ON
 * check: fails FORGET_ON_ARMING
 * check-long: holds SLEEPERS=3 ITEMS_EACH=2
 * check-long: holds WAKERS=2 ITEMS_EACH=1 DEATHS=2
 */

#ifndef SLEEPERS
#define SLEEPERS 2
#endif
#ifndef WAKERS
#define WAKERS 1
#endif
#ifndef ITEMS_EACH
#define ITEMS_EACH 3
#endif
#ifndef DEATHS
#define DEATHS 1
#endif
#define PROCESSES (SLEEPERS + WAKERS)
#define STRANDED (items > 0 && ANY_ASLEEP)

byte items;
bool impatient[SLEEPERS];

#include "deaths.pml"
#include "handshake.pml"

inline attempt() {
    atomic {
        if
        :: items > 0 -> items--; goto done
        :: else
        fi
    }
}

proctype sleeper(byte me; byte wish) {
    byte seen;
    bool slept;
    {
        await(wish, impatient[me])
    } unless atomic { killed(); leave_the_handshake(); slept = false; wish = 0 }
}

proctype waker(byte me) {
    byte seen, added;
    {
        do
        :: atomic { added < ITEMS_EACH -> added++; items++; owes[me] = true }; ring()
        :: break
        od
    } unless atomic { killed(); leave_the_handshake(); added = 0 }
}

proctype disturbance() {
    do
    :: atomic { items > 0 -> items-- }
    :: atomic { asleep[0] -> asleep[0] = false }
    :: atomic { impatient[0] = true; asleep[0] = false; break }
    :: break
    od
}

init {
    byte i;
    atomic {
        run sleeper(0, ONE);
        for (i : 1 .. SLEEPERS - 2) { run sleeper(i, ONE) }
        if
        :: run sleeper(SLEEPERS - 1, ONE)
        :: run sleeper(SLEEPERS - 1, ALL)
        fi;
        for (i : SLEEPERS .. PROCESSES - 1) { run waker(i) }
        run disturbance();
        start_reapers();
        run clock()
    }
}
