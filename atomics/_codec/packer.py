"""Choosing how each object in a message is pickled. csrc/python/codec/ does the pickling."""

from __future__ import annotations

import copyreg
import io
import pickle
import sys
from collections.abc import Callable
from functools import partial
from types import MethodDescriptorType, MethodType, WrapperDescriptorType
from typing import Any, ClassVar, NamedTuple

from .._memory.segments import Segment, segment_by_id
from .._os import cpython
from .._os.native import core
from . import arrays, tensors
from .parcel import Parcel
from .shortcuts import Reducer, shortcut_for

Message = bytes | Parcel

# Remembered classes are kept alive, and some programs make classes without end.
_MOST_REMEMBERED = 1024

# How multiprocessing sends connections, sockets, and whatever users have registered with it.
_BY_REFERENCE = cpython.multiprocessing_reducers()
# It has reducers for these too, from the days before pickle could do them better.
_PICKLE_KNOWS = {MethodType, MethodDescriptorType, WrapperDescriptorType, partial}

_FRAME_BYTES = 9


class _Speller(pickle.Pickler):
    obj: object
    reduction: Any

    def reducer_override(self, each: object) -> Any:
        return self.reduction if each is self.obj else NotImplemented


def _spell(obj: object, reduction: Any = NotImplemented) -> bytes:
    """The opcodes that `pickle` writes for one object with this reduction. They use no memo."""
    speller = _Speller(file := io.BytesIO(), 5)
    speller.obj, speller.reduction, speller.fast = obj, reduction, True
    speller.dump(obj)
    opcodes = file.getvalue()[2:-1]
    return opcodes[_FRAME_BYTES:] if opcodes.startswith(pickle.FRAME) else opcodes


class Rules(NamedTuple):
    """What the native pickler reads of a subclass of Packer, in the order of pickler.h."""

    packer: type[Packer]
    inline_below: int
    # What `handling` has said of each type so far.
    handling: dict[type, Reducer | bool]
    by_reference: dict[type, Any]
    # Classes and functions, by id, that `reduce` need not see while their modules still have them.
    by_name: dict[int, object]
    spell: Callable[..., bytes] = _spell
    # This is a Recurring of the pool's, which has the opcodes for some objects.
    recurring: dict[int, bytes | None] | None = None


def remember(table: dict[Any, Any], definition: Any, key: object, value: object) -> None:
    """A class that a function has made is left out, so that it can be collected."""
    if "<" not in definition.__qualname__:
        if len(table) >= _MOST_REMEMBERED:
            table.clear()
        table[key] = value


class Packer:
    """Where a message differs from a pickle. Each instance serves one message."""

    # Buffers shorter than this are copied into the pickle, which is quicker than a section each.
    inline_below: ClassVar[int] = 4096 + 1
    rules: ClassVar[Rules]

    needs_parcel = loads_once = False
    segments: dict[str, Segment] | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.rules = Rules(cls, cls.inline_below, {}, _BY_REFERENCE, {})

    @classmethod
    def handling(cls, kind: type) -> Reducer | bool:
        """Whether `reduce` has to see objects of this type, or else a reducer of ours for them.

        The answer must never change. A reducer gives way to one that the program registers.
        """
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
            return arrays.reduce_array
        return kind is Segment or tensors.is_tensor_class(kind) or shortcut_for(kind) or False

    @classmethod
    def learn(cls, kind: type) -> Reducer | bool:
        remember(cls.rules.handling, kind, kind, answer := cls.handling(kind))
        return answer

    def reduce(self, obj: Any) -> Any:
        """As a pickler's reducer_override. It also sees what multiprocessing has a reducer for."""
        kind = type(obj)
        if kind is Segment:
            return self.reduce_segment(obj)
        if kind in _BY_REFERENCE and kind not in _PICKLE_KNOWS:
            if not tensors.is_in_private_memory(obj):
                return self.reduce_by_reference(obj)
            if tensors.is_untyped_cpu_storage(obj):
                return tensors.reduce_storage(obj)
        if tensors.is_tensor_class(kind) and kind not in copyreg.dispatch_table:
            return tensors.reduce_tensor(obj)
        return NotImplemented

    def reduce_segment(self, segment: Segment) -> Any:
        self.needs_parcel, self.segments = True, self.segments or {}
        self.segments[segment.header.id] = segment
        return segment_by_id, (segment.header.id,)

    def reduce_by_reference(self, obj: Any) -> Any:
        self.needs_parcel = self.loads_once = True
        return _BY_REFERENCE[type(obj)](obj)

    def parcel(self, data: bytes, buffers: list[Any] | tuple[()] = ()) -> Parcel:
        return Parcel(data, buffers, [*(self.segments or {}).values()], self.loads_once)


def packing_with(packer_type: type[Packer]) -> Callable[[object], Message]:
    return partial(core.pack, packer_type.rules)
