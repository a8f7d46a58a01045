"""Objects to messages and back, for Queue and ProcessPool.

A message is one plain pickle, as bytes, or a parcel, when it has arrays, shared objects or bulk:

    | table's length, 4 bytes | table | pickle | pad to 64 | array data | pad to 64 | ... |
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .._memory import pins
from .._memory.segments import Segment, segment_by_id, take_over_pin
from .._naming import stable
from .._os import cpython, files
from .._os.native import core
from .old_names import loads_version_1

_ALIGNMENT = 64  # enough for any dtype, and a cache line
_LENGTH_BYTES = 4
# A pickler's memo never shrinks, so one that has seen more than this is slow to reuse.
_REUSE_BELOW_BYTES = 2048

# How multiprocessing sends connections, sockets and the like.
_REDUCERS: dict[type, Callable[[Any], Any]] = cpython.multiprocessing_reducers()


class Parcel:
    """A message in parts, which may still be the sender's own buffers."""

    __slots__ = ("nonce", "parts", "segments", "size")

    def __init__(
        self, chunks: list[Any], buffers: list[pickle.PickleBuffer], segments: list[Segment]
    ) -> None:
        self.segments = segments
        self.nonce = files.new_nonce() if segments else 0
        body, bulk = [_raw(chunk) for chunk in chunks], [buffer.raw() for buffer in buffers]
        identities = [segment.header.id for segment in segments]
        table = pickle.dumps((self.nonce, identities, sum(map(len, body)), list(map(len, bulk))))
        parts = [len(table).to_bytes(_LENGTH_BYTES, "little"), table, *body]
        self.size = sum(map(len, parts))
        for data in bulk:
            padding = bytes(-self.size % _ALIGNMENT)
            parts += padding, data
            self.size += len(padding) + len(data)
        self.parts: tuple[Any, ...] = tuple(parts)

    def freeze(self) -> None:
        """Copy whatever the sender could still change."""
        self.parts = tuple(map(bytes, self.parts))

    def pin(self, owner: str) -> None:
        """Keep the shared objects inside for as long as the owner lasts, or until `unpack`."""
        try:
            for segment in self.segments:
                if segment.header.id != owner:  # a queue that pinned itself would never go
                    segment.pin(owner, self.nonce)
        except BaseException:
            self.unpin(owner)
            raise

    def unpin(self, owner: str) -> None:
        for segment in self.segments:
            pins.remove(owner, self.nonce, segment.header.id)


Message = bytes | Parcel


def _raw(chunk: Any) -> Any:
    return chunk.raw() if isinstance(chunk, pickle.PickleBuffer) else chunk


def _reduce_array(array: Any) -> tuple[Any, ...]:
    order = "F" if array.flags.fnc else "C"
    data = array.ravel(order).view("uint8")  # a copy only if the array is strided
    return rebuild_array, (pickle.PickleBuffer(data), array.shape, array.dtype, order)


@stable
def rebuild_array(data: Any, shape: tuple[int, ...], dtype: Any, order: Any) -> Any:
    import numpy as np

    # pickle makes the view read-only if the sender's array was; the bytes behind it are ours.
    return np.ndarray(shape, dtype, memoryview(data).obj, order=order)  # type: ignore[arg-type]


class Packer(pickle.Pickler):
    """Making a pickler costs more than using one, so those that are idle are kept."""

    __slots__ = ("buffers", "chunks", "segments")

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.buffers: list[pickle.PickleBuffer] = []
        self.segments: dict[str, Segment] = {}
        file = SimpleNamespace(write=self.chunks.append)
        super().__init__(file, 5, buffer_callback=self.buffers.append)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is Segment:
            self.segments[obj.header.id] = obj
            return segment_by_id, (obj.header.id,)
        if kind in _REDUCERS:
            return _REDUCERS[kind](obj)
        is_array = kind is getattr(sys.modules.get("numpy"), "ndarray", None)
        if is_array and obj.itemsize and not obj.dtype.hasobject:
            return _reduce_array(obj)
        return NotImplemented


def packing_with(packer_type: type[Packer]) -> Callable[[object], Message]:
    idle: list[Packer] = []

    def pack(obj: object) -> Message:
        if plain := core.pickle_plain(obj):
            return plain
        try:
            packer = idle.pop()
        except IndexError:
            packer = packer_type()
        packer.dump(obj)
        chunks = packer.chunks
        if packer.buffers or packer.segments or len(chunks) > 1:
            return Parcel(chunks, packer.buffers, [*packer.segments.values()])
        data: bytes = chunks.pop()
        if len(data) < _REUSE_BELOW_BYTES:
            packer.clear_memo()
            idle.append(packer)
        return data

    return pack


pack = packing_with(Packer)


def as_parcel(message: Message) -> Parcel:
    return message if isinstance(message, Parcel) else Parcel([message], [], [])


class Delivery:
    """A parcel that has arrived. It holds the shared objects inside, whose pins are gone."""

    def __init__(self, content: bytearray, owner: str) -> None:
        view = memoryview(content)
        start = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES], "little")
        nonce, identities, body_bytes, sizes = pickle.loads(view[_LENGTH_BYTES:start])
        self._held = [take_over_pin(owner, nonce, each) for each in identities]
        self._body = view[start : start + body_bytes]
        self._buffers: list[Any] = []
        start += body_bytes
        for size in sizes:
            start += -start % _ALIGNMENT
            data = memoryview(core.Memory(content, start, size))
            # A small array that is kept must not keep a large message.
            self._buffers.append(data if 4 * size >= len(content) else bytearray(data))
            start += size

    def unpack(self) -> Any:
        return loads_version_1(self._body, self._buffers)
