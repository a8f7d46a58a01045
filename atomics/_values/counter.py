"""A shared int64 whose `+=` is atomic."""

from __future__ import annotations

import operator
from typing import Any, Self, SupportsIndex

from .._memory.header import Header, Traits
from .._memory.shared import ClosesOnExit, State
from .._naming import public
from .._os.native import VALUES_LAYOUT, core, lib, pointer
from .._wait.drivers import run, run_async
from .._wait.gates import HandleGate, Steps, until
from .._wait.watcher import Watches
from .abort import AbortFlag
from .by_value import ByValue


class _Target(HandleGate):
    __slots__ = ("_target",)

    def __init__(self, counter: Counter, target: int) -> None:
        self._handle, self._offset, self._target = counter, VALUES_LAYOUT.counter_bell, target

    def arm(self, may_wake_one: bool) -> Watches:
        memory = self._handle._memory
        armed = lib.at_counter_arm(pointer(self._handle), memory.size, self._target)
        return ((memory, self._offset, armed),)

    def line(self) -> tuple[int, int]:
        return self._address(), self._target


@public
class Counter(ByValue, ClosesOnExit, core.Counter):
    """A shared int64. `counter += 1` is atomic, and `next(counter)` draws a unique ticket."""

    __slots__ = ()
    _kind = "Counter"

    def __init__(
        self, value: SupportsIndex = 0, *, name: str | None = None, persist: bool | None = None
    ) -> None:
        self._create(name, persist, initial=core.bits(lib.AT_INT64, value).to_bytes(8, "little"))

    @classmethod
    def from_buffer(cls, buffer: Any, offset: int = 0) -> Self:
        """Use `buffer_size()` bytes of your own buffer, aligned to 8. Zeroes are a count of 0."""
        return cls._in_buffer(buffer, offset, {}, size=cls.buffer_size())

    @staticmethod
    def buffer_size() -> int:
        """The bytes that `from_buffer` needs."""
        return int(VALUES_LAYOUT.counter_bytes)

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(VALUES_LAYOUT.wide_counter_bytes)

    @classmethod
    def _stored_size(cls, header: Header) -> int:
        """Releases up to 0.2 made segments with the layout that a buffer has."""
        return cls.buffer_size()

    def _reaching(self, target: SupportsIndex) -> Steps[bool]:
        core.bits(lib.AT_INT64, target)  # This checks the type and range.
        least = operator.index(target)
        return until(lambda: self.value >= least, _Target(self, least))

    def wait_at_least(
        self, target: SupportsIndex, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """True once the value is `target` or more; False on timeout."""
        return run(self._reaching(target), timeout, abort)

    async def wait_at_least_async(
        self, target: SupportsIndex, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """The awaitable twin of `wait_at_least`."""
        return await run_async(self._reaching(target), timeout, abort)

    def _value(self) -> int:
        return self.value

    def _state(self) -> State:
        return {"value": self.value}

    def _summary(self) -> str:
        return str(self.value)
