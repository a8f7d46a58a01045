"""Whether a reader that falls asleep just as a message is published is always woken."""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from harness.model import Contender, Limit, Row
from harness.processes import Team
from harness.timing import effort

from atomics import Ring
from atomics._wait import drivers

MESSAGES = 1_000_000
LONGEST_PAUSE_SECONDS = 50e-6  # A reader spins for 40 µs, or not at all after that has failed.
LONG_RUN = 256  # This many messages in a row take the fence out of the next one.
RUN_EVERY = 8
# The periodic recheck is put off until then, so that no stall of the machine is taken for it.
RECHECK_SECONDS = 2.0


def _forbid_membarrier() -> None:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from seccomp import die_on_membarrier

    die_on_membarrier()


def lost_wakeups() -> float:
    """Each message follows a random pause and is answered, so that no later one can wake it."""
    drivers.RECHECK_SECONDS = RECHECK_SECONDS
    _forbid_membarrier()
    there, back = Ring(), Ring()

    def ask() -> Callable[[int], int]:
        tx, rx, chance = there.producer(), back.consumer(), random.Random(0)

        def work(count: int) -> int:
            lost = 0
            for number in range(count):
                for _ in range(0 if number % RUN_EVERY else LONG_RUN):
                    tx.put(b"")
                sent = perf_counter() + chance.random() * LONGEST_PAUSE_SECONDS
                while perf_counter() < sent:
                    pass
                tx.put(b"?")
                rx.get()
                lost += perf_counter() - sent > RECHECK_SECONDS / 2
            return lost

        return work

    def answer() -> Callable[[int], int]:
        rx, tx = there.consumer(), back.producer()

        def work(count: int) -> int:
            for _ in range(count):
                while not rx.get():
                    pass
                tx.put(b"!")
            return count

        return work

    with Team(ask, answer) as team:
        _, (lost, answered) = team.run(effort.of(MESSAGES))
    assert answered == effort.of(MESSAGES)
    return lost


ROWS = [
    Row(
        "ring_wakeups",
        "Ring: of a million messages after random pauses, with membarrier forbidden, "
        "those that waited for the periodic recheck",
        "{:.0f}".format,
        [Contender("Ring", lost_wakeups, "ours")],
        [Limit(1)],
        rounds=1,
    ),
]
