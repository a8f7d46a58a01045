/* Included by every model: SIGKILL between any two steps, for up to DEATHS processes.
 *
 * A model numbers its processes from 0 to PROCESSES - 1 and wraps each body in
 * `{ ... } unless atomic { killed(); ... }`. There it does what the kernel would, and clears the
 * process's variables so that all its deaths lead to one state. SIGSTOP needs no modelling, because
 * any process may be delayed at any step. */

bool alive[PROCESSES] = true;
chan sigkill = [0] of { bit };

inline killed() { sigkill ? _; alive[me] = false }

proctype reaper() {
    if
    :: sigkill ! 0
    :: true
    fi
}

inline start_reapers() { for (i : 1 .. DEATHS) { run reaper() } }
