"""What a publisher and a subscriber share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._codec.message import ViewablePacker
from ..._errors import Corrupt
from ..._memory.shared import Origin
from ..._os.native import core, ffi, lib, pointer
from ..end import End

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from .broadcast import Broadcast

    T = TypeVar("T", default=Any)  # the type of the messages
else:
    from typing import TypeVar

    T = TypeVar("T")

LAYOUT: Any = lib.at_broadcast_layout


def label(origin: Origin) -> str:
    return "this broadcast" if origin.name is None else f"broadcast {origin.name!r}"


def damaged(origin: Origin) -> Corrupt:
    return Corrupt(f"{label(origin)} or its next message is damaged: something wrote over it")


def survey(handle: core.Handle) -> Any:
    """An at_broadcast_survey."""
    found = ffi.new("at_broadcast_survey *")
    if lib.at_broadcast_look(pointer(handle), found) != lib.AT_OK:
        raise damaged(handle._origin)
    return found


class BroadcastEnd(End):
    __slots__ = ()
    _channel_kind = "Broadcast"

    def __init__(self, channel: Broadcast, *options: object) -> None:
        self._rules = ViewablePacker.rules
        super().__init__(channel, channel.capacity_bytes, *options)

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"of {label(self._origin)}"
        return f"<{type(self).__name__} {state}>"
