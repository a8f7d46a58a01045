"""The receiving end of a ring."""

from __future__ import annotations

import queue
from typing import TYPE_CHECKING, Any, Self

from ..._errors import Closed
from ..._memory.options import whole_number
from ..._naming import public
from ..._os.native import RING_LAYOUT, core, lib
from ..._values.abort import AbortFlag
from ..._wait.drivers import run_async
from ..._wait.gates import Gate
from .end import RingEnd

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..._values.shared_array import SharedArray


def _take_any(block: core.RingBlock) -> Any:
    return block.get_array(None) if block.has_array else block[1][0]


@public
class Consumer(RingEnd, core.Consumer):
    """From `Ring.consumer()`. An empty ring raises queue.Empty on timeout, or Closed or PeerLost.

    Iterating gives bytes or arrays, as sent, and ends at Closed.
    """

    __slots__ = ()
    _side = lib.AT_CONSUMER
    _peer_bell = RING_LAYOUT.bells[lib.AT_PRODUCER]
    _timed_out = queue.Empty

    def _ready_gate(self) -> Gate:
        return self._gate(False)

    def _get_slowly(self, timeout: float | None, abort: AbortFlag | None) -> bytes:
        with self._call() as block:
            self._await_record(block, False, timeout, abort)
            return block[1][0]

    async def get_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bytes:
        """The awaitable twin of `get`."""
        return (await self.get_many_async(1, timeout, abort=abort))[0]

    def get_many(
        self, limit: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> list[bytes]:
        """Wait for one message, then return up to `limit`, stopping before any array."""
        limit = whole_number(limit, "limit", 1)
        block = self._call()
        try:  # With `with`, a signal handler could raise after the batch had been taken.
            block._begin()
            block.wait(timeout, abort)
        except BaseException:
            block.__exit__()
            raise
        return block[limit]

    async def get_many_async(
        self, limit: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> list[bytes]:
        """The awaitable twin of `get_many`."""
        limit = whole_number(limit, "limit", 1)
        block = self._call()
        try:
            block._begin()
            await run_async(self._finding(block), timeout, abort)
        except BaseException:
            block.__exit__()
            raise
        return block[limit]

    def borrow(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> core.Block[memoryview]:
        """Read the next message in place. An exception in the block leaves it in the ring."""
        return self._in_place(lib.AT_RECORD_BYTES, None, None, timeout, abort)

    borrow_async = borrow

    def borrow_array(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> core.Block[NDArray[Any]]:
        """As `borrow`, for an array. It is empty after the block, so copy what you keep."""
        return self._in_place(lib.AT_RECORD_ARRAY, None, None, timeout, abort)

    borrow_array_async = borrow_array

    async def get_array_async(
        self,
        timeout: float | None = None,
        *,
        out: NDArray[Any] | SharedArray | None = None,
        abort: AbortFlag | None = None,
    ) -> Any:
        """The awaitable twin of `get_array`."""
        with self._call() as block:
            await run_async(self._finding(block), timeout, abort)
            return block.get_array(out)

    def _next_slowly(self) -> Any:
        try:
            with self._call() as block:
                if not block._find():
                    self._await_record(block, True, None, None)
                return _take_any(block)
        except Closed:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            with self._call() as block:
                await run_async(self._finding(block), None, None)
                return _take_any(block)
        except Closed:
            raise StopAsyncIteration from None
