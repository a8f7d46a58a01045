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
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any, Protocol

from .._errors import WorkerDied
from .board import MOST_CHUNK_ITEMS
from .calls import Unpicklable
from .catalog import Unanswered
from .chunk import Chunk
from .manager import Manager
from .map_input import Copy, Input, IteratorInput

CHUNK_SECONDS = 0.005
CUT_SECONDS = 0.02
# Near the end chunks shrink, to keep every worker busy, but a shorter one is not worth sending.
_LEAST_CHUNK_SECONDS = 0.0003
_GROWTH = 16
_CHUNK_BYTES = 256 << 10
# Chunks of a stated size may be tiny, so more of them have to wait for each worker.
_SIZED_CHUNKS_PER_WORKER, _STATED_CHUNKS_PER_WORKER = 2, 64
_BYTES_IN_FLIGHT = 32 << 20


class Recipient(Protocol):
    def deliver(self, first: int, values: list[Any], error: BaseException | None) -> None:
        """These are the results from this index on. An error is that of the item after them."""

    def finish(self, count: int, error: BaseException | None) -> None:
        """Nothing more will come. An error says why some items have had no result."""

    def watch(self, now: float) -> bool:
        """Called regularly while the input is not complete. True to go without the rest of it."""

    def finish_input(self) -> None:
        """Read the rest of the input in this thread, if it is all to be run."""


class Mapping:
    def __init__(
        self,
        pool: object,
        manager: Manager,
        function: object,
        source: Input,
        star: bool,
        chunksize: int | None,
        task_timeout: float | None,
    ) -> None:
        """With `star`, each item is a tuple of arguments."""
        self._pool = pool  # A pool that is dropped shuts down.
        self._manager, self.dispatcher, self._stopper = manager, manager.dispatcher, manager.stopper
        self.source, self._star, self.task_timeout = source, star, task_timeout
        self._sizes_itself = chunksize is None
        self._size = min(chunksize or 1, MOST_CHUNK_ITEMS)
        self._item_seconds = math.inf
        self._in_flight: dict[int, Chunk] = {}
        self._ended: deque[Chunk] = deque()
        # These are items to send again: their first index, the largest chunk for them, and they.
        self._returned: list[tuple[int, int, Sequence[Any]]] = []
        self._bytes = self._settled = 0
        self._is_cut_off = self.is_finished = False
        self.stop_error: BaseException | None = None
        try:
            self._function = self._as_of_now(function)
        except Unpicklable as unpicklable:
            self._function, self.stop_error = None, unpicklable.args[0]
        if isinstance(source, IteratorInput):
            source.enough, source.on_enough = self._size, self.wake

    def _as_of_now(self, function: object) -> object:
        if self._manager.packer.name(function) is not None:
            return function
        message = self._manager.pack(function)
        # A connection, say, can be loaded only once, so it is pickled anew for each chunk.
        return function if getattr(message, "needs_descriptors", False) else Copy(message)

    def start(self, recipient: Recipient) -> None:
        self._recipient = recipient
        self.dispatcher.add_job(self)
        self.wake()

    def finish_input(self) -> None:
        if recipient := vars(self).get("_recipient"):
            recipient.finish_input()

    def is_in_pools_thread(self) -> bool:
        return threading.current_thread() is self._manager.thread

    def wake(self) -> None:
        self.dispatcher.wake(self)

    def waiting(self) -> int:
        return self.source.taken + self.source.available - self._settled

    def stop(self, error: BaseException) -> None:
        if self not in self.dispatcher.jobs or not self.dispatcher.is_ours:
            return
        if self.stop_error is None:
            self.stop_error = error
        self.wake()
        for chunk in [*self._in_flight.values()][::-1]:
            if not self._stopper.stop(chunk.id, None):
                chunk.cut()

    def add_results(self, first: int, values: list[Any], error: BaseException | None) -> None:
        with self.dispatcher.lock:
            self.dispatcher.tally.completed += len(values)
            self.dispatcher.tally.failed += error is not None
            self._settled += len(values) + (error is not None)
        self._recipient.deliver(first, values, error)

    def note_end(self, chunk: Chunk) -> None:
        self._ended.append(chunk)
        self.dispatcher.wake(self, poke=self.stop_error is not None)

    def tend(self) -> None:
        while self._ended:
            self._settle(self._ended.popleft())
        self._send_chunks()
        has_all_input = self.source.is_complete or self._is_cut_off
        is_over = has_all_input and not self.source.available and not self._returned
        if (
            not self._in_flight
            and not self.is_finished
            and (is_over or self.stop_error is not None)
        ):
            self._finish()

    def _finish(self) -> None:
        error, tally = self.stop_error, self.dispatcher.tally
        with self.dispatcher.lock:
            if isinstance(error, CancelledError):
                tally.cancelled += self.waiting()
            elif error is not None:
                tally.failed += self.waiting()
            self.is_finished = True
            self.dispatcher.jobs.pop(self, None)
        recipient, self._returned = self._recipient, []
        del self._recipient, self._function, self._pool
        vars(self.source).pop("on_enough", None)  # It would be a cycle.
        recipient.finish(self.source.taken, error)

    def _settle(self, chunk: Chunk) -> None:
        if self._in_flight.pop(chunk.id, None) is None:
            return
        self._bytes -= chunk.size
        if chunk.error is None:
            self._learn_from(chunk)
        elif self.stop_error is not None:
            return
        elif chunk.verdict is not None or isinstance(chunk.error, WorkerDied):
            started = max(chunk.read_journal(), (chunk.stopped_at or 0) + 1)
            for index in range(chunk.received, started):
                self.add_results(chunk.first + index, [], chunk.error)
            chunk.received = max(chunk.received, started)
        elif not chunk.was_cut:  # The worker could not load it. If it was cut, it goes again.
            return self._split(
                chunk.first + chunk.received, chunk.items[chunk.received :], chunk.error
            )
        self._give_back(chunk, chunk.received)

    def _give_back(self, chunk: Chunk, start: int) -> None:
        if rest := chunk.items[start:]:
            heapq.heappush(self._returned, (chunk.first + start, len(rest), rest))
            chunk.items = chunk.items[:start]

    def _split(self, first: int, items: Sequence[Any], error: BaseException) -> None:
        """Halve the chunk until the item that cannot travel is alone, so that only it fails."""
        if len(items) > 1:
            heapq.heappush(self._returned, (first, (len(items) + 1) // 2, items))
        elif items:
            self.add_results(first, [], error)

    def _learn_from(self, chunk: Chunk) -> None:
        if self._sizes_itself and chunk.received:
            self._item_seconds = max(chunk.seconds / chunk.received, 1e-9)
            fitting = min(CHUNK_SECONDS / self._item_seconds, _CHUNK_BYTES / chunk.item_bytes)
            self._size = max(1, int(min(fitting, _GROWTH * self._size, MOST_CHUNK_ITEMS)))

    def _next_items(self) -> tuple[int, Sequence[Any]]:
        size, source = self._size, self.source
        if self._sizes_itself:
            left = source.available + sum(len(items) for _, _, items in self._returned)
            share = max(
                left / (2 * self.dispatcher.workers), _LEAST_CHUNK_SECONDS / self._item_seconds
            )
            size = min(size, max(1, int(share)))
        if self._returned:
            first, most, items = heapq.heappop(self._returned)
            if len(items) > (size := min(size, most)):
                heapq.heappush(self._returned, (first + size, most, items[size:]))
            return first, items[:size]
        may_be_short = self._sizes_itself or source.is_complete or self._is_cut_off
        return source.taken, source.take(size) if may_be_short or source.available >= size else ()

    def _has_room(self) -> bool:
        chunks = len(self._in_flight) / self.dispatcher.workers
        if chunks < _SIZED_CHUNKS_PER_WORKER:
            return True
        is_light = self._bytes < _BYTES_IN_FLIGHT
        return not self._sizes_itself and is_light and chunks < _STATED_CHUNKS_PER_WORKER

    def _send_chunks(self) -> None:
        while not self.is_finished and self.stop_error is None and self._has_room():
            first, items = self._next_items()
            if not items:
                return
            try:
                message = self._manager.packer.pack_call(
                    self._function, (self._star, items), {}, unwrap=False
                )
                chunk = Chunk(self, first, items, message)
            except Unanswered:
                heapq.heappush(self._returned, (first, len(items), items))
                self._manager.supervisor.ask_for_manifest()
                return
            except Exception as error:
                self._split(first, items, error.args[0] if type(error) is Unpicklable else error)
                continue
            if self._sizes_itself and len(items) > 1:
                # Its task_timeout begins when it is cut, and so applies to the one item left.
                chunk.may_be_cut, chunk.reports_start = True, False
            self._in_flight[chunk.id] = chunk
            self._bytes += chunk.size
            self.dispatcher.admit(chunk, beyond_limit=True)
            if self.stop_error is not None:  # `stop` may have come too early to see this chunk.
                self.stop(self.stop_error)

    def watch(self, now: float) -> float:
        if not self._in_flight:  # A Ctrl-C may have cut a wake-up short.
            self.tend()
        if self.is_finished:
            return math.inf
        if not self.source.is_complete and not self._is_cut_off and self._recipient.watch(now):
            self._is_cut_off = True
            self.wake()
        if not self._sizes_itself:
            return now + 5 * CUT_SECONDS
        uncut = [chunk for chunk in self._in_flight.values() if chunk.may_be_cut]
        for chunk in uncut:
            if now - chunk.running_since >= CUT_SECONDS:
                self._cut(chunk, now)
            elif chunk.running_since == math.inf and self.dispatcher.has_started(chunk.id):
                chunk.running_since = now
        return now + (CUT_SECONDS if uncut else 5 * CUT_SECONDS)

    def _cut(self, chunk: Chunk, now: float) -> None:
        if started := chunk.cut():
            chunk.may_be_cut, chunk.was_cut = False, True
            self._size, self._item_seconds = 1, math.inf
            self._give_back(chunk, started)
            self._stopper.note_start(chunk.id, now)
            chunk.read_journal()
            self.wake()
