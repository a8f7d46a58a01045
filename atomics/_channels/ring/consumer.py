"""The receiving end of a ring."""

from __future__ import annotations

import queue
from typing import TYPE_CHECKING, Any, Self

from ..._errors import Closed
from ..._memory.options import whole_number
from ..._naming import public
from ..._os.native import LAYOUT, core, lib
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import Gate, Steps
from .capacity import damaged
from .end import End, InPlace, array_records

if TYPE_CHECKING:
    from numpy.typing import NDArray

_WRONG_GETTER = {
    lib.AT_RECORD_BYTES: "the next message is bytes, not an array: use get() or borrow()",
    lib.AT_RECORD_ARRAY: "the next message is an array, not bytes: use get_array() or "
    "borrow_array()",
}


def _require(wanted: int, kind: int) -> None:
    if kind != wanted:
        raise TypeError(_WRONG_GETTER[kind]) if kind in _WRONG_GETTER else damaged()


@public
class Consumer(End, core.Consumer):
    """From `Ring.consumer()`. An empty ring raises queue.Empty on timeout, or Closed or PeerLost.

    Iterating gives bytes or arrays, as sent, and ends at Closed.
    """

    __slots__ = ()
    _side = lib.AT_CONSUMER
    _peer_bell = LAYOUT.ring_readable
    _timed_out = queue.Empty

    def _ready_gate(self) -> Gate:
        return self._gate(False)

    def _receiving(self, limit: int, spin: bool = True) -> Steps[list[bytes]]:
        with self._lease() as lease:
            kind, _, _ = yield from self._finding(lease, spin=spin)
            _require(lib.AT_RECORD_BYTES, kind)
            return lease.get_some(limit)

    def _get_slowly(self, timeout: float | None, abort: AbortFlag | None) -> bytes:
        return run(self._receiving(1, spin=False), timeout, abort)[0]

    async def get_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bytes:
        return (await run_async(self._receiving(1), timeout, abort))[0]

    def get_many(
        self, limit: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> list[bytes]:
        """Wait for one message, then return up to `limit`, stopping before any array."""
        return run(self._receiving(whole_number(limit, "limit", 1)), timeout, abort)

    async def get_many_async(
        self, limit: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> list[bytes]:
        return await run_async(self._receiving(whole_number(limit, "limit", 1)), timeout, abort)

    def _borrowing(self, lease: core.Lease) -> Steps[memoryview]:
        kind, offset, length = yield from self._finding(lease)
        _require(lib.AT_RECORD_BYTES, kind)
        return memoryview(self._memory)[offset : offset + length].toreadonly()

    def borrow(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> InPlace[memoryview]:
        """Read the next message in place. An exception in the block leaves it in the ring."""
        return InPlace(self, self._borrowing, timeout, abort)

    borrow_async = borrow

    def _array_at(self, kind: int, offset: int, length: int) -> NDArray[Any]:
        _require(lib.AT_RECORD_ARRAY, kind)
        return array_records().read_record(self._memory, offset, length)  # type: ignore[no-any-return]

    def _borrowing_array(self, lease: core.Lease) -> Steps[NDArray[Any]]:
        return self._array_at(*(yield from self._finding(lease)))

    def borrow_array(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> InPlace[NDArray[Any]]:
        """As `borrow`, for an array, whose data is aligned to 64 bytes."""
        return InPlace(self, self._borrowing_array, timeout, abort)

    borrow_array_async = borrow_array

    def _receiving_copy(self, bytes_too: bool) -> Steps[Any]:
        with self._lease() as lease:
            record = yield from self._finding(lease)
            if bytes_too and record[0] == lib.AT_RECORD_BYTES:
                return lease.get_some(1)[0]
            array = self._array_at(*record).copy("K")
            lease.commit()
            return array

    def get_array(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> NDArray[Any]:
        """Return the next message as an array that the caller owns."""
        return run(self._receiving_copy(False), timeout, abort)  # type: ignore[no-any-return]

    async def get_array_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> NDArray[Any]:
        steps = self._receiving_copy(False)
        return await run_async(steps, timeout, abort)  # type: ignore[no-any-return]

    def _next_slowly(self) -> Any:
        try:
            return run(self._receiving_copy(True), None, None)
        except Closed:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await run_async(self._receiving_copy(True), None, None)
        except Closed:
            raise StopAsyncIteration from None
