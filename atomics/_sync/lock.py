"""A lock that notices when its holder dies."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from .._errors import OwnerDied
from .._memory.header import Traits
from .._memory.shared import Shared, State
from .._naming import public
from .._os.folder import token_if_taken
from .._os.greenlets import inside_hub, refuse_inside_hub
from .._os.mutex import SafeEntry
from .._os.native import SYNC_LAYOUT, core, lib
from .._values.abort import AbortFlag
from .._wait.gates import Bell, LineBell
from .claim import Claim, ClaimBlock, Forwarded


class BaseLock(SafeEntry, Shared, core.Lock):
    """What Lock and RLock share."""

    __slots__ = ()

    def __init__(self, *, name: str | None = None, persist: bool | None = None) -> None:
        self._create(name, persist)

    def _gate(self, task: int = 0) -> Bell:
        return LineBell(self, SYNC_LAYOUT.lock_bell, rivals=True)

    def _task(self) -> int:
        """The caller's asyncio task, where that decides who holds the lock; otherwise 0."""
        return 0

    def _owner(self) -> int:
        """The holder's token, or 0."""
        return memoryview(self._memory)[:8].cast("Q")[0]

    def _error(self, status: int) -> Exception:
        if status == lib.AT_LOST:
            return OwnerDied(
                "this lock's holder died with it: repair what it guards inside "
                "`with lock.recover():`"
            )
        return self._not_held(status == lib.AT_OK)

    def _not_held(self, is_free: bool) -> Exception:
        """Why the caller may not release it."""
        raise NotImplementedError

    def _claim(self, awaited: bool) -> Claim:
        task = self._task()
        take = partial(self._take, task, task if awaited else 0)
        return Claim(take, self.release, self._gate(task))

    def _acquire_slowly(self, block: bool, timeout: float | None, abort: AbortFlag | None) -> bool:
        if block and timeout is None and inside_hub() and self._owner() == token_if_taken() != 0:
            refuse_inside_hub("a lock that this process holds")
        try:
            return self._claim(awaited=False).wait(timeout if block else 0, abort)
        except OwnerDied:
            if block or not self._polls_quietly:
                raise
            return False

    def acquire_async(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> Coroutine[Any, Any, bool]:
        """The awaitable twin of `acquire`."""
        # The task is noted now, because asyncio.wait_for may run the coroutine in another.
        return self._claim(awaited=True).wait_async(timeout if block else 0, abort)

    async def __aenter__(self) -> bool:
        return await self.acquire_async()

    def locked(self) -> bool:
        """Whether anyone, dead or alive, holds it. A snapshot."""
        return bool(self._probe() != lib.AT_OK)

    def recover(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> Recovery:
        """Hold the lock for a block, even if its holder died; `as` tells whether it did.

        A repair that raises leaves the lock as it found it. Raises TimeoutError on timeout.
        """
        return Recovery(self, timeout, abort)

    recover_async = recover

    def _state(self) -> State:
        holders = {lib.AT_OK: None, lib.AT_BUSY: "alive", lib.AT_LOST: "dead"}
        state: State = {"holder": holders[self._probe()]}
        if state["holder"] == "alive" and (pid := lib.at_token_pid(self._owner())):
            state["holder_pid"] = pid
        return state

    def _summary(self) -> str:
        states = {lib.AT_OK: "free", lib.AT_BUSY: "held", lib.AT_LOST: "owner died"}
        return states[self._probe()]


@public
class Lock(BaseLock):
    """As multiprocessing.Lock, but it belongs to the process that acquired it.

    If that process dies, `acquire` raises OwnerDied until someone has passed through `recover()`.
    """

    __slots__ = ()
    _kind = "Lock"

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(SYNC_LAYOUT.lock_bytes)

    def _not_held(self, is_free: bool) -> Exception:
        if is_free:
            return ValueError("this lock is not held: it was released too many times")
        return RuntimeError("this lock belongs to another process, and only that may release it")


class Recovery(ClaimBlock):
    """The block of `recover`."""

    def __init__(
        self,
        lock: BaseLock,
        timeout: float | None,
        abort: AbortFlag | None,
        after_death: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__(timeout, abort)
        self._lock, self._after_death = lock, after_death
        self._owner_died: list[bool | None] = [None]
        self._leave = partial(lock._end_recovery, self._owner_died)
        self._leave_async = partial(lock._end_recovery_async, self._owner_died)

    def _claim(self, awaited: bool) -> Claim:
        task = self._lock._task()
        take = partial(self._lock._start_recovery, task, task if awaited else 0)
        self._owner_died[0] = None
        fail = partial(self._leave, BaseException)
        return Claim(take, fail, self._lock._gate(task), self._owner_died)

    def _begin(self, taken: bool) -> bool:
        if not taken:
            raise TimeoutError(f"a live process held the lock for {self._timeout} s")
        if self._owner_died[0]:
            self._after_death()
        return bool(self._owner_died[0])

    if not TYPE_CHECKING:
        __exit__, __aexit__ = Forwarded("_leave"), Forwarded("_leave_async")
