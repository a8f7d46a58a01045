"""A Future with a condition of our own. Only this module touches a Future's private attributes."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from concurrent.futures._base import CANCELLED, FINISHED, PENDING
from typing import Any, TypeVar

T = TypeVar("T")


class FutureWithCondition(Future[T]):
    """The condition is a reentrant lock with `notify_all`, and a `bell` if any wait."""

    _condition: Any

    def __init__(self, condition: Any) -> None:
        self._condition = condition
        self._state = PENDING
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: list[Any] = []

    def _wait_until_done(self, condition: Any, timeout: float | None) -> bool:
        raise NotImplementedError

    def set_result(self, result: T) -> None:
        """As in Future."""
        with (condition := self._condition):
            if is_plain := self._state is PENDING and not self._waiters:
                self._result, self._state = result, FINISHED
                if condition.bell:
                    condition.notify_all()
        if not is_plain:
            super().set_result(result)
        elif self._done_callbacks:
            self._invoke_callbacks()  # type: ignore[attr-defined]

    def _mark_cancelled(self) -> None:
        super().cancel()
        with self._condition:
            if self._state == CANCELLED:
                self.set_running_or_notify_cancel()  # This tells wait() and as_completed().

    def _is_done(self) -> bool:
        """This takes no lock, and so is quicker than `done`."""
        return self._state is not PENDING

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the task, and return its exception or None."""
        if self._state is PENDING and not self._wait_until_done(self._condition, timeout):
            raise TimeoutError
        if self._state is not FINISHED:
            raise CancelledError
        return self._exception

    def result(self, timeout: float | None = None) -> T:
        """Wait for the task, and return its result or raise its exception."""
        if self._state is not FINISHED:
            self.exception(timeout)
        if self._exception is None:
            return self._result  # type: ignore[return-value]
        try:
            raise self._exception
        finally:
            del self  # Otherwise the exception and its traceback would keep each other.

    def _add_callback_if_pending(self, callback: Callable[[Any], object]) -> bool:
        with self._condition:
            if is_pending := self._state is PENDING:
                self._done_callbacks.append(callback)
        return is_pending

    def _remove_callbacks(self, is_meant: Callable[[Any], bool]) -> int:
        with self._condition:
            before = self._done_callbacks
            self._done_callbacks = [each for each in before if not is_meant(each)]
            return len(before) - len(self._done_callbacks)
