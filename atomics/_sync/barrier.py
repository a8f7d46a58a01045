"""The word is | 63..36 how the last 14 rounds ended | 35..17 round | 16 broken | 15..0 arrived |.

Whoever ends a round records how in the same write. So a party that wakes late still learns how its
own round ended, and no round has to wait for the parties of the one before to leave.
"""

from __future__ import annotations

from collections.abc import Callable
from threading import BrokenBarrierError
from typing import Any, ClassVar

from .._memory.header import Traits
from .._memory.options import integer_from, whole_number
from .._memory.shared import ClosesOnExit, State
from .._naming import public
from .._values.abort import AbortFlag
from .._wait.drivers import run, run_async, seconds
from .._wait.gates import Steps
from .state import OneWord

_ARRIVED = 0xFFFF
_BROKEN = 1 << 16
_ROUND_SHIFT, _ROUNDS = 17, 1 << 19
_HISTORY_SHIFT, _REMEMBERED = 36, 14

# After _REGROUP, one party has withdrawn and the rest arrive again, so that indices stay unique.
_PASSED, _FAILED, _REGROUP = range(3)


def _round_of(word: int) -> int:
    return (word >> _ROUND_SHIFT) % _ROUNDS


def _outcome(word: int, number: int) -> int | None:
    """How that round ended; None while it is open."""
    age = (_round_of(word) - number) % _ROUNDS
    if age > _REMEMBERED:  # a false alarm is safer than a false pass
        return _FAILED if word >> _HISTORY_SHIFT else _PASSED
    return word >> _HISTORY_SHIFT + 2 * (age - 1) & 3 if age else None


def _failed_while_regrouping(word: int, number: int) -> bool:
    while (outcome := _outcome(word, number)) == _REGROUP:
        number += 1
    return outcome == _FAILED


@public
class Barrier(OneWord, ClosesOnExit):
    """As multiprocessing.Barrier. A party that is aborted, cancelled or interrupted withdraws."""

    __slots__ = ("_action", "_timeout")
    _kind = "Barrier"
    _trait_rules: ClassVar = {"parties": integer_from(1, _ARRIVED)}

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
        self._create(name, persist, {"parties": whole_number(parties, "parties", 1, _ARRIVED)})
        self._action, self._timeout = action, timeout

    def _configure(self, traits: Traits) -> None:
        super()._configure(traits)
        self._action = self._timeout = None

    def __reduce__(self) -> tuple[Any, ...]:
        restore, arguments, attributes = super().__reduce__()
        options = {"_action": self._action, "_timeout": self._timeout}
        return restore, arguments, (attributes, options)

    @property
    def parties(self) -> int:
        return int(self._origin.traits["parties"])

    @property
    def n_waiting(self) -> int:
        return int(self._word.load() & _ARRIVED)

    @property
    def broken(self) -> bool:
        return bool(self._word.load() & _BROKEN)

    def _end_round(self, number: int | None, outcome: int, broken: int = 0) -> None:
        """End that round if it is still open; None means whichever is."""
        while number in (None, _round_of(word := self._word.load())):
            arrived = word & _ARRIVED
            if outcome == _REGROUP and arrived == self.parties:
                return  # too late to withdraw
            if outcome == _REGROUP:
                nobody_to_tell = arrived == 1
            else:  # after a regroup, parties are waiting that have not yet arrived again
                nobody_to_tell = not arrived and word >> _HISTORY_SHIFT & 3 != _REGROUP
            if nobody_to_tell:  # spare the history
                following = word >> _ROUND_SHIFT << _ROUND_SHIFT
            else:
                history = (word >> _HISTORY_SHIFT << 2 | outcome) << _HISTORY_SHIFT
                following = history % 2**64 | (_round_of(word) + 1) % _ROUNDS << _ROUND_SHIFT
            if self._word.compare_and_set(word, following | broken):
                return self._ring_bell()

    def _arriving(self, regrouping_from: int | None) -> Steps[tuple[int, int]]:
        """Gives the round that this party has joined, and its index."""
        gate = self._gate()
        while not (word := self._word.load()) & _BROKEN:
            if regrouping_from is not None and _failed_while_regrouping(word, regrouping_from):
                break
            if word & _ARRIVED < self.parties:
                if self._word.compare_and_set(word, word + 1):
                    return _round_of(word), word & _ARRIVED
            elif not (yield gate):  # the previous round's action is still running
                self.abort()
        raise BrokenBarrierError

    def _complete(self, number: int) -> None:
        if self._action is not None:
            self._action()
        self._end_round(number, _PASSED)

    def _passing(self) -> Steps[int]:
        gate, number = self._gate(), None
        while True:
            number, index = yield from self._arriving(number)
            try:
                if index == self.parties - 1:
                    self._complete(number)
                while (outcome := _outcome(self._word.load(), number)) is None:
                    if not (yield gate):
                        self._end_round(number, _FAILED, _BROKEN)
            except BaseException:
                if index == self.parties - 1:  # the others depend on this party now
                    self._end_round(number, _FAILED, _BROKEN)
                else:
                    self._end_round(number, _REGROUP)
                raise
            if outcome == _PASSED:
                return index
            if outcome == _FAILED:
                raise BrokenBarrierError

    def wait(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> int:
        """Wait for all parties; return a different index to each. A timeout breaks the barrier."""
        return run(self._passing(), self._timeout if timeout is None else timeout, abort)

    async def wait_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> int:
        return await run_async(
            self._passing(), self._timeout if timeout is None else timeout, abort
        )

    def abort(self) -> None:
        """Make present and future waits raise BrokenBarrierError."""
        self._end_round(None, _FAILED, _BROKEN)

    def reset(self) -> None:
        """Make present waits raise BrokenBarrierError, and start afresh."""
        self._end_round(None, _FAILED)

    def _state(self) -> State:
        return {"waiting": self.n_waiting, "broken": self.broken}

    def _summary(self) -> str:
        return "broken" if self.broken else f"{self.n_waiting}/{self.parties} waiting"
