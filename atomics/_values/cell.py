"""What Atomic, AtomicArray and Counter share: dtypes, wait and notify, comparing by value."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from .._memory.shared import whole_number
from .._os.native import checked, core, lib, pointer
from .._wait.drivers import WOKEN, Gate, Steps
from .._wait.watcher import Watches


class CellType(NamedTuple):
    name: str
    code: int
    size: int


CELL_TYPES = {
    name: CellType(name, getattr(lib, f"AT_{name.upper()}"), bits // 8)
    for family, widths in (("int", (8, 16, 32, 64)), ("uint", (8, 16, 32, 64)), ("float", (32, 64)))
    for bits in widths
    for name in [f"{family}{bits}"]
}


def cell_type(dtype: Any) -> CellType:
    if isinstance(dtype, str) and dtype in CELL_TYPES:
        return CELL_TYPES[dtype]
    import numpy as np

    resolved = np.dtype(dtype)
    if dtype is None or not resolved.isnative or resolved.name not in CELL_TYPES:
        raise TypeError(
            f"atomic operations need one of {', '.join(CELL_TYPES)} in native byte order, "
            f"not {dtype!r}"
        )
    return CELL_TYPES[resolved.name]


class WaitResult(enum.StrEnum):
    """How a wait on a cell ended. Only TIMED_OUT is false."""

    OK = "ok"
    NOT_EQUAL = "not-equal"
    TIMED_OUT = "timed-out"

    def __bool__(self) -> bool:
        return self is not WaitResult.TIMED_OUT


class Word(Gate):
    """Sleeps while a 32- or 64-bit word holds these bits."""

    __slots__ = ("_bits", "_handle", "_offset", "_size")

    def __init__(self, handle: core.Handle, offset: int, size: int, bits: int) -> None:
        self._handle, self._offset, self._size, self._bits = handle, offset, size, bits

    def arm(self, may_wake_one: bool) -> Watches:
        # Notify wakes the low half. It is queued on first, so that a change to the high half is
        # either seen by the kernel's comparison or followed by a notify that finds us.
        return tuple(
            (self._handle._memory, self._offset + at, self._bits >> 8 * at & 0xFFFFFFFF)
            for at in range(0, self._size, 4)
        )


def _require_waitable(cell: CellType) -> None:
    if cell.size < 4 or cell.name.startswith("float"):
        raise TypeError(f"wait and notify need a 32- or 64-bit integer dtype, not {cell.name}")


def waiting(
    handle: core.Handle, cell: CellType, offset: int, load: Callable[[], int], expected: Any
) -> Steps[WaitResult]:
    _require_waitable(cell)
    gate = Word(handle, offset, cell.size, core.bits(cell.code, expected))
    expected = operator.index(expected)
    if load() != expected:
        return WaitResult.NOT_EQUAL
    while outcome := (yield gate):
        if load() != expected or outcome == WOKEN:
            return WaitResult.OK
    return WaitResult.TIMED_OUT


def notify(handle: core.Handle, cell: CellType, offset: int, count: int | None) -> int:
    _require_waitable(cell)
    everyone = 2**31 - 1
    count = everyone if count is None else min(whole_number(count, "count", 0), everyone)
    return checked(lib.at_os_wake(pointer(handle, offset), count))


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[ByValue, object], bool]:
    def method(self: ByValue, other: object) -> bool:
        value = self._value()
        if isinstance(other, ByValue):
            other = value if other is self else other._value()
        return compare(value, other)  # type: ignore[no-any-return]

    return method


class ByValue:
    """Compares, formats and tests true by the current value, so it cannot be hashed."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def _value(self) -> Any:
        raise NotImplementedError

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __bool__(self) -> bool:
        return bool(self._value())

    def __int__(self) -> int:
        return int(self._value())

    def __float__(self) -> float:
        return float(self._value())

    def __str__(self) -> str:
        return str(self._value())

    def __format__(self, spec: str) -> str:
        return format(self._value(), spec)
