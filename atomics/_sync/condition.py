"""A condition variable that the dead cannot hold up. See csrc/core/sync/condition.h."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .._memory.header import Traits
from .._memory.shared import Shared, State
from .._naming import public
from .._os.native import SYNC_LAYOUT, core
from .._values.abort import AbortFlag
from .._wait.drivers import deadline_for, run, run_async
from .claim import Forwarded
from .condition_wait import Wait
from .lock import BaseLock, Recovery
from .rlock import RLock

T = TypeVar("T")


@public
class Condition(Shared, core.Condition):
    """As multiprocessing.Condition. `notify` waits for nobody, and passes over dead waiters.

    If a process dies with the lock, `acquire` and `wait` raise OwnerDied until `recover()`.
    """

    __slots__ = ("_given_lock", "_lock")
    _kind = "Condition"
    # The name is what the error says after close().
    _own_lock_type: ClassVar[type[RLock]] = type("Condition", (RLock,), {"__slots__": ()})
    _not_held_error: ClassVar[type[Exception]] = RuntimeError
    _lock: BaseLock
    _given_lock: BaseLock | None

    def __init__(
        self, lock: BaseLock | None = None, *, name: str | None = None, persist: bool | None = None
    ) -> None:
        if lock is not None and not isinstance(lock, BaseLock):
            found = f"{type(lock).__module__}.{type(lock).__name__}"
            raise TypeError(f"lock must be an atomics.Lock, an atomics.RLock or None, not {found}")
        if lock is not None and name is not None:
            raise ValueError("a named Condition has a lock of its own: give a name or a lock")
        self._create(name, persist)
        if lock is not None:
            self._lock.close()
            self._lock = self._given_lock = lock

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(SYNC_LAYOUT.condition_bytes)

    def _configure(self, traits: Traits) -> None:
        own = self._own_lock_type
        self._lock = own.__new__(own)._bind_to(self._memory, self._origin)
        self._given_lock = None

    def __reduce__(self) -> tuple[Any, ...]:
        restore, arguments, attributes = super().__reduce__()
        given = dict.fromkeys(["_lock", "_given_lock"], self._lock) if self._given_lock else {}
        return restore, arguments, (attributes, given)

    def close(self) -> None:
        """End this handle. A lock that it was given stays open."""
        if self._given_lock is None:
            self._lock.close()
        super().close()

    def acquire_async(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> Coroutine[Any, Any, bool]:
        """The awaitable twin of `acquire`."""
        return self._lock.acquire_async(block, timeout, abort=abort)

    async def __aenter__(self) -> bool:
        return await self._lock.acquire_async()

    if TYPE_CHECKING:

        def acquire(
            self,
            block: bool = True,
            timeout: float | None = None,
            *,
            abort: AbortFlag | None = None,
        ) -> bool: ...
        def release(self) -> None: ...
        def __enter__(self) -> bool: ...
        def __exit__(self, *exc_info: object) -> None: ...
        def __aexit__(self, *exc_info: object) -> Awaitable[None]: ...

    else:
        acquire = Forwarded("_lock.acquire", core.Lock.acquire)
        release = Forwarded("_lock.release", core.Lock.release)
        __enter__ = Forwarded("_lock.__enter__")
        __exit__ = Forwarded("_lock.__exit__")
        __aexit__ = Forwarded("_lock.__aexit__")

    def locked(self) -> bool:
        """Whether anyone, dead or alive, holds the lock. A snapshot."""
        return self._lock.locked()

    def recover(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> Recovery:
        """As the lock's `recover`. After a death it notifies all, which the dead could not."""
        return Recovery(self._lock, timeout, abort, self.notify_all)

    recover_async = recover

    def _not_held(self, verb: str) -> Exception:
        return self._not_held_error(f"acquire the condition's lock before you {verb}")

    def _new_wait(self) -> Wait:
        if not (hold := self._lock._hold()):
            raise self._not_held("wait")
        return Wait(self, self._lock, hold)

    def wait(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> bool:
        """Release the lock until notified; False on timeout. However it ends, it holds it again."""
        wait = self._new_wait()
        try:
            in_time = run(wait.sleeping(), timeout, abort)
            if not wait.retake():
                run(wait.retaking(), None, None)
            return wait.result(in_time)
        except BaseException as error:
            wait.error = error
        while not wait.is_over:
            try:
                run(wait.retaking(), None, None)
            except BaseException as error:
                wait.error = error
        raise wait.give_up()

    async def wait_async(
        self, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """The awaitable twin of `wait`. A cancellation comes out once the lock is held again."""
        wait = self._new_wait()
        try:
            in_time = await run_async(wait.sleeping(), timeout, abort)
            if not wait.retake():
                await run_async(wait.retaking(), None, None)
            return wait.result(in_time)
        except BaseException as error:
            wait.error = error
        while not wait.is_over:
            try:
                await run_async(wait.retaking(), None, None)
            except BaseException as error:
                wait.error = error
        raise wait.give_up()

    def wait_for(
        self,
        predicate: Callable[[], T],
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> T:
        """Wait until the predicate gives something true or time is up; return its last result."""
        deadline = deadline_for(timeout, abort)
        while not (result := predicate()) and (left := deadline - monotonic()) > 0:
            self.wait(left, abort=abort)
        return result

    async def wait_for_async(
        self,
        predicate: Callable[[], T],
        timeout: float | None = None,
        *,
        abort: AbortFlag | None = None,
    ) -> T:
        """The awaitable twin of `wait_for`."""
        deadline = deadline_for(timeout, abort)
        while not (result := predicate()) and (left := deadline - monotonic()) > 0:
            await self.wait_async(left, abort=abort)
        return result

    def notify(self, n: int = 1) -> None:
        """Wake the `n` living waiters that have waited longest. The caller holds the lock."""
        if not self._lock._hold():
            raise self._not_held("notify")
        self._notify(n)

    def notify_all(self) -> None:
        """Wake every waiter. The caller holds the lock."""
        self.notify(sys.maxsize)

    def _state(self) -> State:
        return self._lock._state() | {"waiting": self._count_waiters()}

    def _summary(self) -> str:
        return f"{self._count_waiters()} waiting"
