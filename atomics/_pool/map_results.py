"""The caller's side of a map: reading its results, and deciding who reads its input."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from time import monotonic
from typing import Any

from .condition import Condition
from .dispatch import log
from .map_input import IteratorInput
from .mapping import Mapping

# `map` itself reads this many items. An input that has more may be endless.
FIRST_READ_ITEMS = 1 << 20
_READ_SECONDS = 0.005
# If nobody has asked for a result by then, a thread reads the rest of the input.
_UNREAD_SECONDS = 1.0
_MOST_AHEAD = 10_000

Run = tuple[list[Any], BaseException | None]


class _Runs(dict[int, Run]):
    """The results that wait to be read, by first index. Only the iterator keeps this alive."""


def read_to_end(job: Mapping, source: IteratorInput, changed: Condition) -> None:
    def is_over() -> bool:
        return source.is_complete or job.stop_error is not None

    while not is_over():
        changed.wait_until(lambda: source.has_room or is_over())
        source.read(_READ_SECONDS)


class Callbacks:
    """Passes results on as they come, in the pool's thread. A thread of its own reads the input."""

    def __init__(self, deliver: Callable[..., None], finish: Callable[..., None]) -> None:
        self._deliver, self._finish, self._changed = deliver, finish, Condition()

    def start(self, job: Mapping) -> None:
        self._job, self._is_reading = job, False
        try:
            job.start(self)
        except BaseException:
            job.stop(CancelledError())
            raise

    def deliver(self, first: int, values: list[Any], error: BaseException | None) -> None:
        self._deliver(first, values, error)
        if self._changed.bell:
            self._changed.notify_all()

    def finish(self, count: int, error: BaseException | None) -> None:
        self._finish(count, self._job.source.error if error is None else error)

    def watch(self, now: float) -> bool:
        if not self._is_reading:  # The caller could be interrupted in Thread.start, and we cannot.
            self._is_reading, arguments = True, (self._job, self._job.source, self._changed)
            threading.Thread(target=read_to_end, args=arguments, daemon=True).start()
        return False

    def finish_input(self) -> None:
        pass


class Results:
    """With a `window`, only that many items are read ahead of the results that were taken."""

    def __init__(self, job: Mapping, ordered: bool, window: int | None, deadline: float) -> None:
        self._job, self._ordered, self._window, self._deadline = job, ordered, window, deadline
        self._source = job.source if isinstance(job.source, IteratorInput) else None
        self._changed = Condition()
        self._is_read = self._is_finished = self._has_other_reader = False
        self._error: BaseException | None = None
        self._began = math.inf

    def start(self) -> Iterator[Any]:
        runs, source = _Runs(), self._source
        self._runs = weakref.ref(runs)
        try:
            self._job.start(self)
            if source is not None:
                if self._window is None:
                    self._read_first(source)
                else:
                    source.read(math.inf, self._window)
                if source.error is not None:
                    raise source.error
        except BaseException:
            self._job.stop(CancelledError())
            raise
        self._began = monotonic()
        if not self._job.source.is_complete:
            self._job.wake()
        return self._iterate(runs)

    def _read_first(self, source: IteratorInput) -> None:
        """What an input gives may depend on things that the caller changes once map returns."""
        job = self._job
        while not source.is_complete and source.count < FIRST_READ_ITEMS and job.stop_error is None:
            if source.has_room:
                source.read(math.inf, FIRST_READ_ITEMS - source.count)
            elif job.is_in_pools_thread():  # This is a callback, and no room would ever be made.
                return
            elif not self._changed.wait_until(
                lambda: source.has_room or self._is_finished, self._deadline
            ):
                raise TimeoutError("map timed out waiting for room in the pool")

    def deliver(self, first: int, values: list[Any], error: BaseException | None) -> None:
        with self._changed:
            if (runs := self._runs()) is not None:
                runs[first] = values, error
            self._changed.notify_all()

    def finish(self, count: int, error: BaseException | None) -> None:
        with self._changed:
            self._is_finished, self._error = True, error
            self._changed.notify_all()

    def watch(self, now: float) -> bool:
        is_closing = self._job.dispatcher.refusal is not None
        if self._window is not None:
            return is_closing or self._runs() is None
        is_unread = not self._is_read and now > self._began + _UNREAD_SECONDS
        is_free = self._began < now and self._source is not None and self._source.suits_any_thread
        if (is_unread or is_closing or is_free) and not self._has_other_reader:
            self._has_other_reader = True
            threading.Thread(target=self.finish_input, name="atomics-map", daemon=True).start()
        return False

    def finish_input(self) -> None:
        if (source := self._source) is None or self._window is not None or source.is_complete:
            return
        try:
            self._has_other_reader = True
            read_to_end(self._job, source, self._changed)
        except BaseException:
            self._job.stop(CancelledError())
            raise
        if source.error is not None and self._runs() is None:
            log.error("the input of a map that nobody reads has failed", exc_info=source.error)

    def _iterate(self, runs: _Runs) -> Iterator[Any]:
        try:
            self._is_read = True
            yield from self._values(runs)
            self._raise_for_missing()
        finally:
            self._job.stop(CancelledError())

    def _values(self, runs: _Runs) -> Iterator[Any]:
        index, paced = 0, self._source if self._window is not None else None
        while run := self._next_run(runs, index):
            values = run[0]
            index += len(values)
            values.reverse()
            while values:  # They are popped, so that the caller alone keeps each.
                if paced is not None:
                    paced.read(math.inf, 1)
                yield values.pop()
            if run[1] is not None:
                try:
                    raise run[1]
                finally:
                    del run

    def _raise_for_missing(self) -> None:
        for error in self._error, self._job.source.error:
            if error is not None:
                raise error
        if self._job.source.available:
            self._job.dispatcher.require_open()

    def _next_run(self, runs: _Runs, index: int) -> Run | None:
        def has_run() -> bool:
            return index in runs if self._ordered else bool(runs)

        def is_ready() -> bool:
            return has_run() or self._is_finished

        while (source := self._source_to_read()) is not None:
            if source.is_slow:  # Reading would hold back a result that is about to come.
                self._changed.wait_until(is_ready, monotonic() + _READ_SECONDS)
            would_idle = not source.is_slow and source.count - index < _MOST_AHEAD
            if source.has_room and (would_idle or not is_ready()):
                source.read(_READ_SECONDS)
            if is_ready() or monotonic() > self._deadline:
                break
            self._changed.wait_until(lambda: is_ready() or source.has_room, self._deadline)
        if not self._changed.wait_until(is_ready, self._deadline):
            raise TimeoutError
        with self._changed:
            return runs.pop(index if self._ordered else next(iter(runs))) if has_run() else None

    def _source_to_read(self) -> IteratorInput | None:
        source = self._source
        is_ours = self._window is None and not self._has_other_reader
        return source if is_ours and source is not None and not source.is_complete else None
