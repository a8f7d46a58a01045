"""The receiving end of a broadcast."""

from __future__ import annotations

import queue
from typing import Any, Self

from ..._codec.message import loads
from ..._codec.parcel import load_sections
from ..._errors import Closed, PeerLost, RoleTaken
from ..._naming import public
from ..._os.native import core, lib
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import Gate, Steps
from ..._wait.unfenced import UnfencedBell
from ..end import EndWithPeer
from .end import LAYOUT, BroadcastEnd, T, damaged, label, survey
from .lending import load_lent

_BYTES, _PICKLE = lib.AT_MESSAGE_BYTES, lib.AT_MESSAGE_PICKLE


@public
class Subscriber(BroadcastEnd, EndWithPeer, core.Subscriber[T]):
    """From `Broadcast.subscriber()`. Iterating gives messages, and ends at Closed."""

    __slots__ = ()
    _timed_out = queue.Empty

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

    def _load_in_place(self, kind: int, payload: core.Memory, views: list[Any]) -> Any:
        if kind == _BYTES:
            return bytes(payload)
        if kind == _PICKLE:
            return core.unpickle(payload)
        return load_lent(memoryview(payload).toreadonly(), views)

    def _gate(self, spins: bool) -> Gate:
        return self._peer_gate()

    def _peer_gate(self) -> Gate:
        return UnfencedBell(self, LAYOUT.published_bell, LAYOUT.published_mark)

    _ready_gate = _peer_gate

    def _receiving(self) -> Steps[tuple[T]]:
        gate = self._peer_gate()
        while (found := self._receive()) is None:
            if not (yield gate):
                raise queue.Empty
        return found

    def _get_slowly(self, timeout: float | None, abort: AbortFlag | None) -> Any:
        return run(self._receiving(), timeout, abort)[0]

    async def get_async(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> T:
        """The awaitable twin of `get`."""
        return (await run_async(self._receiving(), timeout, abort))[0]

    def borrow(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> core.Block[T]:
        """A block, for `with` or `async with`, whose message has read-only views for its arrays.

        They are emptied when the block ends, and slices of them must not be kept. An exception in
        the block leaves the message.
        """
        return self._in_place(timeout, abort)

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
