"""A queue of picklable objects for any number of producers and consumers."""

from __future__ import annotations

import queue
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pickle import loads
from types import GenericAlias
from typing import Any, ClassVar, Self

from ..._codec.message import Delivery, Message, Parcel, pack
from ..._codec.old_names import loads_version_1
from ..._errors import Closed
from ..._memory.header import Traits
from ..._memory.options import integer_from, whole_number
from ..._memory.shared import ClosesOnExit, State
from ..._naming import public
from ..._os.native import LAYOUT, core, lib, pointer
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import TURN, Bell, Steps
from ..batch import MESSAGES_PER_TURN, Progress
from ..ring.capacity import capacity_rule, checked_capacity, damaged, measure
from .sending import sending
from .spill import redeem

DEFAULT_CAPACITY = 8 << 20
MIN_CAPACITY = 64  # a fifth of it holds a ticket
_SHORTEST_RECORD = 16  # a header and the pickle of None

# A pickle, a parcel, the ticket of a spilled parcel, or the error that a batch put off.
Payload = bytes | bytearray | int | Exception

_pickle_plain = core.pickle_plain


class _SideLock(Bell):
    """A queue is not full or empty just because another process is in the middle of a copy."""

    __slots__ = ()
    overtime = 0.25


@public
class Queue(ClosesOnExit, core.Queue):
    """As multiprocessing.Queue, without a feeder thread, and bounded in bytes as well.

    `capacity_bytes` defaults to 8 MiB, or to that of the named queue that already exists.
    """

    __slots__ = ("_failures",)
    _kind = "Queue"
    _version = 2
    _trait_rules: ClassVar = {
        "maxsize": integer_from(0, sys.maxsize),
        "capacity_bytes": capacity_rule(MIN_CAPACITY),
    }
    _owns_pins = True
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(
        self,
        maxsize: int = 0,
        *,
        capacity_bytes: int | None = None,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        stated: Traits = {}
        if (maxsize := whole_number(maxsize, "maxsize")) > 0:
            stated["maxsize"] = maxsize
        if capacity_bytes is not None:
            stated["capacity_bytes"] = checked_capacity(capacity_bytes, MIN_CAPACITY)
        self._create(name, persist, stated, {"maxsize": 0, "capacity_bytes": DEFAULT_CAPACITY})

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(lib.at_queue_layout.bytes + traits["capacity_bytes"])

    def _configure(self, traits: Traits) -> None:
        most = LAYOUT.ring_max_count
        self._limit(self.capacity_bytes, min(self.maxsize or most, most))
        # Errors of messages that a batch could not unpickle, each for a get of its own.
        self._failures: deque[Exception] = deque()

    @property
    def maxsize(self) -> int:
        return int(self._origin.traits["maxsize"])

    @property
    def capacity_bytes(self) -> int:
        return int(self._origin.traits["capacity_bytes"])

    def _fill(self) -> Any:
        return measure(self, lib.at_queue_layout.ring, self.capacity_bytes)

    def _error(self, status: int) -> Exception:
        return Closed("the queue has been shut down") if status == lib.AT_CLOSED else damaged()

    def _gates(self, side: int, spin: bool = False) -> tuple[Bell, Bell]:
        """Where one side waits for the ring, and for its lock."""
        if side == lib.AT_PRODUCER:  # not rivals: room for one message may not fit another
            ring = Bell(self, lib.at_queue_layout.ring + LAYOUT.ring_writable, spins=spin)
            return ring, _SideLock(self, lib.at_queue_layout.put_bell, rivals=True)
        ring = Bell(self, lib.at_queue_layout.ring + LAYOUT.ring_readable, rivals=True, spins=spin)
        return ring, _SideLock(self, lib.at_queue_layout.get_bell, rivals=True)

    def put(
        self,
        obj: Any,
        block: bool = True,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None:
        """Pickle the object now and send it. Raises queue.Full on timeout."""
        message = _pickle_plain(obj) or pack(obj)
        if not block:
            timeout = 0
        if type(message) is not bytes or not self._offer(message, timeout, abort):
            run(sending(self, message), timeout, abort)

    def put_nowait(self, obj: Any) -> None:
        self.put(obj, False)

    def _sending_frozen(self, message: Message) -> Steps[None]:
        """Other tasks run while this one waits, and may change the arrays that it is sending."""
        if isinstance(message, Parcel):
            message.freeze()
        return sending(self, message)

    async def put_async(
        self,
        obj: Any,
        block: bool = True,
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None:
        await run_async(self._sending_frozen(pack(obj)), timeout if block else 0, abort)

    def _sending_all(self, objects: Iterable[Any], progress: Progress, frozen: bool) -> Steps[None]:
        quick = isinstance(objects, list | tuple)  # an iterator may take its time
        for obj in objects:
            plain = _pickle_plain(obj)
            message = plain or pack(obj)
            if type(message) is not bytes or not self._offer(message, 0, None):
                yield from self._sending_frozen(message) if frozen else sending(self, message)
            progress.sent += 1
            if not (plain and quick) or progress.sent % MESSAGES_PER_TURN == 0:
                yield TURN

    def put_many(
        self,
        objects: Iterable[Any],
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None:
        """Send them all, in order. If this raises, the error's `sent` says how many went."""
        with Progress() as progress:
            run(self._sending_all(objects, progress, frozen=False), timeout, abort)

    async def put_many_async(
        self,
        objects: Iterable[Any],
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> None:
        with Progress() as progress:
            await run_async(self._sending_all(objects, progress, frozen=True), timeout, abort)

    def _taking(self, spin: bool = False) -> Steps[Payload]:
        if self._failures:
            with suppress(IndexError):  # another thread came first
                return self._failures.popleft()
        if payload := self._take(0, None):
            return payload
        ring, lock = self._gates(lib.AT_CONSUMER, spin)
        while (yield ring if payload is None else lock):
            if payload := self._take(0, None):
                return payload
        raise queue.Empty

    def _receive(self, payload: bytearray | int) -> Delivery:
        content = redeem(self._id, payload) if isinstance(payload, int) else payload
        return Delivery(content, self._id)

    def _open(self, payload: Payload) -> Any:
        if isinstance(payload, Exception):
            raise payload
        if isinstance(payload, bytes):
            return loads_version_1(payload)
        return self._receive(payload).unpack()

    def get(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> Any:
        """Return the next object. Raises queue.Empty on timeout."""
        if not block:
            timeout = 0
        payload = None if self._failures else self._take(timeout, abort)
        if type(payload) is bytes and b"atomics._" not in payload:
            return loads(payload)
        return self._open(payload or run(self._taking(), timeout, abort))

    def get_nowait(self) -> Any:
        return self.get(False)

    async def get_async(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> Any:
        return self._open(await run_async(self._taking(), timeout if block else 0, abort))

    def _open_batch(self, first: Payload, limit: int) -> list[Any]:
        objects = [self._open(first)]
        while len(objects) < limit:
            try:
                payload = self._take(0, None)
            except Exception:
                break  # the next call meets it again
            if not payload:
                break
            try:
                objects.append(self._open(payload))
            except Exception as error:
                self._failures.append(error)
                break
        return objects

    def get_many(
        self, limit: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> list[Any]:
        """Wait for one object, then return up to `limit`.

        A batch ends before a message that cannot be unpickled; this handle's next get raises.
        """
        limit = whole_number(limit, "limit", 1)
        return self._open_batch(run(self._taking(spin=True), timeout, abort), limit)

    async def get_many_async(
        self, limit: int, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> list[Any]:
        limit = whole_number(limit, "limit", 1)
        return self._open_batch(await run_async(self._taking(), timeout, abort), limit)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            ready = None if self._failures else self._take(None, None)
            payload = ready or run(self._taking(), None, None)
        except Closed:
            raise StopIteration from None
        try:
            return self._open(payload)
        except StopIteration as error:  # it would pass for the end of the queue
            raise RuntimeError("unpickling a message raised StopIteration") from error

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            payload = await run_async(self._taking(), None, None)
        except Closed:
            raise StopAsyncIteration from None
        try:
            return self._open(payload)
        except StopAsyncIteration as error:
            raise RuntimeError("unpickling a message raised StopAsyncIteration") from error

    def shutdown(self, immediate: bool = False) -> None:
        """Make every put raise Closed, and every get once the queue is empty.

        With `immediate`, the messages that wait are discarded.
        """
        lib.at_queue_shut(pointer(self))
        if immediate:
            self._failures.clear()
            with suppress(Closed):
                while True:
                    if isinstance(payload := run(self._taking(), None, None), bytearray | int):
                        self._receive(payload)  # frees its file and pins

    def qsize(self) -> int:
        """How many messages wait. A snapshot, as `empty` and `full` are."""
        return int(self._fill().messages) + len(self._failures)

    def empty(self) -> bool:
        return not self.qsize()

    def full(self) -> bool:
        """Whether `maxsize` is reached, or not even the shortest message fits."""
        fill = self._fill()
        return bool(
            0 < self.maxsize <= fill.messages or self.capacity_bytes - fill.bytes < _SHORTEST_RECORD
        )

    def join_thread(self) -> None:
        """Does nothing: a message is in the queue when `put` returns."""

    cancel_join_thread = join_thread

    def _is_drained(self) -> bool:
        return not self._fill().messages

    def _state(self) -> State:
        fill = self._fill()
        return {"messages": fill.messages, "used_bytes": fill.bytes, "shut_down": bool(fill.shut)}

    def _summary(self) -> str:
        return f"maxsize={self.maxsize} capacity_bytes={self.capacity_bytes}"
