"""What the shared tests need to know of making, sending and dropping objects."""

import os
import pickle
from functools import partial

import atomics
from atomics._memory import pins, reclaim, sweep

from . import Interrupted, gather


def making(label):
    make = gather("KINDS")[label].make

    def work():
        make()
        make().close()

    return Interrupted(work)


def naming(persist):
    name = f"test-interrupted-{os.getpid()}"

    def work():
        with atomics.Counter(name=name, persist=persist) as counter:
            atomics.Counter.open(name).close()
            if persist:
                counter.unlink()

    def check():
        with atomics.Counter(name=name) as counter:
            assert persist or counter.created
            counter.unlink()

    return Interrupted(work, check)


def pickling():
    def work():
        pickle.loads(pickle.dumps(atomics.Counter()))

    # A pickle that is never loaded keeps its object until its maker exits.
    return Interrupted(work, close=lambda: reclaim.drop_pins(pins.of_this_process()))


def dropping_a_full_queue():
    waiting = []

    def refill():
        waiting[:] = [atomics.Queue() for _ in range(2)]
        for queue in waiting:
            queue.put([atomics.Counter(), atomics.Counter()])

    refill()
    return Interrupted(waiting.clear, refill, waiting.clear)


INTERRUPTED = {
    **{f"making a {label}": partial(making, label) for label in atomics._KINDS},
    "a name": partial(naming, True),
    "a name that does not persist": partial(naming, False),
    "pickling": pickling,
    "dropping a full queue": dropping_a_full_queue,
}

SABOTAGE = {"leaked": ("creators", (sweep, "sweep", list))}
