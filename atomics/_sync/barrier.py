"""A barrier that a party can leave again. csrc/core/sync/barrier.h has the algorithm."""

from __future__ import annotations

import math
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from functools import partial
from sys import modules
from threading import BrokenBarrierError, get_ident
from time import monotonic
from typing import Any, ClassVar

from .._errors import Corrupt
from .._memory.header import Traits
from .._memory.options import integer_from, whole_number
from .._memory.shared import ClosesOnExit, State
from .._naming import public
from .._os import greenlets
from .._os.native import SYNC_LAYOUT, core, lib
from .._os.program import getpid
from .._values.abort import AbortFlag
from .._wait.drivers import run, run_async, seconds
from .._wait.gates import Bell, Steps
from .claim import current_task, record
from .lock import Lock

# A full round whose action nobody has been running for this long has lost its last party.
_ACTION_START_SECONDS = 0.5
_MOST_PARTIES = 0xFFFF
NO_ROUND = -1
PASSED, FAILED = lib.AT_ROUND_PASSED, lib.AT_ROUND_FAILED
REGROUPED, OPEN = lib.AT_ROUND_REGROUPED, lib.AT_ROUND_OPEN

# A round's number, and a party's index in it.
Arrival = tuple[int, int]
# A process, and a task, greenlet or thread of it.
Party = tuple[int, object]


def _party(task: object) -> Party:
    return getpid(), task or ("greenlet" in modules and greenlets.number()) or get_ident()


class _UntimedBell(Bell):
    """All parties have come in time, so no timeout applies while the action runs."""

    __slots__ = ()
    overtime = math.inf


@public
class Barrier(ClosesOnExit, core.Barrier):
    """As multiprocessing.Barrier. A party that is aborted, cancelled or interrupted withdraws.

    If its round was already full, it has been counted, and its next wait finishes that round.
    """

    __slots__ = ("_acting", "_action", "_last_passed", "_timeout", "_unfinished")
    _kind = "Barrier"
    _trait_rules: ClassVar = {"parties": integer_from(1, _MOST_PARTIES)}
    # Whoever runs the action holds this, which shows the others that it lives.
    _acting: Lock | None

    def __init__(
        self,
        parties: int,
        action: Callable[[], object] | None = None,
        timeout: float | None = None,
        *,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        if action is not None and not callable(action):
            raise TypeError(f"action must be callable or None, not {type(action).__name__}")
        seconds(timeout)
        self._create(name, persist, {"parties": whole_number(parties, "parties", 1, _MOST_PARTIES)})
        self._action, self._timeout = action, timeout
        if action is not None and name is None:  # Handles opened by name would not share it.
            self._acting = Lock()

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(SYNC_LAYOUT.state_bytes)

    def _configure(self, traits: Traits) -> None:
        self._parties = traits["parties"]
        self._action = self._timeout = None
        self._acting = None
        # The arrivals of waits that ended too late to withdraw.
        self._unfinished: dict[Arrival, Party] = {}
        self._last_passed: Arrival = NO_ROUND, 0

    def __reduce__(self) -> tuple[Any, ...]:
        restore, arguments, attributes = super().__reduce__()
        options = {"_action": self._action, "_acting": self._acting, "_timeout": self._timeout}
        return restore, arguments, (attributes, options)

    @property
    def parties(self) -> int:
        """How many parties make a round."""
        return self._parties

    def _error(self, status: int) -> Exception:
        if status == lib.AT_CORRUPT:
            return Corrupt("this barrier has more arrivals than parties")
        return BrokenBarrierError()

    def _resume(self, arrival: list[Arrival | None], party: Party) -> None:
        """Take up an unfinished wait, if the caller is the party that left it.

        A retry may come from a new task or thread. So any caller is taken for that party, unless
        several parties share this handle, as another's passing of the same round shows.
        """
        entries = sorted(self._unfinished.copy().items(), key=lambda entry: entry[1] != party)
        for left, leaver in entries:
            was_reset = self._next_outcome(left[0]) == FAILED and not self.broken
            is_shared = self._last_passed[0] == left[0] and self._last_passed != left
            if leaver[0] != party[0] or was_reset:
                self._unfinished.pop(left, None)
            elif leaver == party or not is_shared:
                # Nothing can come between these statements, and only one thread gets the entry.
                (found,) = map(self._unfinished.pop, (left,), (None,))
                if found:
                    arrival[0] = left
                    return

    def _complete(self, number: int) -> None:
        assert self._action is not None
        with self._acting.recover() if self._acting else nullcontext():
            self._action()
            self._end(number, PASSED, False)

    def _waiting(self, is_blocked: Callable[[], bool]) -> Steps[bool]:
        """Gives False on timeout, or if the party that was to run the action has died."""
        gate = usual = Bell(self, SYNC_LAYOUT.state_bell, spins=True)
        give_up = math.inf
        while is_blocked():
            if self._acting is None or self.n_waiting < self._parties:
                gate, give_up = usual, math.inf
            else:
                gate = _UntimedBell(self, SYNC_LAYOUT.state_bell) if gate is usual else gate
                if self._acting._probe() == lib.AT_BUSY:
                    give_up = math.inf
                elif monotonic() > (give_up := min(give_up, monotonic() + _ACTION_START_SECONDS)):
                    return False
            if not (yield gate):
                return False
        return True

    def _is_open(self, number: int) -> bool:
        return bool(self._outcome(number) == OPEN)

    def _passing(self, arrival: list[Arrival | None], party: Party) -> Steps[int]:
        number, has_action = NO_ROUND, self._action is not None
        if self._unfinished:
            self._resume(arrival, party)
        while True:
            while not (place := arrival[0] or record(arrival, self._arrive, number, has_action)):
                # The last round's action is still running.
                if not (yield from self._waiting(lambda: self.n_waiting == self._parties)):
                    self.abort()
            number, index = place
            if index == self._parties - 1 and has_action and self._is_open(number):
                self._complete(number)
            if not (yield from self._waiting(partial(self._is_open, number))):
                self._end(number, FAILED, True)
            if (outcome := self._outcome(number)) == PASSED:
                self._last_passed = place
                return index
            arrival[0] = None
            if outcome == FAILED:
                raise BrokenBarrierError

    def _withdraw(self, memory: core.Memory, arrival: Arrival | None, party: Party) -> None:
        if arrival is None:
            return
        word = core.Barrier()  # This handle may have been closed.
        word._bind(memory)
        word._parties = self._parties
        number, index = arrival
        if index == self._parties - 1:  # The others depend on this party's action.
            word._end(number, FAILED, True)
        elif word._end(number, REGROUPED, False):
            return
        if word._outcome(number) in (PASSED, OPEN):
            self._leave_unfinished(arrival, party)

    def _leave_unfinished(self, arrival: Arrival, party: Party) -> None:
        self._unfinished[arrival] = party

    def wait(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> int:
        """Wait for all parties; return a different index to each. A timeout breaks the barrier."""
        arrival: list[Arrival | None] = [None]
        memory, party = self._memory, _party(None)
        timeout = self._timeout if timeout is None else timeout
        try:
            return run(self._passing(arrival, party), timeout, abort)
        except BaseException:
            self._withdraw(memory, arrival[0], party)
            del memory  # Otherwise the traceback would keep it.
            raise

    async def _wait_as(self, party: Party, timeout: float | None, abort: AbortFlag | None) -> int:
        arrival: list[Arrival | None] = [None]
        memory = self._memory
        try:
            return await run_async(self._passing(arrival, party), timeout, abort)
        except BaseException:
            self._withdraw(memory, arrival[0], party)
            del memory  # Otherwise the traceback would keep it.
            raise

    def wait_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> Coroutine[Any, Any, int]:
        """The awaitable twin of `wait`."""
        # The task is noted now, because asyncio.wait_for may run the coroutine in another.
        timeout = self._timeout if timeout is None else timeout
        return self._wait_as(_party(current_task()), timeout, abort)

    def abort(self) -> None:
        """Make present and future waits raise BrokenBarrierError."""
        self._end(NO_ROUND, FAILED, True)

    def reset(self) -> None:
        """Make present waits raise BrokenBarrierError, and start afresh."""
        self._unfinished.clear()
        self._end(NO_ROUND, FAILED, False)

    def _state(self) -> State:
        return {"waiting": self.n_waiting, "broken": self.broken}

    def _summary(self) -> str:
        return "broken" if self.broken else f"{self.n_waiting}/{self.parties} waiting"
