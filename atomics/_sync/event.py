"""The word counts changes: it is odd while the event is set."""

from __future__ import annotations

from .._memory.shared import ClosesOnExit, State
from .._naming import public
from .._values.abort import AbortFlag
from .._wait.drivers import run, run_async
from .._wait.gates import Steps
from .state import OneWord


@public
class Event(OneWord, ClosesOnExit):
    """As multiprocessing.Event. A waiter wakes even if the event is cleared again at once."""

    __slots__ = ()
    _kind = "Event"

    def __init__(self, *, name: str | None = None, persist: bool | None = None) -> None:
        self._create(name, persist)

    def is_set(self) -> bool:
        return bool(self._word.load() & 1)

    def set(self) -> None:
        self._word.fetch_or(1)
        self._ring_bell()

    def clear(self) -> None:
        self._word.compare_exchange((seen := self._word.load()) | 1, (seen | 1) + 1)

    def _waiting(self) -> Steps[bool]:
        load = self._word.load
        before = load()
        if before & 1:
            return True
        gate = self._gate()
        while (yield gate):
            if load() != before:
                return True
        return False

    def wait(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> bool:
        """True once the event is set; False on timeout."""
        return run(self._waiting(), timeout, abort)

    async def wait_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        return await run_async(self._waiting(), timeout, abort)

    def _state(self) -> State:
        return {"set": self.is_set()}

    def _summary(self) -> str:
        return "set" if self.is_set() else "clear"
