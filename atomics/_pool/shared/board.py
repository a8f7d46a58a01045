"""The words that a pool's parent and workers share.

A task in flight has a slot, which says who has it: | 63..20 task | 19..4 worker | 3..0 state |.

    QUEUED -> CLAIMED -> RUNNING -> FINISHED        by the worker (CLAIMED: receiving a large task)
    QUEUED -> FREE                                  by the parent: cancelled
    CLAIMED, RUNNING -> ABORTING -> DOOMED          by the parent: asked to stop, then to be killed
    ABORTING -> FINISHED                            by the worker: it stopped in time

Every contested step is a compare-exchange. So one worker starts a task, and a worker is killed
only for a task that it has not left. Each worker also has words of its own.
"""

from __future__ import annotations

from time import monotonic_ns

from ..._memory import paths
from ..._memory.header import Traits
from ..._memory.shared import Shared
from ..._os.native import core, lib
from ..._os.worker import Lifeline
from ..._wait.gates import Bell

QUEUED, FREE, CLAIMED, RUNNING, ABORTING, DOOMED, FINISHED = range(7)
MOST_WORKERS = 1 << 16

WORKER_SHIFT, TASK_SHIFT = 4, 20
_STATE = (1 << WORKER_SHIFT) - 1
# This keeps enough tasks in flight that workers never wait for the parent to post more.
_SPARE_SLOTS = 1024

_SIGNALS, MAPS_ENDED, _FIRST_SLOT = 0, 1, 8
# These are the words of one worker. The journal's three are those of csrc/core/pool/journal.h.
_STOPWATCH, _ADDRESSED, _OWN_SLOT, _CREDITOR, _CREDIT, _BELL = range(6)
_FOLDER_NAMES = 6  # It has two words, since the folder is never on disk.
_STARTED, _FIRST, _USED, _RECORDS = range(8, 12)
_MEMORY, _WORKER_WORDS = 2047, 2048
_CUT = 1 << 24
_CHUNK_SHIFT = 25
MOST_CHUNK_ITEMS = _CUT - 1


class Board(Shared, core.Cells):
    """This is not an AtomicArray, so that workers need no NumPy."""

    __slots__ = ("slots", "workers")
    _kind = "PoolBoard"

    def __init__(self, workers: int) -> None:
        self._create(None, stated={"slots": (workers // 8 * 8) + _SPARE_SLOTS, "workers": workers})

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(8 * (_FIRST_SLOT + traits["slots"] + _WORKER_WORDS * traits["workers"]))

    def _configure(self, traits: Traits) -> None:
        self.slots = range(_FIRST_SLOT, _FIRST_SLOT + traits["slots"])
        self.workers: int = traits["workers"]
        self._describe(lib.AT_INT64, 0, ((self._size(traits) // 8, 8),))

    def lifeline(self) -> Lifeline:
        assert self._origin.header is not None
        signals_offset = self._origin.header.payload_offset + 8 * _SIGNALS
        return Lifeline(paths.segment_path(self._id), signals_offset)

    def note_handled_signals(self, bits: int) -> None:
        """They are never forgotten, since a handler may remove itself as the signal comes."""
        self.fetch_or(_SIGNALS, bits)

    def post(self, slot: int, task: int) -> None:
        self.store(slot, task << TASK_SHIFT)

    def claim(self, slot: int, task: int, worker: int, state: int) -> bool:
        """Take a task that is still QUEUED."""
        queued = task << TASK_SHIFT
        return self.compare_and_set(slot, queued, queued | worker << WORKER_SHIFT | state)

    def move(self, slot: int, old: int, new: int) -> bool:
        """For the parent, or the worker that has claimed the slot."""
        rest = self.load(slot) & ~_STATE
        return self.compare_and_set(slot, rest | old, rest | new)

    def state(self, slot: int) -> int:
        return int(self.load(slot) & _STATE)

    def holder(self, slot: int) -> int | None:
        """The worker that has claimed the slot."""
        word: int = self.load(slot)
        return None if word & _STATE in (QUEUED, FREE) else (word >> WORKER_SHIFT) % MOST_WORKERS

    def busy_seconds(self) -> float:
        watches = [self.load(WorkerWords(self, each).stopwatch) for each in range(self.workers)]
        return float(sum(ns + monotonic_ns() if ns < 0 else ns for ns in watches) / 1e9)


class WorkerWords:
    """One worker's part of the board."""

    def __init__(self, board: Board, worker: int) -> None:
        self._board = board
        self._base = base = board.slots.stop + _WORKER_WORDS * worker
        # A running stopwatch has the time of its start subtracted, which makes it negative.
        self.stopwatch = base + _STOPWATCH
        # This holds the earliest task that is addressed to this worker alone, or else 0.
        self.addressed = base + _ADDRESSED
        self.own_slot, self.memory = base + _OWN_SLOT, base + _MEMORY

    def stop_stopwatch(self) -> None:
        if self._board.load(self.stopwatch) < 0:
            self._board.fetch_add(self.stopwatch, monotonic_ns())

    def folder_names(self) -> core.Memory:
        return core.Memory(self._board._memory, 8 * (self._base + _FOLDER_NAMES), 16)

    # A stream may send as much as its reader has granted.

    def grant(self, task: int, credit: int) -> None:
        self._board.store(self._base + _CREDIT, credit)
        self._board.store(self._base + _CREDITOR, task)
        self.wake()

    def credit(self, task: int) -> int:
        granted = self._board.load(self._base + _CREDITOR) == task
        return int(self._board.load(self._base + _CREDIT)) if granted else 0

    def wake(self) -> None:
        core.ring_bell(self._board._memory, 8 * (self._base + _BELL))

    def bell(self) -> Bell:
        return Bell(self._board, 8 * (self._base + _BELL), spins=True)

    # The worker writes its journal, and the parent reads it.

    def journal(self) -> core.Memory:
        start = 8 * (self._base + _STARTED)
        return core.Memory(self._board._memory, start, 8 * (_MEMORY - _STARTED))

    def begin_chunk(self, task: int) -> None:
        """The first item counts as started, so that every chunk makes progress."""
        self.clear_records(task, 0)
        self._board.store(self._base + _STARTED, task << _CHUNK_SHIFT | 1)

    def clear_records(self, task: int, first: int) -> None:
        self._board.store(self._base + _USED, 0)
        # Unlike a store, an exchange also stays before the records that are written next.
        self._board.exchange(self._base + _FIRST, task << _CHUNK_SHIFT | first)

    def started(self, task: int) -> int:
        """How many items of this chunk have begun, or 0 if it is not the worker's latest."""
        word: int = self._board.load(self._base + _STARTED)
        return word % _CUT if word >> _CHUNK_SHIFT == task else 0

    def cut(self, task: int) -> int:
        """Let no more items of this chunk begin, and return `started`."""
        while (word := self._board.load(self._base + _STARTED)) >> _CHUNK_SHIFT == task:
            if self._board.compare_and_set(self._base + _STARTED, word, word | _CUT):
                return int(word % _CUT)
        return 0

    def records(self, task: int) -> tuple[int, bytes]:
        """The index of the first record's item, and the records that this chunk has so far."""
        board, start = self._board, 8 * (self._base + _RECORDS)
        first = board.load(self._base + _FIRST)
        used = board.load(self._base + _USED)
        records = bytes(memoryview(board._memory)[start : start + used])
        # Unlike a load, this also stays after the copy.
        unchanged = board.fetch_add(self._base + _FIRST, 0) == first
        return (first % _CUT, records) if unchanged and first >> _CHUNK_SHIFT == task else (0, b"")
