"""What the two ends of a ring share: their errors, and where they wait."""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from ..._errors import Closed, Corrupt, PeerLost, RoleTaken
from ..._memory import paths
from ..._os import folder
from ..._os.native import RING_LAYOUT, core, ffi, lib, pointer
from ..._wait.gates import Bell, Gate
from ..._wait.unfenced import UnfencedBell
from ..end import EndWithPeer

if TYPE_CHECKING:
    from .ring import Ring

ROLES = {lib.AT_PRODUCER: "producer", lib.AT_CONSUMER: "consumer"}
_MARKS = tuple(RING_LAYOUT.marks)


@cache
def array_format() -> Any:
    """The module, which needs NumPy. An import statement would cost a microsecond a message."""
    return import_module("..._codec.array_format", __package__)


@cache
def _dtypes() -> Any:
    return import_module("..._values.dtypes", __package__)


def import_while_possible() -> None:
    """A process that drops root may be unable to read modules by the time of its first array."""
    if "numpy" in sys.modules and lib.at_os_was_root():
        array_format()
        _dtypes()


def probe_role(ring: core.Handle, side: int) -> tuple[int, int]:
    """The role's at_status, and a number that changes with every claim."""
    generation = ffi.new("uint32_t *")
    return lib.at_role_probe(pointer(ring), side, generation), generation[0]


class RingEnd(EndWithPeer, core.RingEnd):
    __slots__ = ("_address",)
    _channel_kind = "Ring"
    _side: ClassVar[int]
    _peer_bell: ClassVar[int]

    def __init__(self, ring: Ring) -> None:
        self._address = ring._memory.address
        super().__init__(ring, ring.capacity_bytes, self._side, ring._origin.header is None)

    def _ring_label(self) -> str:
        """The ring's name, or else its `segment_name`, or else where it lies."""
        _, header, name, _ = self._origin
        if header is None:
            return f"the ring in the buffer at {self._address:#x}"
        return f"ring {paths.SEGMENT + header.id if name is None else name!r}"

    def _error(self, status: int) -> Exception:
        ring, peer = self._ring_label(), ROLES[1 - self._side]
        if status == lib.AT_BUSY:
            return RoleTaken(f"{ring} already has a live {ROLES[self._side]}")
        if status == lib.AT_MISMATCH:
            return RoleTaken(
                f"an end of {ring} was claimed by a process that does not share our "
                f"{folder.path()}, so we cannot tell whether it lives. To use one folder, "
                f"{folder.HOW_TO_MOVE}. Zero the buffer before they start, to free the end"
            )
        if status == lib.AT_CLOSED:
            return Closed(f"the {peer} has closed {ring}", self)
        if status == lib.AT_LOST:
            return PeerLost(f"the {peer} died, failed or was dropped without closing {ring}", self)
        return Corrupt(f"the header or next record of {ring} is damaged: something wrote over it")

    # csrc/python/ends/ring_array.c calls these four.

    def _spell_dtype(self, dtype: object) -> object:
        return _dtypes().to_text(dtype)

    def _parse_dtype(self, text: bytes) -> object:
        return _dtypes().from_text(text)

    def _as_array(self, given: object) -> object:
        return array_format().sendable_array(given)

    def _copy_into(self, message: object, out: object) -> object:
        return array_format().copy_into(message, out)

    def _gate(self, spins: bool) -> Gate:
        return UnfencedBell(self, self._peer_bell, _MARKS[1 - self._side], spins)

    def _probe_peer(self) -> tuple[int, int]:
        return probe_role(self, 1 - self._side)

    def _peer_gate(self) -> Gate:
        return Bell(self, self._peer_bell)
