/* Subscribers of a broadcast that join, leave and die: csrc/core/broadcast/subscriber.c, and the
 * publisher's scan in broadcast/publisher.c.
 *
 * One publisher sends MESSAGES through CAPACITY records. Subscribers compete for one slot, so that
 * it is reused after a leave or a death. Any subscriber may be killed at any step.
 *
 * Checks: a subscriber reads each message from its start, whole and in order. One that the
 * publisher has counted gets the next message. The slot has at most one live subscriber. The
 * publisher finishes, so no dead or departed subscriber holds it for ever.
 *
 * Does not cover: weak memory, sleeping (see unfenced.pml), the publisher's role (see role.pml),
 * records of unequal size, or the spare (see broadcast_latest.pml). It is a model of the code, and
 * nothing checks that the two agree.
 *
 * Must fail with NO_SECOND_READ (start at the tail that was read before holding), BLIND_DROP (clear
 * a dead subscriber's slot with a plain store), NO_DROP (never clear it) and COUNT_EARLY (count a
 * subscriber as soon as it holds).
 *
 * check: holds
 * check: fails NO_SECOND_READ
 * check: fails BLIND_DROP
 * check: fails NO_DROP
 * check: fails COUNT_EARLY
 * check-long: holds SUBSCRIBERS=3 DEATHS=2
 */

#ifndef SUBSCRIBERS
#define SUBSCRIBERS 2
#endif
#ifndef DEATHS
#define DEATHS 2
#endif
#define MESSAGES 5
#define CAPACITY 2
#define PROCESSES SUBSCRIBERS

/* A member word. A process's token is its number plus 1. */
#define HOLDS 1
#define JOINED 2
#define MEMBER(flags) ((me + 1) << 2 | (flags))
#define LIVES(word) ((word) != 0 && alive[((word) >> 2) - 1])
#ifdef COUNT_EARLY
#define COUNTS HOLDS
#else
#define COUNTS JOINED
#endif
#define TORN 255

byte member, cursor, tail, records[CAPACITY];

/* For the checks alone. */
bool finished, has_slot[PROCESSES];
byte holders, owed[PROCESSES] = MESSAGES;

#include "deaths.pml"

inline stand_up() {
    if
    :: has_slot[me] -> has_slot[me] = false; holders--
    :: else
    fi
}

proctype subscriber(byte me) {
    byte position;
    {
        atomic { !LIVES(member) -> member = MEMBER(0); has_slot[me] = true; holders++ }
        assert(holders == 1);
        position = tail;
        cursor = position;
        member = MEMBER(HOLDS);
#ifndef NO_SECOND_READ
        position = tail;
        cursor = position;
#endif
        member = MEMBER(HOLDS | JOINED);
        assert(position <= owed[me]);
        do
        :: position < tail ->
            assert(records[position % CAPACITY] == position);
            atomic { position++; cursor = position }
        :: break
        od;
        atomic { member = 0; position = 0; owed[me] = 0; stand_up() }
    } unless atomic { killed(); position = 0; owed[me] = 0; stand_up() }
}

proctype publisher() {
    byte limit, seen;
    do
    :: tail == MESSAGES -> break
    :: tail < MESSAGES && tail < limit ->
        atomic { /* wait_for_subscribers */
            if
            :: LIVES(member) && member & COUNTS && tail < owed[(member >> 2) - 1] ->
                owed[(member >> 2) - 1] = tail
            :: else
            fi
        }
        records[tail % CAPACITY] = TORN;
        records[tail % CAPACITY] = tail;
        tail++
    :: tail < MESSAGES && tail >= limit ->
        if
        :: member & HOLDS -> limit = cursor + CAPACITY
        :: else -> limit = tail + CAPACITY
        fi;
        if
        :: tail >= limit ->
            seen = member;
            if
            :: LIVES(seen) -> member != seen || !LIVES(seen) || cursor + CAPACITY > tail
            :: else ->
#if defined(BLIND_DROP)
                member = 0
#elif defined(NO_DROP)
                member != seen
#else
                atomic { member = (member == seen -> 0 : member) }
#endif
            fi;
            seen = 0
        :: else
        fi
    od;
    finished = true
}

init {
    byte i;
    atomic {
        run publisher();
        for (i : 0 .. SUBSCRIBERS - 1) { run subscriber(i) }
        start_reapers()
    }
    timeout -> assert(finished)
}
