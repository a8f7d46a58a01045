"""What a Pool's methods return. The pool's thread fills them in, and calls their callbacks."""

from __future__ import annotations

import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from multiprocessing import TimeoutError
from multiprocessing import pool as standard
from typing import TYPE_CHECKING, Any, NamedTuple

from .._pool.shared.errors import WorkerDied
from .._pool.shared.failure import RemoteTraceback
from .._pool.tasks.monitor import Monitor
from .._wait.drivers import deadline_for
from ._mirror import Namesake, in_module

if TYPE_CHECKING:
    from ._pool import Pool

_public = in_module("pool")

Callback = Callable[[Any], object] | None


class _TaskExited(WorkerDied):
    """The standard library's worker dies of this. Raised as it is, it would end the parent."""

    def __str__(self) -> str:
        return f"a task raised {self.__cause__!r}, which ends a worker"


def _as_standard(error: BaseException) -> BaseException:
    if isinstance(cause := error.__cause__, RemoteTraceback):
        text = str(cause).partition("\n")[2]
        cause = standard.RemoteTraceback(f'\n"""\n{text}\n"""')  # type: ignore[attr-defined]
        object.__setattr__(error, "__cause__", cause)  # It may be a frozen dataclass.
    if isinstance(error, Exception):
        return error
    code = getattr(error, "code", 1) or 0
    exited = _TaskExited(0, code if isinstance(code, int) else 1)
    exited.__cause__ = error
    return exited


@_public
class ApplyResult(standard.ApplyResult, metaclass=Namesake):  # type: ignore[type-arg]
    """The result of `apply_async`. A callback that raises is reported on stderr."""

    _is_ready = False

    def __init__(self, pool: Pool, callback: Callback, error_callback: Callback) -> None:
        self._pool: Any = pool
        self._callback, self._error_callback = callback, error_callback
        self._changed = Monitor()
        self._job = next(standard.job_counter)  # type: ignore[attr-defined]
        pool._cache[self._job] = self

    def ready(self) -> bool:
        """Whether the call has ended."""
        return self._is_ready

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the call has ended, or time is up."""
        pool = self._pool
        if self._is_ready or (timeout is not None and timeout <= 0):
            return
        pool._atomics_pool._linger()
        if not self._is_ready:
            self._changed.wait_until(self.ready, deadline_for(timeout, None))

    def get(self, timeout: float | None = None) -> Any:
        """Return the result or raise the exception. Raises multiprocessing.TimeoutError."""
        if not self._is_ready:
            self.wait(timeout)
            if not self._is_ready:
                raise TimeoutError
        if self._success:
            return self._value
        raise self._value

    def _end(self, success: bool, value: Any, callback: Callback) -> None:
        self._success, self._value = success, value
        try:
            if callback is not None:
                callback(value)
        except Exception:
            traceback.print_exc()
        finally:
            del self._pool._cache[self._job]
            self._is_ready = True
            self._pool = None
            if self._changed.bell:
                self._changed.notify_all()

    def set_result(self, value: Any) -> None:
        self._end(True, value, self._callback)

    def set_exception(self, error: BaseException) -> None:
        callback = None if self._pool._is_terminated else self._error_callback
        self._end(False, _as_standard(error), callback)


@_public
class MapResult(ApplyResult, standard.MapResult):  # type: ignore[type-arg]
    """The result of `map_async`. It ends when every chunk has, with the first error if any."""

    # Progress bars read these, although they are private.
    _chunksize = _number_left = _length = 0

    def __init__(self, pool: Pool, callback: Callback, error_callback: Callback) -> None:
        super().__init__(pool, callback, error_callback)
        self._chunks: dict[int, list[Any]] = {}
        self._error: BaseException | None = None

    def deliver(self, first: int, chunks: list[Any], error: BaseException | None) -> None:
        self._chunks.update(enumerate(chunks, first))
        self._number_left -= len(chunks) + (error is not None)
        if self._error is None:
            self._error = error

    def finish(self, error: BaseException | None) -> None:
        chunks, self._chunks = self._chunks, {}
        self.deliver(0, [], error)
        self._number_left = 0
        if self._error is None:
            self.set_result(list(chain.from_iterable(map(chunks.pop, range(len(chunks))))))
        else:
            self.set_exception(self._error)


class _Raise(NamedTuple):
    """Stands for a failed item, or with None for the end."""

    error: BaseException | None


@_public
class IMapIterator(standard.IMapIterator, metaclass=Namesake):  # type: ignore[type-arg]
    """The results of `imap`, in order. It goes on after an item that raises."""

    def __init__(self, pool: Pool) -> None:
        self._pool: Any = pool
        self._outcomes: deque[Any] = deque()
        self._changed = Monitor()
        self._early: dict[int, list[Any]] = {}
        # Progress bars read these, although they are private.
        self._index = 0
        self._length: int | None = None
        self._job = next(standard.job_counter)  # type: ignore[attr-defined]
        pool._cache[self._job] = self

    def next(self, timeout: float | None = None) -> Any:
        """The next result. Raises multiprocessing.TimeoutError."""
        try:
            outcome = self._outcomes.popleft()
        except IndexError:
            outcome = self._await_outcome(deadline_for(timeout, None))
        if type(outcome) is not _Raise:
            return outcome
        if outcome.error is not None:
            raise outcome.error
        self._add([outcome])
        raise StopIteration

    __next__ = next

    def _await_outcome(self, deadline: float) -> Any:
        while self._changed.wait_until(self._outcomes.__len__, deadline):
            with suppress(IndexError):  # Another thread has been quicker.
                return self._outcomes.popleft()
        raise TimeoutError from None

    def _add(self, outcomes: list[Any]) -> None:
        self._outcomes += outcomes
        if self._changed.bell:
            self._changed.notify_all()

    def _hand_over(self, first: int, outcomes: list[Any]) -> None:
        self._early[first] = outcomes
        while due := self._early.pop(self._index, None):
            self._index += len(due)
            self._add(due)

    def deliver(self, first: int, values: list[Any], error: BaseException | None) -> None:
        if error is not None:
            values = [*values, _Raise(_as_standard(error))]
        if values:
            self._hand_over(first, values)

    def finish(self, error: BaseException | None) -> None:
        del self._pool._cache[self._job]
        self._pool, self._length = None, self._index
        self._add([_Raise(None)] if error is None else [_Raise(error), _Raise(None)])


@_public
class IMapUnorderedIterator(IMapIterator, standard.IMapUnorderedIterator):  # type: ignore[type-arg]
    """The results of `imap_unordered`, as they come."""

    def _hand_over(self, first: int, outcomes: list[Any]) -> None:
        super()._hand_over(self._index, outcomes)
