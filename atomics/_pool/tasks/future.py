"""The future of a pool's task."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from ..._naming import public
from ..._os.futures import FutureWithCondition
from ..._wait.watcher import wake_from_thread
from .monitor import Monitor

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .stopping import Stopper

T = TypeVar("T")


def _call_in_loop(loop: AbstractEventLoop, callback: Callable[[Any], object], future: Any) -> None:
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(callback, future)


@public
class TaskFuture(FutureWithCondition[T]):
    """A Future that can also be awaited, and aborted while it runs."""

    _withdrawn = False

    def __init__(self, stopper: Stopper, task_id: int) -> None:
        FutureWithCondition.__init__(self, Monitor())
        # Workers start tasks without asking, so whether one has is the dispatcher's to say.
        self._stopper, self._task_id = stopper, task_id

    def cancel(self) -> bool:
        """Cancel the task if it has not started."""
        if not self._stopper.stop(self._task_id, None) and self._withdrawn:
            self._mark_cancelled()  # The thread that came first may not have got this far.
        return self.cancelled()

    def _wait_until_done(self, condition: Monitor, timeout: float | None) -> bool:
        deadline = math.inf if timeout is None else monotonic() + timeout
        if timeout is None or timeout > 0:
            self._stopper.dispatcher.linger()
        return self._is_done() or condition.wait_until(self._is_done, deadline)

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

        def is_meant(each: Any) -> bool:
            relayed = type(each) is partial and each.func is _call_in_loop
            return bool((each.args[1] if relayed else each) == fn)

        return self._remove_callbacks(is_meant)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio  # It is slow to import.

        # Only the end is passed on, since an asyncio future would hang on a task's StopIteration.
        ended = asyncio.get_running_loop().create_future()
        wake = partial(wake_from_thread, ended)
        try:
            if self._add_callback_if_pending(wake):
                yield from ended
        except BaseException as error:
            self.remove_done_callback(wake)
            if isinstance(error, asyncio.CancelledError):
                self.cancel()
            raise
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()
