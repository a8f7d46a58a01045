"""Two producers hand items to two consumers through one slot, with `notify` and no timeouts.

Each side has a condition, on one RLock. A notification that goes to the dead stops everyone.
"""

from contextlib import suppress
from functools import partial

from atomics import Aborted, Condition, Counter, OwnerDied, RLock, SharedArray

from .round import require


def play(this):
    lock = RLock()
    filled, emptied = Condition(lock), Condition(lock)
    counts = SharedArray(4, "int64").array  # Each side counts its moves twice, one after the other.
    condemned, repairs = Counter(), Counter()

    def move(mine, may_move, theirs, first):
        with mine, lock:
            mine.wait_for(may_move, abort=this.over)
            require((counts[::2] == counts[1::2]).all(), "the condition's lock hid a death")
            counts[first] += 1
            counts[first + 1] += 1
            theirs.notify()

    def repair():
        with filled.recover() as owner_died:
            if owner_died:
                require(repairs.increment() <= condemned, "false OwnerDied")
                counts[1::2] = counts[::2]
                emptied.notify_all()

    def act(side, random):
        with suppress(Aborted):
            while not this.over:
                try:
                    move(*side)
                    this.operations.increment()
                except OwnerDied:
                    repair()

    producer = partial(act, (emptied, lambda: counts[0] == counts[2], filled, 0))
    consumer = partial(act, (filled, lambda: counts[0] > counts[2], emptied, 2))
    cast = {f"producer {n}": producer for n in (1, 2)} | {f"consumer {n}": consumer for n in (1, 2)}
    this.rage(cast, True, lambda role: condemned.increment())
    this.over.set()
    this.join(*cast)
    require(counts[0] - counts[2] in (0, 1), "an item was taken twice, or overwritten")
