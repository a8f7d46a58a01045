"""A crash storm: SIGKILL, and SIGSTOP with SIGCONT, at random moments into busy processes.

    cd tests && python -m storm --kills 10000 --seed 1

It runs in short rounds, each with fresh objects, and audits each when it has come to rest. The
seed fixes the victims and delays; where a signal lands is up to the scheduler. Any new file of
this library in /dev/shm counts as a leak, so run no other program that uses it meanwhile.
"""

from . import creators, locks, pools, queues, rings, waiters

SCENES = {
    "ring": rings.play,
    "queue": queues.play,
    "lock": locks.play,
    "waiters": waiters.play,
    "creators": creators.play,
    "pool": pools.play,
}
