/* Included by the models that sleep: csrc/core/base/bell.h, the futex under it, and the loop of
 * atomics/_wait/drivers.py over it. A model supplies STRANDED, and attempt(), which goes to `done`
 * if it succeeds. */

#define ONE 1
#define ALL 2
#define ARMED (ONE | ALL)

/* Only processes 0 to 3 may sleep. */
#define ANY_ASLEEP (asleep[0] || asleep[1] || asleep[2] || asleep[3])

byte bell;
bool asleep[8];

/* For the checks alone: who is bound to wake someone, and whether such a process has died. */
bool owes[PROCESSES];
bool excused;

inline rouse(sleeper) {
    if
    :: asleep[sleeper] -> asleep[sleeper] = false; owes[sleeper] = true
    :: else
    fi
}

/* The kernel does not say which. */
inline wake_one() {
    atomic {
        if
        :: asleep[0] -> rouse(0)
        :: asleep[1] -> rouse(1)
        :: asleep[2] -> rouse(2)
        :: asleep[3] -> rouse(3)
        :: else
        fi
    }
}

inline wake_all() { atomic { rouse(0); rouse(1); rouse(2); rouse(3) } }

inline ring() {
    seen = bell;
    do
    :: atomic { seen & ARMED && bell != seen -> seen = bell }
    :: atomic { seen & ARMED && bell == seen -> bell = (seen | ARMED) + 1 };
       if
       :: atomic { seen & ALL -> wake_all() }
       :: atomic { !(seen & ALL) -> wake_one() }
       fi;
       break
    :: !(seen & ARMED) -> break
    od;
    atomic { seen = 0; owes[me] = false }
}

/* Ends with an attempt's success, or with `giving_up`: a timeout, an abort or Ctrl-C. */
inline await(mode, giving_up) {
    attempt();
    do
    :: atomic {
           bell = bell | mode;
#ifdef FORGET_ON_ARMING
           slept = false;
#endif
           seen = bell
       };
#ifndef NO_RECHECK
       attempt();
#endif
       atomic {
           if
           :: bell != seen -> slept = false /* spinning saw the ring */
           :: slept = true; asleep[me] = (bell == seen)
           fi;
           owes[me] = false;
           seen = 0
       };
end_asleep:
       if
       :: atomic { !asleep[me] && giving_up -> goto done }
       :: !asleep[me] && !giving_up -> attempt()
       fi
    od;
done:
    atomic {
#ifndef NO_PASS_ON
        if
        :: slept && mode == ONE -> wake_one()
        :: else
        fi;
#endif
        slept = false; owes[me] = false; seen = 0
    }
}

inline leave_the_handshake() {
    excused = excused || owes[me];
    owes[me] = false;
    asleep[me] = false;
    seen = 0
}

/* The periodic recheck. It comes only when nothing else can happen, so it hides no lost wake-up,
 * and it may be needed once, and only after a death that took a wake-up with it. */
proctype clock() {
end:
    do
#ifdef NO_PERIODIC_RECHECK
    :: timeout && STRANDED -> assert(false)
#else
    :: atomic { timeout && STRANDED -> assert(excused); excused = false; wake_all() }
#endif
    od
}
