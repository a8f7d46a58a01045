"""The future of a pool's task."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Future
from concurrent.futures._base import CANCELLED, FINISHED, PENDING
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from .._naming import public
from .condition import Condition, wake_from_thread

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .stopping import Stopper

T = TypeVar("T")


def _call_in_loop(loop: AbstractEventLoop, callback: Callable[[Any], object], future: Any) -> None:
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(callback, future)


@public
class TaskFuture(Future[T]):
    """A Future that can also be awaited, and aborted while it runs."""

    _withdrawn = False
    _condition: Any

    def __init__(self, stopper: Stopper, task_id: int) -> None:
        # Workers start tasks without asking, so whether one has is the dispatcher's to say.
        self._stopper, self._task_id = stopper, task_id
        # The rest is as in Future.__init__, but for the condition.
        self._condition = Condition()
        self._state = PENDING
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: list[Any] = []

    def set_result(self, result: T) -> None:
        """As in Future."""
        with (condition := self._condition):
            if is_plain := self._state is PENDING and not self._waiters:
                self._result, self._state = result, FINISHED
                if condition.wakers:
                    condition.notify_all()
        if not is_plain:
            super().set_result(result)
        elif self._done_callbacks:
            self._invoke_callbacks()  # type: ignore[attr-defined]

    def cancel(self) -> bool:
        """Cancel the task if it has not started."""
        if not self._stopper.stop(self._task_id, None) and self._withdrawn:
            self._mark_cancelled()  # The thread that came first may not have got this far.
        return self.cancelled()

    def _mark_cancelled(self) -> None:
        super().cancel()
        with self._condition:
            if self._state == CANCELLED:
                self.set_running_or_notify_cancel()  # This tells wait() and as_completed().

    def _wait(self, timeout: float | None) -> None:
        if self._state is PENDING and (timeout is None or timeout > 0):
            self._stopper.dispatcher.linger()
        if self._state is not FINISHED:
            deadline = math.inf if timeout is None else monotonic() + timeout
            if not self._condition.wait_until(self.done, deadline):
                raise TimeoutError
            if self._state is not FINISHED:
                raise CancelledError

    def result(self, timeout: float | None = None) -> T:
        """Wait for the task, and return its result or raise its exception."""
        if self._state is not FINISHED:
            self._wait(timeout)
        if self._exception is None:
            return self._result  # type: ignore[return-value]
        try:
            raise self._exception
        finally:
            del self  # Otherwise the exception and its traceback would keep each other.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the task, and return its exception or None."""
        self._wait(timeout)
        return self._exception

    def running(self) -> bool:
        """Whether a worker has the task."""
        started = self._stopper.dispatcher.has_started(self._task_id)
        return started and not self._withdrawn and not self.done()

    def abort(self, reason: str = "") -> bool:
        """Make the task end with Aborted; False if it has ended, or been told to, already.

        A running task has its `task_flag()` set, and is killed if it outlasts the pool's `grace`.
        """
        if not isinstance(reason, str):
            raise TypeError(f"reason must be a str, not {type(reason).__name__}")
        return self._stopper.stop(self._task_id, reason)

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        """As in Future. Callbacks run in the pool's thread, but asyncio.wait's runs in its loop."""
        if getattr(fn, "__module__", None) == "asyncio.tasks":
            fn = partial(_call_in_loop, sys.modules["asyncio"].get_running_loop(), fn)
        super().add_done_callback(fn)

    def remove_done_callback(self, fn: Callable[[Future[T]], object]) -> int:
        """As in asyncio's futures, which asyncio.wait takes this for."""

        def is_other(each: Any) -> bool:
            relayed = type(each) is partial and each.func is _call_in_loop
            return bool((each.args[1] if relayed else each) != fn)

        with self._condition:
            before = self._done_callbacks
            self._done_callbacks = [*filter(is_other, before)]
            return len(before) - len(self._done_callbacks)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio  # It is slow to import.

        # Only the end is passed on, since an asyncio future would hang on a task's StopIteration.
        ended = asyncio.get_running_loop().create_future()
        wake = partial(wake_from_thread, ended)
        try:
            with self._condition:
                if is_pending := not self.done():
                    self._done_callbacks.append(wake)
            if is_pending:
                yield from ended
        except BaseException as error:
            self.remove_done_callback(wake)
            if isinstance(error, asyncio.CancelledError):
                self.cancel()
            raise
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()
