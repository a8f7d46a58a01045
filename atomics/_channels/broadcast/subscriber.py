"""The receiving end of a broadcast."""

from __future__ import annotations

import queue
from collections.abc import Callable
from typing import Any, Self, TypeVar

from ..._codec.message import loads
from ..._codec.parcel import load_sections
from ..._errors import Closed, PeerLost, RoleTaken
from ..._naming import public
from ..._os.native import core, lib
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import Gate, Steps
from ..._wait.unfenced import UnfencedBell
from ..roles import AwaitsPeer
from .end import LAYOUT, End, T, damaged, label, survey
from .loan import Loan

Found = TypeVar("Found")


@public
class Subscriber(End, AwaitsPeer, core.Subscriber[T]):
    """From `Broadcast.subscriber()`. Iterating gives messages, and ends at Closed."""

    __slots__ = ()

    def _error(self, status: int) -> Exception:
        channel = label(self._origin)
        if status == lib.AT_BUSY:
            return RoleTaken(f"{channel} already has {LAYOUT.slots} live subscribers, its limit")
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

    def _finding(self, attempt: Callable[[], Found | None]) -> Steps[Found]:
        gate = self._ready_gate()
        while (found := attempt()) is None:
            if not (yield gate):
                raise queue.Empty
        return found

    def _get_slowly(self, timeout: float | None, abort: AbortFlag | None) -> Any:
        return run(self._finding(self._receive), timeout, abort)[0]

    async def get_async(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> T:
        """The awaitable twin of `get`."""
        return (await run_async(self._finding(self._receive), timeout, abort))[0]

    def borrow(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> Loan[T]:
        """A block, for `with` or `async with`, whose message has read-only views for its arrays.

        They are emptied when the block ends, and slices of them must not be kept. An exception in
        the block leaves the message.
        """
        return Loan(self, timeout, abort)

    borrow_async = borrow

    def _next_slowly(self) -> Any:
        try:
            return self._get_slowly(None, None)
        except Closed as error:
            if error.end is not self:  # Unpickling a message has raised it.
                raise
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            return await self.get_async()
        except Closed as error:
            if error.end is not self:
                raise
            raise StopAsyncIteration from None
        except StopAsyncIteration as error:
            raise RuntimeError("unpickling a message raised StopAsyncIteration") from error

    def _probe_peer(self) -> tuple[int, int]:
        found = survey(self)
        return found.publisher, found.generation

    _peer_gate = _ready_gate
