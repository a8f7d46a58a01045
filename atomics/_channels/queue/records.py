"""A queue's records as a receiver has them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._codec.parcel import load_sections, parse_references
from ..._memory import pins
from ..._memory.segments import segment_by_id
from ..._os.native import core, lib
from . import version_1

if TYPE_CHECKING:
    from .queue import Queue

# A pickle; or a kind and its content, which for a parcel is the list of its sections.
Taken = bytes | tuple[int, Any]


def is_for_once(taken: Taken) -> bool:
    return type(taken) is tuple and taken[0] == lib.AT_QUEUE_PARCEL_ONCE


def load(taken: Taken) -> Any:
    return core.unpickle(taken) if isinstance(taken, bytes) else load_sections(taken[1])


def opened(source: Queue, hand: core.Hand, index: int, taken: Taken) -> tuple[int, list[Any]]:
    """Any record as a parcel of the present version. It is this one among those in the hand."""
    if isinstance(taken, bytes):
        return lib.AT_QUEUE_PARCEL, [b"", taken]
    kind, content = taken
    if kind >= lib.AT_QUEUE_PARCEL:
        return taken
    if kind == lib.AT_QUEUE_OLD_FILE:
        hand._remove_when_done(index, version_1.filename(content).encode(), None)
    return lib.AT_QUEUE_PARCEL, version_1.sections(source._folder(), kind, content)


def with_files(source: Queue, hand: core.Hand, index: int, taken: Taken) -> Taken:
    """Hold the shared objects inside. Their pins stay until the message is done."""
    parcel = opened(source, hand, index, taken)
    nonce, identities = parse_references(parcel[1][0])
    for identity in identities:
        name = pins.filename(nonce, identity).encode()
        hand._remove_when_done(index, name, segment_by_id(identity))
    return parcel
