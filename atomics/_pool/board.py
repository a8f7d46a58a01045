"""Who has which task. A task in flight has a slot: | 63..20 task | 19..4 seat | 3..0 state |.

    QUEUED -> CLAIMED -> RUNNING -> FINISHED        by the worker (CLAIMED: receiving a large task)
    QUEUED -> FREE                                  by the parent: cancelled
    CLAIMED, RUNNING -> ABORTING -> DOOMED          by the parent: asked to stop, then to be killed
    ABORTING -> FINISHED                            by the worker: it stopped in time

Every contested step is a compare-exchange. So one worker starts a task, and a worker is killed
only for a task that it has not left.
"""

from __future__ import annotations

from time import monotonic_ns

from .._memory.header import Traits
from .._memory.shared import Shared
from .._os.native import core, lib

QUEUED, FREE, CLAIMED, RUNNING, ABORTING, DOOMED, FINISHED = range(7)
MAX_SEATS = 1 << 16

_SEAT_SHIFT, TASK_SHIFT = 4, 20
_STATE = (1 << _SEAT_SHIFT) - 1
# Enough tasks in flight that workers never wait for the parent to post more.
_SPARE_SLOTS = 1024


class Board(Shared, core.Cells):
    """The slots, then a stopwatch for each seat. Not an AtomicArray: workers need no NumPy."""

    __slots__ = ("slots",)
    _kind = "PoolBoard"

    def __init__(self, seats: int) -> None:
        self._create(None, stated={"slots": seats + _SPARE_SLOTS, "seats": seats})

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(8 * (traits["slots"] + traits["seats"]))

    def _configure(self, traits: Traits) -> None:
        self.slots: int = traits["slots"]
        self._describe(lib.AT_INT64, 0, ((self._size(traits) // 8, 8),))

    def post(self, slot: int, task: int) -> None:
        self.store(slot, task << TASK_SHIFT)

    def claim(self, slot: int, task: int, seat: int, state: int) -> bool:
        """Take a task that is still QUEUED."""
        queued = task << TASK_SHIFT
        return self.compare_and_set(slot, queued, queued | seat << _SEAT_SHIFT | state)

    def move(self, slot: int, old: int, new: int) -> bool:
        """For the parent, or the worker that has claimed the slot."""
        rest = self.load(slot) & ~_STATE
        return self.compare_and_set(slot, rest | old, rest | new)

    def state(self, slot: int) -> int:
        return int(self.load(slot) & _STATE)

    def seat(self, slot: int) -> int | None:
        """Who has claimed the slot."""
        word: int = self.load(slot)
        return None if word & _STATE in (QUEUED, FREE) else (word >> _SEAT_SHIFT) % MAX_SEATS

    # A running stopwatch has the time of its start subtracted, which makes it negative.

    def start_stopwatch(self, seat: int) -> None:
        self.fetch_sub(self.slots + seat, monotonic_ns())

    def stop_stopwatch(self, seat: int) -> None:
        if self.load(self.slots + seat) < 0:
            self.fetch_add(self.slots + seat, monotonic_ns())

    def busy_seconds(self) -> float:
        watches = [self.load(self.slots + seat) for seat in range(self._origin.traits["seats"])]
        return float(sum(ns + monotonic_ns() if ns < 0 else ns for ns in watches) / 1e9)
