"""The receiving end of a broadcast."""

from __future__ import annotations

import queue
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ..._codec.message import loads
from ..._codec.parcel import load_sections
from ..._errors import Closed, PeerLost, RoleTaken
from ..._naming import public
from ..._os.native import core, lib
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import Gate, Steps, until
from ..._wait.unfenced import UnfencedBell
from .end import LAYOUT, End, damaged, label, survey
from .loan import Loan

if TYPE_CHECKING:
    from .broadcast import Broadcast

T = TypeVar("T")


@public
class Subscriber(End, core.Subscriber):
    """From `Broadcast.subscriber()`. Iterating gives messages, and ends at Closed."""

    __slots__ = ()

    def __init__(self, channel: Broadcast, latest: bool) -> None:
        super().__init__(channel)
        self._join(channel.capacity_bytes, latest)

    def _error(self, status: int) -> Exception:
        channel = label(self._origin)
        if status == lib.AT_BUSY:
            return RoleTaken(f"{channel} already has {LAYOUT.seats} live subscribers, its limit")
        if status == lib.AT_CLOSED:
            return Closed(f"the publisher has closed {channel}", self)
        if status == lib.AT_LOST:
            how = "died, failed or was dropped without closing"
            return PeerLost(f"the publisher of {channel} {how}", self)
        return damaged(self._origin)

    def _load_parcel(self, copy: list[Any] | bytearray) -> Any:
        return load_sections(copy) if isinstance(copy, list) else loads(copy)

    def _ready_gate(self) -> Gate:
        return UnfencedBell(self, LAYOUT.published_bell, LAYOUT.published_mark)

    def _finding(self, attempt: Callable[[], T | None]) -> Steps[T]:
        gate = self._ready_gate()
        while (found := attempt()) is None:
            if not (yield gate):
                raise queue.Empty
        return found

    def _get_slowly(self, timeout: float | None, abort: AbortFlag | None) -> Any:
        return run(self._finding(self._receive), timeout, abort)[0]

    async def get_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> Any:
        """The awaitable twin of `get`."""
        return (await run_async(self._finding(self._receive), timeout, abort))[0]

    def borrow(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> Loan:
        """A block, for `with` or `async with`, whose message has read-only views for its arrays.

        They are emptied when the block ends. An exception in the block leaves the message.
        """
        return Loan(self, timeout, abort)

    borrow_async = borrow

    def _next_slowly(self) -> Any:
        try:
            return self._get_slowly(None, None)
        except Closed:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self.get_async()
        except Closed:
            raise StopAsyncIteration from None

    def _meeting(self) -> Steps[bool]:
        before = survey(self)
        known = self._reported_peer or (before.generation if before.publisher == lib.AT_LOST else 0)

        def publisher_came() -> bool:
            now = survey(self)  # One that has gone again counts, unless that is known already.
            return bool(now.publisher == lib.AT_BUSY or now.generation != known)

        return until(publisher_came, self._ready_gate())

    def wait_for_peer(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """True once there is a publisher, or after Closed or PeerLost, a new one."""
        return run(self._meeting(), timeout, abort)

    async def wait_for_peer_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """The awaitable twin of `wait_for_peer`."""
        return await run_async(self._meeting(), timeout, abort)
