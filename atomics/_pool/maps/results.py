"""The caller's side of a map: the iterator of its results, whose reader also reads its input."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from itertools import chain, starmap
from time import monotonic
from typing import Any, cast

from ..tasks.dispatch import log
from ..tasks.monitor import Monitor
from .input import FIRST_READ_ITEMS
from .job import MapJob

# While results are ready, the input is read only this far ahead of them. Otherwise it is read on,
# so that workers need not wait for a slow item, but results must not pile up without end.
_USUAL_AHEAD, _MOST_AHEAD = 10_000, 1 << 21
_PATIENCE_SECONDS = 0.005

Run = tuple[list[Any], BaseException | None]


class _Runs(OrderedDict[int, Run]):
    """The results that wait to be read, by first index. Only the iterator keeps this alive."""

    error: BaseException | None = None  # This follows the values that are being read.


class MapIterator(chain[Any]):
    """The results of a map. Closing or dropping it, once it has been read from, cancels the rest.

    It runs no Python code as it goes, where a Ctrl-C would be lost. The pool's thread notices.
    """

    results: Results

    def close(self) -> None:
        self.results.close()


class Results:
    """With a `window`, only that many items are read ahead of the results that were taken."""

    def __init__(
        self, job: MapJob, window: int | None, deadline: float, ordered: bool, gives_errors: bool
    ) -> None:
        self._job, self._source, self._window, self._deadline = job, job.source, window, deadline
        self._ordered, self._gives_errors = ordered, gives_errors
        self._changed = Monitor()
        self._is_read = self._is_closed = self._is_finished = False
        self._error: BaseException | None = None
        self._steps: list[tuple[()]] = []  # There is one for each value that is ready to be popped.

    def start(self) -> Iterator[Any]:
        runs = _Runs()
        self._runs = weakref.ref(runs)
        self._or_cancel(self._start)
        iterator = cast(MapIterator, MapIterator.from_iterable(self._batches(runs)))
        iterator.results = self
        return iterator

    def _start(self) -> None:
        """What an input gives may depend on things that the caller changes once map returns."""
        job = self._job
        job.start(self)
        for has_room in job.reading(self._window or FIRST_READ_ITEMS):
            if not has_room() and job.is_in_pools_thread():  # No room would ever be made.
                break
            if not job.dispatcher.lock.wait_until(has_room, self._deadline):
                raise TimeoutError("map timed out waiting for room in the pool")
        if self._source.error is not None:
            raise self._source.error

    def deliver(self, first: int, values: list[Any], error: BaseException | None) -> None:
        if error is not None and self._gives_errors:
            values, error = [*values, error], None
        with self._changed:
            if (runs := self._runs()) is not None:
                runs[first] = values, error
            self._changed.notify_all()

    def finish(self, error: BaseException | None) -> None:
        with self._changed:
            self._is_finished, self._error = True, error
            self._changed.notify_all()

    def has_given_up(self) -> bool:
        return self._is_read and self._runs() is None

    def wants_no_more_input(self) -> bool:
        is_closing = self._job.dispatcher.refusal is not None
        return self._window is not None and (is_closing or self._runs() is None)

    def finishing_input(self) -> Iterator[Callable[[], object]]:
        if self._window is None and not self._source.is_complete and not self.has_given_up():
            yield from self._job.reading()
            if (error := self._source.error) is not None and self._runs() is None:
                log.error("the input of a map that nobody reads has failed", exc_info=error)

    def close(self) -> None:
        self._is_closed = True
        self._steps.clear()
        if self._is_read:
            self._job.stop(CancelledError())

    def _batches(self, runs: _Runs) -> Iterator[Iterable[Any]]:
        """No `try` surrounds a `yield` here, so dropping this generator runs none of it."""
        index, self._is_read = 0, not self._is_closed
        while (values := self._or_cancel(self._next_values, runs, index)) is not None:
            index += len(values)
            values.reverse()
            while values and not self._is_closed:
                if self._window is not None:
                    self._or_cancel(self._job.read, 1)
                # They are popped, so that the caller alone keeps each.
                self._steps = [()] * (1 if self._window else len(values))
                yield starmap(values.pop, self._steps)

    def _or_cancel(self, step: Callable[..., Any], *args: object) -> Any:
        try:
            return step(*args)
        except BaseException:
            self._job.stop(CancelledError())
            raise

    def _next_values(self, runs: _Runs, index: int) -> list[Any] | None:
        """None at the end. An item's error is raised when the values before it have been read."""
        if self._is_closed:
            return None
        if runs.error is not None:
            raise vars(runs).pop("error")
        self._wait_for_run(runs, index)
        with self._changed:
            if self._has_run(runs, index):
                values, runs.error = runs.pop(index) if self._ordered else runs.popitem(False)[1]
                return values
        for error in self._error, self._source.error:
            if error is not None:
                raise error
        if not self._source.is_complete:
            self._job.dispatcher.require_open()
        return None

    def _has_run(self, runs: _Runs, index: int) -> bool:
        return index in runs if self._ordered else bool(runs)

    def _wait_for_run(self, runs: _Runs, index: int) -> None:
        source, changed = self._source, self._changed

        def is_ready() -> bool:
            return self._has_run(runs, index) or self._is_finished

        def may_read() -> bool:
            most = _MOST_AHEAD if not is_ready() else 0 if source.is_slow else _USUAL_AHEAD
            is_ours = self._window is None and self._job.has_more_input
            return is_ours and source.has_room and source.count - index < most

        while True:
            if source.is_slow and may_read():  # Reading would hold back a result that is near.
                changed.wait_until(is_ready, monotonic() + _PATIENCE_SECONDS)
            if may_read():
                self._job.read()
            if is_ready():
                return
            is_late = monotonic() > self._deadline
            if is_late or not changed.wait_until(lambda: is_ready() or may_read(), self._deadline):
                raise TimeoutError


class Callbacks:
    """Passes results on as they come, in the pool's thread. Its owner sees to the input."""

    def __init__(self, deliver: Callable[..., None], finish: Callable[..., None]) -> None:
        self.deliver, self.finish = deliver, finish

    def has_given_up(self) -> bool:
        return False

    wants_no_more_input = has_given_up

    def finishing_input(self) -> Iterator[Callable[[], object]]:
        return iter(())
