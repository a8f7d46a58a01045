"""Checks on the shapes, dtypes and arrays that callers give."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._memory.options import whole_number
from .._os.native import core

ShapeLike = SupportsIndex | Iterable[SupportsIndex]


def without_objects(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.hasobject:
        raise TypeError(
            f"dtype {dtype} holds Python objects, which processes cannot share: "
            "send those through a Queue"
        )
    return dtype


def checked_layout(shape: ShapeLike, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and dtype that np.empty would give, without allocating."""
    element = np.empty(0, without_objects(np.dtype(dtype)))  # This unfolds a subarray dtype.
    lengths = shape if np.iterable(shape) else [shape]
    full = (*[whole_number(length, "a dimension", 0) for length in lengths], *element.shape[1:])
    if math.prod(filter(None, full)) * max(element.itemsize, 1) > sys.maxsize:
        raise ValueError(f"shape {full} of {element.dtype} is too big: its size overflows")
    np.empty((0,) * len(full))  # NumPy words its own limit on dimensions.
    return full, element.dtype


def plain_array(array: ArrayLike) -> NDArray[Any]:
    if type(array) is np.ndarray:
        return array
    if isinstance(array, core.Array):
        # NumPy would try the other protocols first, and lose a signal handler's exception there.
        return array.__array__()  # type: ignore[attr-defined, no-any-return]
    if isinstance(array, np.ndarray) and isinstance(array, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask: pass its data and mask separately")
    return np.asarray(array)


def sendable_array(given: ArrayLike) -> NDArray[Any]:
    array = plain_array(given)
    if array.dtype.hasobject and not isinstance(given, np.ndarray):
        raise TypeError(
            f"put_array needs an array, and this {type(given).__name__} gives one of Python "
            "objects: send it through a Queue, which takes any picklable object"
        )
    return array


def copy_into(message: NDArray[Any], out: Any) -> Any:
    """Fill `out` and return it, or raise before anything is written."""
    if not isinstance(out, np.ndarray | core.Array):
        raise TypeError(f"out must be a NumPy array or a SharedArray, not {type(out).__name__}")
    target = plain_array(out)
    if not target.flags.writeable:
        raise ValueError("out is read-only")
    if target.shape != message.shape:
        raise ValueError(f"out has shape {target.shape}, and the next array has {message.shape}")
    if target.dtype != message.dtype:
        raise TypeError(f"out has dtype {target.dtype}, and the next array has {message.dtype}")
    target[...] = message
    return out
