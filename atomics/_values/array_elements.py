"""Atomic operations on one element of any ndarray, for atomics.numba with its compiler disabled."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._os.native import core
from .cell_types import cell_type


def _cell(array: NDArray[Any], index: Any, writes: bool) -> core.Cell:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"atomics need a NumPy array, not {type(array).__name__}")
    kind = cell_type(array.dtype)
    if writes and not array.flags.writeable:
        raise TypeError("the array is read-only: pass AtomicArray.unsafe_array")
    indices = tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))
    if len(indices) != array.ndim:
        raise TypeError(f"an element of this array takes {array.ndim} integer indices")
    element: Any = array[(*indices, None)]
    memory = core.Memory(element, 0, kind.size)
    if memory.address % kind.size:
        raise ValueError("the array is misaligned")
    cell = core.Cell()
    cell._bind(memory)
    cell._describe(kind.code, 0, ())
    return cell


def _number(operand: Any) -> Any:
    return bool(operand) if isinstance(operand, np.bool_) else operand


def load(array: NDArray[Any], index: Any) -> Any:
    return _cell(array, index, False).load()


def store(array: NDArray[Any], index: Any, value: Any) -> None:
    _cell(array, index, True).store(_number(value))


def fetch_add(array: NDArray[Any], index: Any, value: Any) -> Any:
    return _cell(array, index, True).fetch_add(_number(value))


def compare_exchange(array: NDArray[Any], index: Any, expected: Any, new: Any) -> Any:
    return _cell(array, index, True).compare_exchange(_number(expected), _number(new))
