/* The lock of csrc/core/sync/lock.h, with its bell, as atomics/_sync/lock.py drives it.
 *
 * Each process acquires, changes what the lock guards, releases and exits. One that is told that
 * the owner died recovers the lock, and its repair may fail. Any may be killed at any step.
 *
 * Checks: at most one live process holds the lock. Nobody gets half-changed data without being
 * told. Nobody is told of a death when the owner released and only then exited. Nobody is left
 * asleep, and the periodic recheck is needed only after the death of an owner or of a waker.
 *
 * Does not cover: weak memory (every step here is sequentially consistent), threads that share a
 * token, two processes that draw the same token, timeouts, fairness, or more processes than are set
 * below. That a token dies exactly with its process is assumed. It is a model of the code, and
 * nothing checks that the two agree.
 *
 * Must fail with NO_RECHECK (sleep straight after arming), NO_OWNER_RECHECK (trust one reading of a
 * dead owner) and BLIND_SEIZE (a store in place of the compare-exchange).
 *
 * check: holds
 * check: fails NO_RECHECK
 * check: fails NO_OWNER_RECHECK
 * check: fails BLIND_SEIZE
 * check-long: holds TURNS=2 DEATHS=1
 */

#define PROCESSES 3
#ifndef TURNS
#define TURNS 1
#endif
#ifndef DEATHS
#define DEATHS 2
#endif
#define STRANDED ANY_ASLEEP

/* A process's token is its number. */
#define FREE 255
#define ABANDONED PROCESSES
#define LIVES(token) (token != ABANDONED && alive[token])

byte owner = FREE;

/* For the checks alone. */
byte inside = FREE;
bool half_changed;
bool went_with_lock[PROCESSES + 1];

#include "deaths.pml"
#include "handshake.pml"

inline enter() {
    assert(inside == FREE || !alive[inside]);
    assert(owner_died || !half_changed);
    owner = me; inside = me; half_changed = true; found = 0;
    goto done
}

/* at_lock_take, and at_lock_probe if that fails. */
inline take() {
    do
    :: atomic { owner == FREE -> enter() }
    :: owner != FREE ->
       found = owner;
       if
       :: found == FREE
       :: atomic { found != FREE && LIVES(found) -> found = 0 }; break
       :: found != FREE && !LIVES(found) ->
          if
#ifndef NO_OWNER_RECHECK
          :: owner != found
          :: atomic { owner == found ->
#else
          :: atomic { true ->
#endif
                 assert(went_with_lock[found]); owner_died = true; found = 0; goto done }
          fi
       fi
    od
}

inline seize() {
    do
    :: found = owner;
       if
       :: atomic { found != FREE && LIVES(found) -> found = 0 }; break
       :: found == FREE || !LIVES(found) ->
          if
#ifndef BLIND_SEIZE
          :: owner != found
          :: atomic { owner == found ->
#else
          :: atomic { true ->
#endif
                 owner_died = (found != FREE);
                 assert(!owner_died || went_with_lock[found]);
                 enter() }
          fi
       fi
    od
}

inline attempt() {
    if
    :: recovering -> seize()
    :: else -> take()
    fi
}

proctype process(byte me) {
    byte seen, found, turns;
    bool slept, recovering, owner_died;
    {
        do
        :: turns == TURNS -> break
        :: else ->
           await(ONE, false);
           if
           :: atomic { inside != me -> recovering = true; owner_died = false }
           :: inside == me ->
              atomic {
                  assert(owner == me);
                  if
                  :: half_changed = false; owner = FREE
                  :: owner_died -> owner = ABANDONED
                  fi;
                  inside = FREE; owes[me] = true;
                  recovering = false; owner_died = false; turns++
              };
              ring()
           fi
        od;
        alive[me] = false
    } unless atomic {
        killed();
        went_with_lock[me] = (owner == me);
        excused = excused || owner == me;
        leave_the_handshake();
        found = 0; turns = 0; slept = false; recovering = false; owner_died = false
    }
}

init {
    byte i;
    atomic {
        went_with_lock[ABANDONED] = true;
        for (i : 0 .. PROCESSES - 1) { run process(i) }
        start_reapers();
        run clock()
    }
}
