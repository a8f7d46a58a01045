"""Objects to messages and back, for everything that carries objects.

A message is one pickle, as bytes, or a Parcel, when it has large buffers or shared objects.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

from .._memory.segments import Segment
from .._os.native import core
from . import tensors
from .packer import Message, Packer, packing_with
from .parcel import Delivery, Parcel, load_sections, split

__all__ = ["Delivery", "Message", "Packer", "Parcel", "packing_with"]

_PICKLE_START = 0x80


class SharingPacker(Packer):
    """For a message that has one receiver, and so can hand over shared objects and connections."""


class CopyingPacker(Packer):
    """For a message that is loaded any number of times."""

    def reduce_segment(self, segment: Segment) -> Any:
        raise TypeError(
            f"a shared object ({segment.header.kind}) cannot be part of a value that is copied to "
            "any number of readers: give it a name=, and send its name"
        )

    def reduce_by_reference(self, obj: Any) -> Any:
        if tensors.is_tensor_class(type(obj)):
            return tensors.reduce_tensor(obj)
        if tensors.is_untyped_cpu_storage(obj):
            return tensors.reduce_storage(obj)
        if hasattr(obj, "fileno"):
            raise TypeError(
                f"a {type(obj).__name__} can be handed to one receiver only: send it by a Queue"
            )
        return NotImplemented


class ViewablePacker(CopyingPacker):
    """Even small arrays have sections, so that a receiver can have views of them."""

    inline_below = 0


pack = packing_with(SharingPacker)
pack_viewable = packing_with(ViewablePacker)


@cache
def import_stable() -> None:
    """Otherwise pickle imports it in the middle of a message. That fails if no descriptor is left,
    and turns a signal handler's exception into PicklingError."""
    import_module("atomics._stable")


def as_parcel(message: Message) -> Parcel:
    return message if isinstance(message, Parcel) else Parcel(message)


def is_pickle(data: Any) -> bool:
    """Otherwise these bytes are those of a parcel."""
    return bool(data) and data[0] == _PICKLE_START


def loads(data: Any) -> Any:
    """Load a message from its bytes. Arrays are writable, and may keep parts of a bytearray."""
    if is_pickle(data):
        return core.unpickle(data)
    return load_sections(split(data))
