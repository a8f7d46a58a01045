"""Wait and notify on one cell, for Atomic and AtomicArray."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any

from .._memory.options import whole_number
from .._naming import public
from .._os.native import checked, core, lib, pointer
from .._wait.gates import WOKEN, Steps, Word
from .cell_types import CellType


@public
class WaitResult(enum.StrEnum):
    """How a wait on a cell ended. Only TIMED_OUT is false."""

    OK = "ok"
    NOT_EQUAL = "not-equal"
    TIMED_OUT = "timed-out"

    def __bool__(self) -> bool:
        return self is not WaitResult.TIMED_OUT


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
