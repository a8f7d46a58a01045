"""What the two ends of a ring share: the role, the peer, and waiting for a record."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

from ..._errors import Closed, Corrupt, PeerLost, RoleTaken
from ..._memory import paths
from ..._memory.shared import Native
from ..._os import folder
from ..._os.native import RING_LAYOUT, core, ffi, lib, pointer
from ..._values.abort import AbortFlag
from ..._wait import watcher
from ..._wait.drivers import run, run_async
from ..._wait.gates import Bell, Gate, Steps, until
from ..._wait.unfenced import UnfencedBell
from ..roles import AwaitsPeer

if TYPE_CHECKING:
    from .ring import Ring

View = TypeVar("View")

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


class End(AwaitsPeer, Native, core.End):
    __slots__ = ("_address",)
    _side: ClassVar[int]
    _peer_bell: ClassVar[int]
    _timed_out: ClassVar[type[Exception]]

    def __init__(self, ring: Ring) -> None:
        self._bind(ring._memory)
        self._origin, self._address = ring._origin, ring._memory.address
        try:
            self._claim(ring.capacity_bytes, self._side, ring._origin.header is None)
        except BaseException:  # An interrupt's traceback would keep this end, and so the role.
            self.__exit__(BaseException)
            raise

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

    # csrc/python/ends/lease_array.c calls these four.

    def _spell_dtype(self, dtype: object) -> object:
        return _dtypes().to_text(dtype)

    def _parse_dtype(self, text: bytes) -> object:
        return _dtypes().from_text(text)

    def _as_array(self, given: object) -> object:
        return array_format().sendable_array(given)

    def _copy_into(self, message: object, out: object) -> object:
        return array_format().copy_into(message, out)

    def _gate(self, spins: bool) -> Gate:
        """Where this end waits for its peer to publish."""
        return UnfencedBell(self, self._peer_bell, _MARKS[1 - self._side], spins)

    def _finding(self, lease: core.Lease | core.Block[Any], spin: bool = True) -> Steps[None]:
        """Wait for the next record, or for room for the one that the lease has planned."""
        if not (yield from until(lease._find, self._gate(spin))):
            raise self._timed_out

    def _await_record(
        self, lease: core.Lease, spin: bool, timeout: float | None, abort: AbortFlag | None
    ) -> None:
        run(self._finding(lease, spin), timeout, abort)

    def _probe_peer(self) -> tuple[int, int]:
        return probe_role(self, 1 - self._side)

    def _peer_gate(self) -> Gate:
        return Bell(self, self._peer_bell)

    def close(self) -> None:
        """Give up the role on purpose, so that the peer gets Closed."""
        self.__exit__(None)

    def _after_close(self) -> None:
        watcher.release_dropped_words()

    def __reduce__(self) -> NoReturn:
        role = ROLES[self._side]
        raise TypeError(f"a ring's end does not travel: send the Ring, and call {role}() there")


class _Finished:
    def __await__(self) -> Iterator[Any]:
        return iter(())


class InPlace(core.Block[View]):
    """A block, for `with` or `async with`, that works on a record where it lies.

    Leaving it normally publishes or consumes the record; an exception leaves the ring as it was.
    """

    __slots__ = ()
    _finished = _Finished()

    async def __aenter__(self) -> View:
        was_open = self._leased_end is not None  # Then `_begin` raises, and the block stays open.
        try:
            self._begin()
            await run_async(self._end._finding(self), self._timeout, self._abort)
            return self._open_view()
        except BaseException:
            if not was_open:
                self.__exit__(BaseException)
            raise
