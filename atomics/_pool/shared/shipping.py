"""A message that every worker loads: a map's function, or the initializer and its arguments.

A large one is put in shared memory once. Each worker maps that privately, so it copies only the
pages that it writes to.
"""

from __future__ import annotations

import errno
from typing import Any

from ..._codec.message import Message, Parcel, as_parcel, pack
from ..._memory import paths
from ..._memory.creation import Specification, create
from ..._memory.segments import Segment
from ..._os import files, folder, room
from ..._os.native import core
from . import arguments

_LEAST_BYTES = 1 << 20
# The rest of the free shared memory is left to the program.
_SHARE_OF_ROOM = 1 / 2


class _InSegment:
    def __init__(self, segment: Segment) -> None:
        self._segment = segment

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_privately, (self._segment,)


def _load_privately(segment: Segment) -> Any:
    header = segment.header
    mapping = files.map_privately(paths.segment_path(header.id), paths.maker_of(header.id))
    return arguments.load(core.Memory(mapping, header.payload_offset, header.payload_bytes))


def _into_segment(parcel: Parcel) -> Segment | None:
    if parcel.size > room.measure(folder.path()).free * _SHARE_OF_ROOM:
        return None
    try:
        return create(
            Specification("PoolMessage", 1, {}, parcel.size, map(memoryview, parcel.parts), False)
        )
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        return None


def for_all_workers(message: Message) -> Parcel:
    """A copy of the message as it is now, or a small one that loads as it does."""
    parcel = as_parcel(message)
    if parcel.size < _LEAST_BYTES or (segment := _into_segment(parcel)) is None:
        parcel.freeze()
        return parcel
    small = as_parcel(pack(_InSegment(segment)))
    small.segments = [*small.segments, *parcel.segments]  # The parent holds all of them.
    return small
