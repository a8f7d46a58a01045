"""An event is one word that counts its changes, and so is odd while the event is set.

Every change is one atomic write and then a ring of the bell, so a killed process leaves no lock
and no half-made change.
"""

from __future__ import annotations

from .._memory.header import Traits
from .._memory.shared import ClosesOnExit, State
from .._naming import public
from .._os.native import SYNC_LAYOUT, core, lib
from .._values.abort import AbortFlag
from .._wait.drivers import run, run_async
from .._wait.gates import Gate, LineBell, Steps

_BELL = SYNC_LAYOUT.state_bell

# The name is what the error says after close().
_Word: type[core.Cell] = type("Event", (core.Cell,), {"__slots__": ()})


@public
class Event(ClosesOnExit):
    """As multiprocessing.Event. A waiter wakes even if the event is cleared again at once."""

    __slots__ = ("_word",)
    _kind = "Event"

    def __init__(self, *, name: str | None = None, persist: bool | None = None) -> None:
        self._create(name, persist)

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(SYNC_LAYOUT.state_bytes)

    def _configure(self, traits: Traits) -> None:
        self._word = _Word()
        self._word._describe(lib.AT_UINT64, 0, ())
        self._word._bind(self._memory)

    def close(self) -> None:
        """End this handle. Other handles keep the event."""
        self._word._unbind()
        super().close()

    def is_set(self) -> bool:
        """Whether the event is set. A snapshot."""
        return self._word.load() & 1 == 1  # type: ignore[no-any-return]

    def set(self) -> None:
        """Set the event, and wake everyone who waits for it."""
        self._word.fetch_or(1)
        core.ring_bell(self._memory, _BELL)

    def clear(self) -> None:
        """Make later waits block until the next `set`."""
        self._word.compare_exchange((seen := self._word.load()) | 1, (seen | 1) + 1)

    def _is_ready(self) -> bool:
        return self.is_set()

    def _ready_gate(self) -> Gate:
        return LineBell(self, _BELL, spins=True)

    def _waiting(self) -> Steps[bool]:
        load = self._word.load
        before = load()
        if before & 1:
            return True
        gate = self._ready_gate()
        while (yield gate):
            if load() != before:
                return True
        return False

    def wait(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> bool:
        """True once the event is set; False on timeout."""
        if timeout is None and abort is None and self._word.load() & 1:
            return True
        return run(self._waiting(), timeout, abort)

    async def wait_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """The awaitable twin of `wait`."""
        return await run_async(self._waiting(), timeout, abort)

    def _state(self) -> State:
        return {"set": self.is_set()}

    def _summary(self) -> str:
        return "set" if self.is_set() else "clear"
