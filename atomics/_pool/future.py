"""The future of a pool's task."""

from __future__ import annotations

from collections.abc import Generator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from .._errors import Aborted

if TYPE_CHECKING:
    from .dispatch import Dispatcher

T = TypeVar("T")


class TaskFuture(Future[T]):
    """A Future that can also be awaited, and aborted while it runs."""

    # Workers start tasks without asking the parent, so whether one has is the dispatcher's to say.
    _dispatcher: Dispatcher
    _task_id = 0

    def cancel(self) -> bool:
        """Cancel the task if it has not started."""
        if not self._dispatcher.withdraw(self._task_id):
            return self.cancelled()
        self._mark_cancelled()
        return True

    def _mark_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()  # tells wait() and as_completed()

    def running(self) -> bool:
        return self._dispatcher.has_started(self._task_id)

    def abort(self, reason: str = "") -> bool:
        """Make the task end with Aborted; False if it has ended, or been told to, already.

        A running task has its `task_flag()` set, and is killed if it outlasts the pool's `grace`.
        """
        if not isinstance(reason, str):
            raise TypeError(f"reason must be a str, not {type(reason).__name__}")
        return self._dispatcher.abort(self._task_id, Aborted(reason))

    def __await__(self) -> Generator[Any, None, T]:
        from asyncio import wrap_future  # slow to import

        return wrap_future(self).__await__()
