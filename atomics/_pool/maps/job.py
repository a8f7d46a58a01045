"""Running one call of `map`: sizing its chunks, and keeping enough of them in flight.

A chunk is sized to take CHUNK_SECONDS, by the items before it. One that runs much longer is cut:
its worker finishes the item in hand, and the rest go to other workers. Every item runs at most
once, and has a result or an exception of its own.
"""

from __future__ import annotations

import heapq
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from time import monotonic
from typing import Any, Protocol

from ..._codec.message import Parcel, as_parcel, pack
from ..functions.calls import Unpicklable
from ..parent.manager import Manager
from ..shared.board import MOST_CHUNK_ITEMS
from ..shared.errors import WorkerDied, twin_of
from ..shared.protocol import flatten
from ..shared.shipping import for_all_workers
from ..tasks.dispatch import log
from .chunk import Chunk
from .input import READ_SECONDS, Input

CHUNK_SECONDS = 0.005
CUT_SECONDS = 0.02
# Near the end chunks shrink, to keep every worker busy, but a shorter one is not worth sending.
_LEAST_CHUNK_SECONDS = 0.0003
_GROWTH = 16
_CHUNK_BYTES = 4 << 20
# Chunks of a stated size may be tiny, so more of them have to wait for each worker.
_SIZED_CHUNKS_PER_WORKER, _STATED_CHUNKS_PER_WORKER = 2, 64
_BYTES_IN_FLIGHT = 32 << 20
_SMALL_FUNCTION_BYTES = 4096


class Recipient(Protocol):
    def deliver(self, first: int, values: list[Any], error: BaseException | None) -> None:
        """These are the results from this index on. An error is that of the item after them."""

    def finish(self, error: BaseException | None) -> None:
        """Nothing more will come. An error says why some items have had no result."""

    def has_given_up(self) -> bool: ...

    def wants_no_more_input(self) -> bool: ...

    def finishing_input(self) -> Iterator[Callable[[], object]]:
        """As in task.Job."""


class MapJob:
    def __init__(
        self,
        pool: object,
        manager: Manager,
        function: object,
        items: Iterator[Any],
        star: bool,
        chunksize: int | None,
    ) -> None:
        """With `star`, each item is a tuple of arguments."""
        self._pool = pool  # A pool that is dropped shuts down.
        self._manager, self.dispatcher, self._stopper = manager, manager.dispatcher, manager.stopper
        self.source, self._star = Input(items, manager.packer), star
        self.task_timeout = manager.spec.task_timeout
        self.id = next(self.dispatcher.ids)
        # A worker keeps the function under the map's id, unless each chunk is to have its own.
        self._key = self.id if chunksize is None else None
        self._sizes_itself = chunksize is None and not manager.spec.limits_each_task
        self._size = min(chunksize or 1, MOST_CHUNK_ITEMS)
        self._item_seconds = math.inf
        self._in_flight: dict[int, Chunk] = {}
        self._ended: deque[Chunk] = deque()
        self._returned: list[tuple[int, list[Any]]] = []  # These are to be sent again, by index.
        self._bytes = self._settled = 0
        self._is_finite, self._is_cut_off, self._read_is_due = False, False, 0.0
        self._recipient: Recipient | None = None  # It has one until it has finished.
        self.stop_error: BaseException | None = None
        self._function = function
        self._parcel: Parcel | None = None
        try:
            self._function_in_chunk = self._pack_function()
        except Unpicklable as unpicklable:
            self.stop_error = unpicklable.args[0]

    def _pack_function(self) -> tuple[str, str] | bytes | bytearray | None:
        """Return its name, its message if that is small, or None for a worker to ask for it."""
        if (named := self._manager.packer.name(self._function)) is not None:
            return named[:2]
        message = self._manager.packer.pack(self._function)
        if isinstance(message, Parcel) and message.loads_once:
            return None
        self._function, self._parcel = None, for_all_workers(message)
        return flatten(self._parcel) if self._parcel.size <= _SMALL_FUNCTION_BYTES else None

    def function_for_worker(self) -> Parcel:
        """A connection, say, can be loaded only once, so it is pickled anew each time."""
        try:
            return self._parcel or as_parcel(self._manager.packer.pack(self._function))
        except BaseException as error:
            self.stop(error.args[0] if type(error) is Unpicklable else error)
            return as_parcel(pack(None))

    def start(self, recipient: Recipient, in_line: bool = False, is_finite: bool = False) -> None:
        """`in_line`, it starts after earlier work, and if it `is_finite` also before later work."""
        self._recipient, self._is_finite = recipient, is_finite
        self.dispatcher.add_job(self, in_line)
        self.wake()

    @property
    def has_more_input(self) -> bool:
        return not (self.source.is_complete or self._is_cut_off) and self.stop_error is None

    def read(self, most: float = math.inf) -> None:
        if not self.has_more_input:
            return
        if most > 1:
            # A read may get some items and then block, so the pool's thread looks when it is due.
            self._read_is_due = monotonic() + 1.5 * READ_SECONDS
            if not self._in_flight:
                self.wake()
        self.source.read(most)
        self._read_is_due = 0.0
        if self._has_room() or not self.has_more_input:
            self.wake()
        if most > 1 and self.has_more_input:
            self.dispatcher.give_way()

    def reading(self, count: float = math.inf) -> Iterator[Callable[[], object]]:
        """Read up to this many items in all. Between reads it yields what to wait for."""
        source = self.source
        while self.has_more_input and source.count < count:
            if source.has_room:
                self.read(count - source.count)
            yield lambda: source.has_room or not self.has_more_input or source.count >= count

    def finishing_input(self) -> Iterator[Callable[[], object]]:
        return iter(()) if self._recipient is None else self._recipient.finishing_input()

    def is_in_pools_thread(self) -> bool:
        return threading.current_thread() is self._manager.thread

    def wake(self) -> None:
        self.dispatcher.wake(self)

    def waiting(self) -> int:
        return self.source.count - self._settled

    def stop(self, error: BaseException) -> None:
        if self not in self.dispatcher.jobs or not self.dispatcher.is_ours:
            return
        if self.stop_error is None:
            self.stop_error = error
        self.wake()
        self.dispatcher.lock.notify_all()
        for chunk in [*self._in_flight.values()][::-1]:
            if not self._stopper.stop(chunk.id, None):
                chunk.cut()

    def add_results(self, first: int, values: list[Any], error: BaseException | None) -> None:
        with self.dispatcher.lock:
            self.dispatcher.tally.completed += len(values)
            self.dispatcher.tally.failed += error is not None
            self._settled += len(values) + (error is not None)
        if error is not None:
            error = self.source.unpicklable.pop(first + len(values), error)
        if type(error) is WorkerDied and error.index is None:
            error = twin_of(error)
            error.index = first + len(values)
        if self._recipient is not None:
            self._recipient.deliver(first, values, error)

    def note_end(self, chunk: Chunk) -> None:
        self._ended.append(chunk)
        self.dispatcher.wake(self, wake_manager=self.stop_error is not None)

    def tend(self) -> None:
        while self._ended:
            self._settle(self._ended.popleft())
        if self._recipient is None:
            return
        if self.stop_error is None and self._recipient.has_given_up():
            self.stop(CancelledError())
        if not self.dispatcher.must_wait(self):
            self._send_chunks()
        is_over = not (self.has_more_input or self.source.available or self._returned)
        if is_over or not self._is_finite:
            self.dispatcher.leave_line(self)
        if not self._in_flight and (is_over or self.stop_error is not None):
            self.finish(self.stop_error)

    def finish(self, error: BaseException | None) -> None:
        tally, recipient = self.dispatcher.tally, self._recipient
        with self.dispatcher.lock:
            if isinstance(error, CancelledError):
                tally.cancelled += self.waiting()
            elif error is not None:
                tally.failed += self.waiting()
            self.stop_error, self._recipient, self._returned = error, None, []
            self._pool = self._function = self._parcel = None
            self.dispatcher.end_job(self)
        self.source.discard()
        try:
            if recipient is not None:
                recipient.finish(error)
        except BaseException:  # A callback's SystemExit must not end the pool's thread.
            log.exception("exception calling a pool's callback")

    def _settle(self, chunk: Chunk) -> None:
        if self._in_flight.pop(chunk.id, None) is None:
            return
        self._bytes -= chunk.size
        if chunk.error is None:
            self._learn_from(chunk)
        elif self.stop_error is not None:
            return
        else:
            failed_up_to = len(chunk.items)  # The worker could not load the function.
            if chunk.stop_error is not None or isinstance(chunk.error, WorkerDied):
                failed_up_to = max(chunk.read_journal(), (chunk.stopped_at or 0) + 1)
            for index in range(chunk.received, failed_up_to):
                self.add_results(chunk.first + index, [], chunk.error)
            chunk.received = max(chunk.received, failed_up_to)
        self._give_back(chunk, chunk.received)

    def _give_back(self, chunk: Chunk, start: int) -> None:
        if rest := chunk.items[start:]:
            heapq.heappush(self._returned, (chunk.first + start, rest))
            chunk.items = chunk.items[:start]

    def _learn_from(self, chunk: Chunk) -> None:
        if self._sizes_itself and chunk.received:
            self._item_seconds = max(chunk.seconds / chunk.received, 1e-9)
            fitting = min(CHUNK_SECONDS / self._item_seconds, _CHUNK_BYTES / chunk.item_bytes)
            self._size = max(1, int(min(fitting, _GROWTH * self._size, MOST_CHUNK_ITEMS)))

    def _next_items(self) -> tuple[int, list[Any]]:
        size, source = self._size, self.source
        if self._sizes_itself and not self.has_more_input:
            left = source.available + sum(len(items) for _, items in self._returned)
            share = max(
                left / (2 * self.dispatcher.workers), _LEAST_CHUNK_SECONDS / self._item_seconds
            )
            size = min(size, max(1, int(share)))
        if self._returned:
            first, items = heapq.heappop(self._returned)
            if len(items) > size:
                heapq.heappush(self._returned, (first + size, items[size:]))
            return first, items[:size]
        is_due = self._sizes_itself or source.available >= size
        is_due = is_due or not (self.has_more_input and source.has_room)
        return source.taken, source.take(size) if is_due else []

    def _has_room(self) -> bool:
        chunks = len(self._in_flight) / self.dispatcher.workers
        if chunks < _SIZED_CHUNKS_PER_WORKER:
            return True
        is_light = self._bytes < _BYTES_IN_FLIGHT
        return not self._sizes_itself and is_light and chunks < _STATED_CHUNKS_PER_WORKER

    def _send_chunks(self) -> None:
        while self.stop_error is None and self._has_room():
            first, items = self._next_items()
            if not items:
                return
            call = self._key, self._function_in_chunk, self._star, self.source.recurring, items
            chunk = Chunk(self, first, items, pack(call))
            if self._sizes_itself and len(items) > 1:
                # Its task_timeout begins when it is cut, and so applies to the one item left.
                chunk.may_be_cut, chunk.reports_start = True, False
            self._in_flight[chunk.id] = chunk
            self._bytes += chunk.size
            self.dispatcher.admit(chunk, beyond_limit=True)
            if self.stop_error is not None:  # `stop` may have come too early to see this chunk.
                self.stop(self.stop_error)

    def watch(self, now: float) -> float:
        if self._recipient is not None and self._recipient.wants_no_more_input():
            self._is_cut_off = True
        self.tend()  # The iterator may have been dropped, or a Ctrl-C have cut a wake-up short.
        if self._recipient is None:
            return math.inf
        uncut = [chunk for chunk in self._in_flight.values() if chunk.may_be_cut]
        for chunk in uncut:
            if now - chunk.running_since >= CUT_SECONDS:
                self._cut(chunk, now)
            elif chunk.running_since == math.inf and self.dispatcher.has_started(chunk.id):
                chunk.running_since = now
        if self._read_is_due > now and self._has_room():
            return self._read_is_due
        return now + (CUT_SECONDS if uncut else 5 * CUT_SECONDS)

    def _cut(self, chunk: Chunk, now: float) -> None:
        if started := chunk.cut():
            chunk.may_be_cut, chunk.was_cut = False, True
            self._size, self._item_seconds = 1, math.inf
            self._give_back(chunk, started)
            self._stopper.note_start(chunk.id, now)
            chunk.read_journal()
            self.wake()
