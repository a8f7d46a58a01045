"""The sending end of a ring."""

from __future__ import annotations

import queue
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..._memory.options import whole_number
from ..._naming import public
from ..._os.native import RING_LAYOUT, core, lib
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import YIELD, Steps
from ..batch import MESSAGES_PER_SLICE
from .end import RingEnd, array_format

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from ..._codec.array_format import ShapeLike


def _batches(messages: Iterable[ReadableBuffer]) -> Iterable[tuple[ReadableBuffer, ...]]:
    if not isinstance(messages, list | tuple):
        return zip(messages)  # An iterator may block or reuse its buffer, so none is read ahead.
    whole = tuple(messages)
    if len(whole) <= MESSAGES_PER_SLICE:
        return (whole,)
    return (whole[at : at + MESSAGES_PER_SLICE] for at in range(0, len(whole), MESSAGES_PER_SLICE))


@public
class Producer(RingEnd, core.Producer):
    """From `Ring.producer()`. A full ring raises queue.Full on timeout, or Closed or PeerLost."""

    __slots__ = ()
    _side = lib.AT_PRODUCER
    _peer_bell = RING_LAYOUT.bells[lib.AT_CONSUMER]
    _timed_out = queue.Full

    def _sending(
        self, block: core.RingBlock, messages: Iterable[ReadableBuffer], spin: bool = True
    ) -> Steps[None]:
        gate = self._gate(spin)
        for batch in _batches(messages):
            if block.sent:
                yield YIELD
            start = 0
            while start < len(batch):
                went = block.put_some(batch, start)
                start += went
                if not went and not (yield gate):
                    raise queue.Full

    def _put_slowly(
        self, data: ReadableBuffer, timeout: float | None, abort: AbortFlag | None
    ) -> None:
        with self._call() as block:
            run(self._sending(block, (data,), spin=False), timeout, abort)

    async def put_async(
        self, data: ReadableBuffer, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> None:
        """The awaitable twin of `put`."""
        with self._call() as block:
            await run_async(self._sending(block, (data,)), timeout, abort)

    def put_many(
        self,
        messages: Iterable[ReadableBuffer],
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None:
        """Send them all, in order. If this raises, the error's `sent` says how many went."""
        block = None
        try:
            with self._call() as block:
                run(self._sending(block, messages), timeout, abort)
        except BaseException as error:
            # There is no call here, before which a signal handler could run.
            error.sent = 0 if block is None else block.sent  # type: ignore[attr-defined]
            raise

    async def put_many_async(
        self,
        messages: Iterable[ReadableBuffer],
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None:
        """The awaitable twin of `put_many`."""
        block = None
        try:
            with self._call() as block:
                await run_async(self._sending(block, messages), timeout, abort)
        except BaseException as error:
            error.sent = 0 if block is None else block.sent  # type: ignore[attr-defined]
            raise

    def reserve(
        self, nbytes: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> core.Block[memoryview]:
        """Write a message in place; its bytes start out arbitrary. An exception sends nothing."""
        nbytes = whole_number(nbytes, "nbytes", 0, 2**63 - 1)
        return self._in_place(lib.AT_RECORD_BYTES, nbytes, None, timeout, abort)

    reserve_async = reserve

    def reserve_array(
        self,
        shape: ShapeLike,
        dtype: DTypeLike,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> core.Block[NDArray[Any]]:
        """As `reserve`, for an array whose data is aligned to 64 bytes."""
        lengths, element = array_format().checked_layout(shape, dtype)
        return self._in_place(lib.AT_RECORD_ARRAY, lengths, element, timeout, abort)

    reserve_array_async = reserve_array

    async def put_array_async(
        self, array: ArrayLike, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> None:
        """The awaitable twin of `put_array`."""
        with self._call() as block:
            block.plan_copy(array)
            await run_async(self._finding(block), timeout, abort)
            block.put_array()
