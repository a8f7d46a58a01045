"""What the two ends of a ring share: the role, the peer, and waiting for a record."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, Self, TypeVar

from ..._errors import Closed, PeerLost, RoleTaken
from ..._memory.shared import Native
from ..._os import folder
from ..._os.native import LAYOUT, core, ffi, lib, pointer
from ..._values.abort import AbortFlag
from ..._wait import watcher
from ..._wait.drivers import run, run_async
from ..._wait.gates import Bell, Gate, Steps, until
from ..._wait.unfenced import UnfencedBell
from .capacity import damaged

if TYPE_CHECKING:
    from .ring import Ring

View = TypeVar("View")

ROLES = {lib.AT_PRODUCER: "producer", lib.AT_CONSUMER: "consumer"}
_MARKS = tuple(LAYOUT.ring_marks)


@cache
def array_records() -> Any:
    """The module, which needs NumPy. An import statement would cost a microsecond a message."""
    return import_module("..._codec.array_format", __package__)


def probe_role(ring: core.Handle, side: int) -> tuple[int, int]:
    """The role's at_status, and a number that changes with every claim."""
    generation = ffi.new("uint32_t *")
    return lib.at_role_probe(pointer(ring), side, generation), generation[0]


class End(Native, core.End):
    __slots__ = ()
    _side: ClassVar[int]
    _peer_bell: ClassVar[int]
    _timed_out: ClassVar[type[Exception]]

    def __init__(self, ring: Ring) -> None:
        self._bind(ring._memory)
        self._origin = ring._origin
        self._claim(ring.capacity_bytes, self._side, ring._origin.header is None)

    def _error(self, status: int) -> Exception:
        peer = ROLES[1 - self._side]
        if status == lib.AT_BUSY:
            return RoleTaken(f"this ring already has a live {ROLES[self._side]}")
        if status == lib.AT_MISMATCH:
            return RoleTaken(
                "an end of this ring was claimed by a process that does not share our "
                f"{folder.path()}, so we cannot tell whether it lives: set {folder.VARIABLE} to "
                "one folder that all its users share. If that process has gone, zero the buffer"
            )
        if status == lib.AT_CLOSED:
            return Closed(f"the ring's {peer} has closed", self)
        if status == lib.AT_LOST:
            return PeerLost(f"the ring's {peer} died, failed or was dropped without closing", self)
        return damaged()

    def _gate(self, spins: bool) -> Gate:
        """Where this end waits for its peer to publish."""
        return UnfencedBell(self, self._peer_bell, _MARKS[1 - self._side], spins)

    def _finding(
        self, lease: core.Lease, kind: int = 0, length: int = 0, spin: bool = True
    ) -> Steps[tuple[int, int, int]]:
        """Wait for room for a record, or for the next one; give its kind, offset and length."""
        if record := lease.find(kind, length):
            return record
        gate = self._gate(spin)
        while (yield gate):
            if record := lease.find(kind, length):
                return record
        raise self._timed_out

    def _meeting(self) -> Steps[bool]:
        status, generation = probe_role(self, 1 - self._side)
        # A peer counts even if it has gone again, unless its going is known already.
        known = self._reported_peer or (generation if status == lib.AT_LOST else 0)

        def peer_came() -> bool:
            status, generation = probe_role(self, 1 - self._side)
            return bool(status == lib.AT_BUSY or generation != known)

        return until(peer_came, Bell(self, self._peer_bell))

    def wait_for_peer(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """True once the other end is claimed, or after Closed or PeerLost, claimed anew."""
        return run(self._meeting(), timeout, abort)

    async def wait_for_peer_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        return await run_async(self._meeting(), timeout, abort)

    def close(self) -> None:
        """Give up the role on purpose, so that the peer gets Closed."""
        self.__exit__(None)

    def __enter__(self) -> Self:
        self._reported_peer  # noqa: B018 - raises if closed or inherited
        return self

    def __exit__(self, error_type: type[BaseException] | None, *exc_info: object) -> None:
        self._release(error_type is None)
        watcher.release_dropped_words()

    def __reduce__(self) -> NoReturn:
        role = ROLES[self._side]
        raise TypeError(f"a ring's end does not travel: send the Ring, and call {role}() there")


class InPlace(Generic[View]):
    """A block, for `with` or `async with`, that works on a record where it lies.

    Leaving it normally publishes or consumes the record; an exception leaves the ring as it was.
    """

    __slots__ = ("_abort", "_end", "_lease", "_opening", "_timeout", "_view")

    def __init__(
        self,
        end: End,
        opening: Callable[[core.Lease], Steps[View]],
        timeout: float | None,
        abort: AbortFlag | None,
    ) -> None:
        self._end, self._opening, self._timeout, self._abort = end, opening, timeout, abort

    def _entering(self) -> Steps[View]:
        lease = self._end._lease()
        try:
            self._view: Any = yield from self._opening(lease)
        except BaseException:
            lease.__exit__()
            raise
        self._lease = lease
        return self._view

    def __enter__(self) -> View:
        return run(self._entering(), self._timeout, self._abort)

    async def __aenter__(self) -> View:
        return await run_async(self._entering(), self._timeout, self._abort)

    def __exit__(self, error_type: type[BaseException] | None, *exc_info: object) -> None:
        with self._lease as lease:
            self._retire_view()
            if error_type is None:
                lease.commit()

    async def __aexit__(self, error_type: type[BaseException] | None, *exc_info: object) -> None:
        self.__exit__(error_type)

    def _retire_view(self) -> None:
        """A view that is kept must not change a record that is no longer its own."""
        view, self._view = self._view, None
        if isinstance(view, memoryview):
            with suppress(BufferError):  # still exported, which keeps the memory mapped
                view.release()
        else:
            view.setflags(write=False)
