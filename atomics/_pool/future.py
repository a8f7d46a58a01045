"""The future of a pool's task."""

from __future__ import annotations

from collections.abc import Generator
from concurrent.futures import Future
from concurrent.futures._base import CANCELLED, PENDING
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from .._naming import public
from .condition import Condition

if TYPE_CHECKING:
    from .dispatch import Dispatcher

T = TypeVar("T")


@public
class TaskFuture(Future[T]):
    """A Future that can also be awaited, and aborted while it runs."""

    _withdrawn = False

    def __init__(self, dispatcher: Dispatcher, task_id: int) -> None:
        # Workers start tasks without asking, so whether one has is the dispatcher's to say.
        self._dispatcher, self._task_id = dispatcher, task_id
        # As Future.__init__, but for the condition.
        self._condition = Condition()  # type: ignore[assignment]
        self._state = PENDING
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: list[Any] = []

    def cancel(self) -> bool:
        """Cancel the task if it has not started."""
        if not self._dispatcher.stop(self._task_id, None) and self._withdrawn:
            self._mark_cancelled()  # the thread that came first may not have got this far
        return self.cancelled()

    def _mark_cancelled(self) -> None:
        super().cancel()
        with self._condition:
            if self._state == CANCELLED:
                self.set_running_or_notify_cancel()  # tells wait() and as_completed()

    def result(self, timeout: float | None = None) -> T:
        try:
            if self._state == PENDING and (timeout is None or timeout > 0):
                self._dispatcher.linger()
            return super().result(timeout)
        finally:
            del self  # or an exception and its traceback would keep each other

    def running(self) -> bool:
        started = self._dispatcher.has_started(self._task_id)
        return started and not self._withdrawn and not self.done()

    def abort(self, reason: str = "") -> bool:
        """Make the task end with Aborted; False if it has ended, or been told to, already.

        A running task has its `task_flag()` set, and is killed if it outlasts the pool's `grace`.
        """
        if not isinstance(reason, str):
            raise TypeError(f"reason must be a str, not {type(reason).__name__}")
        return self._dispatcher.stop(self._task_id, reason)

    def __await__(self) -> Generator[Any, None, T]:
        from asyncio import CancelledError, get_running_loop  # slow to import

        # Only the end is passed on: an asyncio future would hang on a task's StopIteration.
        loop = get_running_loop()
        ended = loop.create_future()

        def wake() -> None:
            if not ended.done():
                ended.set_result(None)

        def relay(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(wake)

        self.add_done_callback(relay)
        try:
            yield from ended
        except CancelledError:
            self.cancel()
            raise
        if self.cancelled():
            raise CancelledError
        return self.result()
