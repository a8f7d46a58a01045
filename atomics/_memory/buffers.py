"""A user's buffer as the home of a shared object."""

from __future__ import annotations

import operator
import sys
from contextlib import suppress
from typing import Any

from .._os.native import core


class Borrowed(core.Memory):
    """A window that pins its buffer, and what that buffer in turn lies in."""

    __slots__ = ("_root",)
    _root: memoryview


def _is_ndarray(buffer: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(buffer, numpy.ndarray)


def as_bytes(buffer: Any) -> Any:
    """An array's bytes in the order of memory, since not every array can give a memoryview."""
    if isinstance(buffer, core.Array):
        buffer = buffer.__array__()  # type: ignore[attr-defined]
    if not _is_ndarray(buffer):
        return buffer
    if buffer.dtype.hasobject:
        raise TypeError("the buffer holds Python objects")
    if not buffer.flags.forc:
        raise ValueError("the buffer is not contiguous")
    return sys.modules["numpy"].frombuffer(buffer.T if buffer.flags.fnc else buffer, "uint8")


def _root_of(buffer: Any) -> Any:
    # An array made with ndarray(buffer=...) does not stop its mmap from being closed.
    root = owner = buffer
    while isinstance(owner, memoryview) or _is_ndarray(owner):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
        if not _is_ndarray(owner):
            with suppress(TypeError, ValueError, BufferError), memoryview(owner):
                root = owner
    return root


def dtype_in(buffer: Any, usual: str) -> Any:
    """The dtype of a NumPy array, unless that is a flat run of bytes like any other buffer."""
    dtype = getattr(buffer, "dtype", None)
    if dtype is None or dtype.hasobject:  # `borrow` refuses the latter.
        return usual
    return usual if dtype == "uint8" and buffer.ndim == 1 else dtype


def borrow(buffer: Any, offset: int, size: int | None, alignment: int) -> core.Memory:
    """`size` bytes of the buffer from `offset`, or all the rest if it is None."""
    offset = operator.index(offset)
    if offset < 0:
        raise ValueError(f"offset must not be negative, and is {offset}")
    buffer = as_bytes(buffer)
    with memoryview(buffer) as view:
        if view.readonly:
            raise ValueError("the buffer is read-only")
        if not view.c_contiguous:
            raise ValueError("the buffer is not contiguous")
        if getattr(getattr(view.obj, "dtype", None), "hasobject", False):
            raise TypeError("the buffer holds Python objects")
        rest = max(view.nbytes - offset, 0)
    memory = Borrowed(buffer, offset, rest if size is None else size)
    if excess := memory.address % alignment:
        del memory  # Otherwise the traceback would pin the buffer.
        raise ValueError(
            f"the buffer is misaligned: offset {offset} is {excess} past a multiple of {alignment}"
        )
    memory._root = memoryview(_root_of(buffer))
    return memory
