"""Choosing how each object in a message is pickled."""

from __future__ import annotations

import copyreg
import pickle
import sys
from collections.abc import Callable
from functools import partial
from types import MethodDescriptorType, MethodType, SimpleNamespace, WrapperDescriptorType
from typing import Any, ClassVar, NamedTuple

from .._memory.segments import Segment, segment_by_id
from .._os import cpython
from .._os.native import core
from . import arrays, tensors
from .parcel import Parcel

Message = bytes | Parcel

# A pickler's memo never shrinks, so one that has written more than this is slow to reuse.
_REUSE_BELOW_BYTES = 16 << 10
# Judged classes are kept alive, and some programs make classes without end.
_MOST_JUDGED_CLASSES = 1024

# How multiprocessing sends connections, sockets, and whatever users have registered with it.
_BY_REFERENCE = cpython.multiprocessing_reducers()
# It has reducers for these too, from the days before pickle could do them better.
_PICKLE_KNOWS = {MethodType, MethodDescriptorType, WrapperDescriptorType, partial}

_PICKLING_HOOKS = {
    "__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__",
    "__getattr__", "__getattribute__", "__class__", "__new__",
}  # fmt: skip


class Rules(NamedTuple):
    """What the native pickler may do beyond built-in types. csrc/python/fast_pickle.c reads it."""

    # For each class met so far: a reducer, True for plain instances and named tuples, or False.
    reducers: dict[type, Any]
    # Tables that may come to have another way of pickling such a class.
    claimed: tuple[dict[type, Any], ...]
    inline_below: int


def _is_named_tuple(kind: type) -> bool:
    made_by = getattr(getattr(kind, "__getnewargs__", None), "__module__", None)
    more = kind.__dictoffset__ or hasattr(kind, "__getnewargs_ex__")
    return issubclass(kind, tuple) and made_by == "collections" and not more


def _is_only_attributes(obj: object) -> bool:
    if not _PICKLING_HOOKS.isdisjoint(set().union(*map(vars, type(obj).__mro__[:-1]))):
        return False
    try:
        object.__reduce_ex__(obj, 5)
    except TypeError:  # It has native state.
        return False
    return True


class Packer(pickle.Pickler):
    """The pickler of messages. Small plain objects bypass it, by the rules that it learns."""

    __slots__ = ("buffers", "chunks", "loads_once", "segments")
    # Buffers shorter than this are copied into the pickle, which is quicker than a section each.
    inline_below: ClassVar[int] = 4096 + 1
    # Whether a class is always sent as its name. If not, every instance has to come this way.
    classes_by_name: ClassVar[bool] = False
    rules: ClassVar[Rules]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.rules = Rules({}, (copyreg.dispatch_table, _BY_REFERENCE), cls.inline_below)

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.buffers: list[pickle.PickleBuffer] = []
        self.segments: dict[str, Segment] = {}
        self.loads_once = False
        file = SimpleNamespace(write=self.chunks.append)
        super().__init__(file, 5, buffer_callback=partial(_route, self.buffers, self.inline_below))

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        rule = self.rules.reducers.get(kind)
        if rule is None:
            rule = self._judge(obj)
        if kind is Segment:
            return self.reduce_segment(obj)
        by_reference = kind in _BY_REFERENCE and kind not in _PICKLE_KNOWS
        if by_reference and not tensors.is_in_private_memory(obj):
            return self.reduce_by_reference(obj)
        if by_reference and tensors.is_untyped_cpu_storage(obj):
            return tensors.reduce_storage(obj)
        if kind in copyreg.dispatch_table:
            return NotImplemented
        if rule is arrays.reduce_array_unless_costly:
            return arrays.reduce_array(obj)
        if rule is tensors.reduce_tensor_unless_costly:
            return tensors.reduce_tensor(obj)
        return NotImplemented

    def _judge(self, obj: object) -> Any:
        kind = type(obj)
        rule: Any = False
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
            rule = arrays.reduce_array_unless_costly
        elif tensors.is_tensor_class(kind):
            rule = tensors.reduce_tensor_unless_costly
        elif len(self.rules.reducers) >= _MOST_JUDGED_CLASSES or "<" in kind.__qualname__:
            return False
        elif self.classes_by_name:
            rule = "." not in kind.__qualname__ and (
                _is_named_tuple(kind) or _is_only_attributes(obj)
            )
        return self.rules.reducers.setdefault(kind, rule)

    def reduce_segment(self, segment: Segment) -> Any:
        self.segments[segment.header.id] = segment
        return segment_by_id, (segment.header.id,)

    def reduce_by_reference(self, obj: Any) -> Any:
        self.loads_once = True
        return _BY_REFERENCE[type(obj)](obj)


def _route(out_of_band: list[Any], inline_below: int, buffer: pickle.PickleBuffer) -> bool:
    if len(buffer.raw()) < inline_below:
        return True
    out_of_band.append(buffer)
    return False


def packing_with(packer_type: type[Packer]) -> Callable[[object], Message]:
    """A function that packs with this subclass. Picklers cost more to make than to use again."""
    idle: list[Packer] = []
    rules, pickle_plain = packer_type.rules, core.pickle_plain

    def pack(obj: object) -> Message:
        buffers: list[Any] = []
        if plain := pickle_plain(obj, rules, buffers):
            return Parcel((plain,), buffers) if buffers else plain
        try:
            packer = idle.pop()
        except IndexError:
            packer = packer_type()
        packer.dump(obj)
        chunks = packer.chunks
        if packer.buffers or packer.segments or packer.loads_once or len(chunks) > 1:
            segments = [*packer.segments.values()]
            return Parcel(chunks, packer.buffers, segments, packer.loads_once)
        data: bytes = chunks.pop()
        if len(data) < _REUSE_BELOW_BYTES:
            packer.clear_memo()
            idle.append(packer)
        return data

    return pack
