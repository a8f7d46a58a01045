"""The sending end of a ring."""

from __future__ import annotations

import queue
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..._memory.options import whole_number
from ..._naming import public
from ..._os.native import LAYOUT, core, lib
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import TURN, Steps
from ..batch import MESSAGES_PER_TURN, Progress
from .end import End, InPlace, array_records

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from ..._codec.array_format import ArrayFormat, ShapeLike
    from .ring import Ring


def _batches(messages: Iterable[ReadableBuffer]) -> Iterable[tuple[ReadableBuffer, ...]]:
    if not isinstance(messages, list | tuple):
        return zip(messages)  # one at a time: an iterator may block, or reuse its buffer
    whole = tuple(messages)
    if len(whole) <= MESSAGES_PER_TURN:
        return (whole,)
    return (whole[at : at + MESSAGES_PER_TURN] for at in range(0, len(whole), MESSAGES_PER_TURN))


@public
class Producer(End, core.Producer):
    """From `Ring.producer()`. A full ring raises queue.Full on timeout, or Closed or PeerLost."""

    __slots__ = ("_max_message",)
    _side = lib.AT_PRODUCER
    _peer_bell = LAYOUT.ring_writable
    _timed_out = queue.Full

    def __init__(self, ring: Ring) -> None:
        super().__init__(ring)
        self._max_message = ring.max_message

    def _sending(
        self, messages: Iterable[ReadableBuffer], progress: Progress, spin: bool = True
    ) -> Steps[None]:
        gate = self._gate(spin)
        with self._lease() as lease:
            for batch in _batches(messages):
                if progress.sent:
                    yield TURN
                start = 0
                while start < len(batch):
                    went = lease.put_some(batch, start)
                    start += went
                    progress.sent += went
                    if not went and not (yield gate):
                        raise queue.Full

    def _put_slowly(
        self, data: ReadableBuffer, timeout: float | None, abort: AbortFlag | None
    ) -> None:
        run(self._sending((data,), Progress(), spin=False), timeout, abort)

    async def put_async(
        self, data: ReadableBuffer, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> None:
        await run_async(self._sending((data,), Progress()), timeout, abort)

    def put_many(
        self,
        messages: Iterable[ReadableBuffer],
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None:
        """Send them all, in order. If this raises, the error's `sent` says how many went."""
        with Progress() as progress:
            run(self._sending(messages, progress), timeout, abort)

    async def put_many_async(
        self,
        messages: Iterable[ReadableBuffer],
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None:
        with Progress() as progress:
            await run_async(self._sending(messages, progress), timeout, abort)

    def _reserving(self, nbytes: int, lease: core.Lease) -> Steps[memoryview]:
        _, offset, _ = yield from self._finding(lease, lib.AT_RECORD_BYTES, nbytes)
        return memoryview(self._memory)[offset : offset + nbytes]

    def reserve(
        self, nbytes: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> InPlace[memoryview]:
        """Write a message in place; its bytes start out arbitrary. An exception sends nothing."""
        opening = partial(self._reserving, whole_number(nbytes, "nbytes", 0, 2**63 - 1))
        return InPlace(self, opening, timeout, abort)

    reserve_async = reserve

    def _reserving_array(self, form: ArrayFormat, lease: core.Lease) -> Steps[NDArray[Any]]:
        if form.record_bytes > self._max_message:
            raise form.too_large(self._max_message)
        _, offset, _ = yield from self._finding(lease, lib.AT_RECORD_ARRAY, form.record_bytes)
        return form.begin_record(self._memory, offset)

    def reserve_array(
        self,
        shape: ShapeLike,
        dtype: DTypeLike,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> InPlace[NDArray[Any]]:
        """As `reserve`, for an array whose data is aligned to 64 bytes."""
        opening = partial(self._reserving_array, array_records().format_for(shape, dtype))
        return InPlace(self, opening, timeout, abort)

    reserve_array_async = reserve_array

    def _sending_array(self, array: ArrayLike) -> Steps[None]:
        source, form = array_records().format_of(array)
        with self._lease() as lease:
            (yield from self._reserving_array(form, lease))[...] = source
            lease.commit()

    def put_array(
        self, array: ArrayLike, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> None:
        """Send a copy of an array, with its dtype, shape and order."""
        run(self._sending_array(array), timeout, abort)

    async def put_array_async(
        self, array: ArrayLike, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> None:
        await run_async(self._sending_array(array), timeout, abort)
