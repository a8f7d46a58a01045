"""An array's dtype and shape as text, and an array as a record of a ring:

    | description's length, 4 bytes | description (JSON) | pad to 64 | data |

JSON rather than pickle, so that a scribbled description is an error and cannot run anything.
"""

from __future__ import annotations

import json
import math
import struct
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._errors import Corrupt
from .._memory.options import whole_number
from .._os.native import core

ShapeLike = SupportsIndex | Iterable[SupportsIndex]
Order = Literal["C", "F"]

ALIGNMENT = 64  # the widest vector register, and a cache line
_LENGTH = struct.Struct("<I")


def _spell(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype is not None:
        return [_spell(dtype.base), list(dtype.shape)]
    if dtype.names is None or dtype.fields is None:
        return dtype.name if dtype.isnative and dtype.kind in "biufc" else dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": list(dtype.names),
        "formats": [_spell(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) == 3 else None for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def parse_dtype(spelling: Any) -> np.dtype[Any]:
    if isinstance(spelling, list):
        spelling = (parse_dtype(spelling[0]), tuple(spelling[1]))
    elif isinstance(spelling, dict):
        spelling = {**spelling, "formats": [parse_dtype(part) for part in spelling["formats"]]}
    return _without_objects(np.dtype(spelling))


def spell_dtype(dtype: np.dtype[Any]) -> Any:
    spelling = _spell(_without_objects(dtype))
    if parse_dtype(spelling) != dtype:
        raise TypeError(f"dtype {dtype} is not one of NumPy's own: view the array as one that is")
    return spelling


def _without_objects(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.hasobject:
        raise TypeError(f"dtype {dtype} holds Python objects, which processes cannot share")
    return dtype


def checked_layout(shape: ShapeLike, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and dtype that np.empty would give, without allocating."""
    element = np.empty(0, _without_objects(np.dtype(dtype)))  # unfolds a subarray dtype
    lengths = shape if np.iterable(shape) else [shape]
    full = tuple(whole_number(length, "a dimension", 0) for length in lengths) + element.shape[1:]
    if math.prod(filter(None, full)) * max(element.itemsize, 1) > sys.maxsize:
        raise ValueError(f"shape {full} of {element.dtype} is too big: its size overflows")
    np.empty((0,) * len(full))  # NumPy words its own limit on dimensions
    return full, element.dtype


class ArrayFormat(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Order
    prefix: bytes
    record_bytes: int

    def too_large(self, max_message: int) -> ValueError:
        return ValueError(
            f"array of {math.prod(self.shape) * self.dtype.itemsize} bytes "
            f"({self.record_bytes} with its description) exceeds this ring's limit of "
            f"{max_message}: capacity_bytes must be over twice the largest message"
        )

    def view(self, memory: core.Memory, offset: int) -> NDArray[Any]:
        # Mappings start at a page, so every process finds the same padding.
        offset += len(self.prefix)
        offset += -(memory.address + offset) % ALIGNMENT
        return np.ndarray(self.shape, self.dtype, memory, offset, None, self.order)  # type: ignore[arg-type]

    def begin_record(self, memory: core.Memory, offset: int) -> NDArray[Any]:
        memoryview(memory)[offset : offset + len(self.prefix)] = self.prefix
        return self.view(memory, offset)


def _assemble(
    shape: tuple[int, ...], dtype: np.dtype[Any], order: Order, text: bytes
) -> ArrayFormat:
    prefix = _LENGTH.pack(len(text)) + text
    size = len(prefix) + ALIGNMENT - 1 + math.prod(shape) * dtype.itemsize
    return ArrayFormat(shape, dtype, order, prefix, size)


@lru_cache(256)
def _describe(
    shape: tuple[int, ...], dtype: np.dtype[Any], order: Order, aligned: bool
) -> ArrayFormat:
    """`aligned` is for the cache's sake, because dtypes that differ in it compare equal."""
    shape, dtype = checked_layout(shape, dtype)
    return _assemble(shape, dtype, order, json.dumps([spell_dtype(dtype), shape, order]).encode())


@lru_cache(256)
def _parse(text: bytes) -> ArrayFormat:
    try:
        spelling, shape, order = json.loads(text)
        shape, dtype = checked_layout(shape, parse_dtype(spelling))
        return _assemble(shape, dtype, "F" if order == "F" else "C", text)
    except Exception as error:
        raise Corrupt(f"the next array's description is damaged: {error}") from None


def format_for(shape: ShapeLike, dtype: DTypeLike) -> ArrayFormat:
    dtype = np.dtype(dtype)
    if type(shape) is not tuple or set(map(type, shape)) != {int} or dtype.subdtype:
        shape, dtype = checked_layout(shape, dtype)  # else the cache can do the checking, once
    return _describe(shape, dtype, "C", dtype.isalignedstruct)


def format_of(source: ArrayLike) -> tuple[NDArray[Any], ArrayFormat]:
    array = source if type(source) is np.ndarray else plain_array(source)
    order: Order = "F" if array.flags.fnc else "C"
    return array, _describe(array.shape, array.dtype, order, array.dtype.isalignedstruct)


def plain_array(array: ArrayLike) -> NDArray[Any]:
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask: pass its data and mask separately")
    return np.asarray(array)


def read_record(memory: core.Memory, offset: int, length: int) -> NDArray[Any]:
    """A read-only view of the array in this record."""
    text_bytes = _LENGTH.unpack_from(memory, offset)[0] if length else 0
    start = offset + _LENGTH.size
    form = _parse(memoryview(memory)[start : start + min(text_bytes, length)].tobytes())
    if form.record_bytes != length:
        raise Corrupt(f"the next array needs {form.record_bytes} bytes; its record has {length}")
    array = form.view(memory, offset)
    array.setflags(write=False)
    return array
