"""The items of a generator that runs in a worker."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NoReturn, Self, TypeVar

from ..._codec.message import Message
from ..._naming import public
from ..._wait import watcher
from ..shared.protocol import STREAM, STREAM_UNIT_BYTES, STREAM_WINDOW
from ..tasks.monitor import Monitor
from ..tasks.task import Task
from .manager import Manager

T = TypeVar("T")

# After shutdown a stream may run this far ahead, so that it can be read once the pool has gone.
_LAST_WINDOW = 1 << 16
# If it is that far ahead, or was read in part, and then is not read for this long, it is aborted.
_UNREAD_SECONDS = 2.0


class StreamTask(Task):
    """This is also the task's sink, and the job that sees to its credit."""

    mode = STREAM
    reader: Callable[[], object]

    def __init__(self, manager: Manager, message: Message) -> None:
        self._dispatcher, self._stopper = manager.dispatcher, manager.stopper
        super().__init__(next(self._dispatcher.ids), self, message, manager.spec.task_timeout)
        self.items: deque[Any] = deque()
        # For each large item that waits, this has the count up to it, and what more it weighs.
        self._large: deque[tuple[int, int]] = deque()
        self.changed = Monitor()
        self.has_ended = self.is_closed = False
        self.error: BaseException | None = None
        self.taken = self._count = self._extra_taken = self._extra_received = 0
        self.grant_at = STREAM_WINDOW // 4
        self._window = STREAM_WINDOW
        self._stalled = -1, math.inf
        self.jobs_to_tend: dict[Any, Any] = self._dispatcher.jobs_to_tend

    def start(self) -> None:
        try:
            self._dispatcher.add_job(self)
            self._dispatcher.admit(self, beyond_limit=True)
        except BaseException:
            self.close()
            self._dispatcher.jobs.pop(self, None)
            raise

    def add_item(self, value: Any, failed: bool, size: int) -> None:
        if failed:
            self.error, self.is_closed = value, True
            self._stopper.stop(self.id, "an item of the stream could not be received")
            return
        if extra := size // STREAM_UNIT_BYTES:
            with self._dispatcher.lock:
                self._large.append((self._count + 1, extra))
                self._extra_received += extra
                self.grant_at = min(self.grant_at, self._count + 1)
        self.add_small_items([value])

    def add_small_items(self, items: list[Any]) -> None:
        if not self.is_closed:
            self._count += len(items)
            self.items += items
            if self.changed.bell:
                self.changed.notify_all()

    def set_result(self, result: None) -> None:
        with self.changed:
            self.has_ended, self.payload, self.parcel = True, b"", None
            self.changed.notify_all()
        self._dispatcher.jobs.pop(self, None)
        vars(self).pop("sink", None)  # These would be cycles.
        self.reader = lambda: True  # Unlike a dead weak reference, this never gives None.

    def set_exception(self, error: BaseException) -> None:
        if not self.is_closed:
            self.error = error
        self.set_result(None)

    def withdraw(self) -> None:
        pass

    def end_cancelled(self) -> None:
        self.set_exception(CancelledError())

    def grant(self) -> None:
        dispatcher = self._dispatcher
        with dispatcher.lock:
            self._note_taken()
            worker = dispatcher.holder(self) if self.id in dispatcher.tasks else None
            if worker is not None and dispatcher.is_ours:
                dispatcher.words[worker].grant(
                    self.id, self.taken + self._extra_taken + self._window
                )

    def _note_taken(self) -> None:
        while self._large and self._large[0][0] <= self.taken:
            self._extra_taken += self._large[0][1]
            del self._large[0]
        self.grant_at = self.taken + STREAM_WINDOW // 4
        if self._large:
            self.grant_at = min(self.grant_at, self._large[0][0])

    def interrupt(self) -> None:
        self.grant()  # This wakes the worker, which then sees that it has to stop.

    def close(self) -> None:
        self.is_closed, self.error = True, None
        self.items.clear()
        self._stopper.stop(self.id, "the stream was closed")

    def is_ready(self) -> bool:
        return bool(self.items) or self.has_ended or self.is_closed

    def tend(self) -> None:
        if self.reader() is None:
            self.close()

    def stop(self, error: BaseException) -> None:
        pass

    def waiting(self) -> int:
        return 0

    finish = set_exception

    def finishing_input(self) -> Iterator[Callable[[], object]]:
        return iter(())

    def watch(self, now: float) -> float:
        if self._dispatcher.refusal is not None:
            self._window = _LAST_WINDOW
            ahead = self._count - self.taken + self._extra_received - self._extra_taken
            may_be_abandoned = ahead >= self._window or (self.taken and self.items)
            if not may_be_abandoned or self._stalled[0] != self.taken:
                self._stalled = self.taken, now
            elif now > self._stalled[1] + _UNREAD_SECONDS:
                self._stopper.stop(self.id, "the pool has shut down, and nobody reads the stream")
        self.grant()
        return now + 0.1


@public
class TaskStream(Generic[T]):
    """From `ProcessPool.stream`, for `for` and `async for`. Closing or dropping it aborts its task.

    It ends with the task's exception, if any, after the items that were sent before it.
    """

    def __init__(self, task: StreamTask, pool: object) -> None:
        self._task, self._pool = task, pool  # A pool that is dropped shuts down.
        # Python code in a finalizer would swallow a Ctrl-C, so the pool's thread does the closing.
        task.reader = weakref.ref(self, partial(task.jobs_to_tend.__setitem__, task))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        task = self._task
        while True:
            try:
                value = task.items.popleft()
            except IndexError:
                if (task.has_ended or task.is_closed) and not task.items:
                    break
                task.changed.wait_until(task.is_ready)
                continue
            task.taken += 1
            if task.taken >= task.grant_at:
                task.grant()
            return value  # type: ignore[no-any-return]
        self._end()

    def _end(self) -> NoReturn:
        error, self._task.error = self._task.error, None
        if isinstance(error, StopIteration | StopAsyncIteration):
            raise RuntimeError(f"the stream's task raised {type(error).__name__}") from error
        try:
            raise StopIteration if error is None else error
        finally:
            del error

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        await watcher.let_tasks_run()
        if not self._task.is_ready():
            await self._task.changed.wait_until_async(self._task.is_ready)
        with suppress(StopIteration):
            return next(self)
        raise StopAsyncIteration

    def close(self) -> None:
        """Abort the task, if it has not ended, and drop the items that have not been read."""
        self._task.close()

    async def aclose(self) -> None:
        """As `close`, for contextlib.aclosing."""
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()
