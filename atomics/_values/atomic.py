"""One atomic number."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NoReturn, Self, SupportsIndex

from .._memory.buffers import dtype_in
from .._memory.header import Traits
from .._memory.shared import ClosesOnExit, State
from .._naming import public
from .._os.native import core
from .._wait.drivers import run, run_async
from .._wait.gates import Steps
from .abort import AbortFlag
from .by_value import ByValue
from .cell_types import CELL_TYPES, cell_type
from .cell_waiting import WaitResult, notify, waiting


@public
class Atomic(ByValue, ClosesOnExit, core.Cell):
    """An integer or float in shared memory. Operations are sequentially consistent and wrap."""

    __slots__ = ()
    _kind = "Atomic"
    _trait_rules: ClassVar = {"dtype": CELL_TYPES.get}

    def __init__(
        self,
        value: Any = 0,
        dtype: Any = "int64",
        *,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        cell = cell_type(dtype)
        initial = core.bits(cell.code, value).to_bytes(cell.size, "little")
        self._create(name, persist, {"dtype": cell.name}, initial=initial)

    @classmethod
    def from_buffer(cls, buffer: Any, offset: int = 0, dtype: Any = None) -> Self:
        """Use `buffer_size(dtype)` bytes of your own buffer, aligned to that size, as they are.

        The dtype defaults to that of a NumPy array, and otherwise to int64.
        """
        cell = cell_type(dtype_in(buffer, "int64") if dtype is None else dtype)
        return cls._in_buffer(buffer, offset, {"dtype": cell.name}, cell.size)

    @staticmethod
    def buffer_size(dtype: Any = "int64") -> int:
        """The bytes that `from_buffer` needs for this dtype."""
        return cell_type(dtype).size

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return cls.buffer_size(traits["dtype"])

    def _configure(self, traits: Traits) -> None:
        self._describe(CELL_TYPES[traits["dtype"]].code, 0, ())

    @property
    def dtype(self) -> str:
        """The name of the number's type."""
        return str(self._origin.traits["dtype"])

    def _waiting(self, expected: SupportsIndex) -> Steps[WaitResult]:
        return waiting(self, CELL_TYPES[self.dtype], 0, self.load, expected)

    def wait(
        self,
        expected: SupportsIndex,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> WaitResult:
        """Sleep while the value is `expected`. Wake a sleeper by changing it, then `notify`."""
        return run(self._waiting(expected), timeout, abort)

    async def wait_async(
        self,
        expected: SupportsIndex,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> WaitResult:
        """The awaitable twin of `wait`."""
        return await run_async(self._waiting(expected), timeout, abort)

    def notify(self, count: int | None = None) -> int:
        """Wake up to `count` sleepers, or all; return how many."""
        return notify(self, CELL_TYPES[self.dtype], 0, count)

    def __iadd__(self, other: object) -> NoReturn:
        raise TypeError("an Atomic has no += or -=: call fetch_add or fetch_sub, or use a Counter")

    __isub__ = __iadd__

    def _value(self) -> Any:
        return self.load()

    def _state(self) -> State:
        value = self.load()
        return {"value": value if math.isfinite(value) else str(value)}  # JSON has no NaN.

    def _summary(self) -> str:
        return f"{self.load()} {self.dtype}"
