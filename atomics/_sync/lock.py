"""A lock that notices when its holder dies."""

from __future__ import annotations

from .._errors import OwnerDied
from .._memory.header import Traits
from .._memory.shared import Shared, State
from .._naming import public
from .._os.folder import own_token
from .._os.mutex import SafeEntry
from .._os.native import LAYOUT, core, lib, pointer
from .._values.abort import AbortFlag
from .._wait.drivers import run, run_async
from .._wait.gates import Bell, Steps, until


@public
class Lock(SafeEntry, Shared, core.Lock):
    """As multiprocessing.Lock, but it belongs to the process that acquired it.

    If that process dies, `acquire` raises OwnerDied until someone has passed through `recover()`.
    """

    __slots__ = ()
    _kind = "Lock"

    def __init__(self, *, name: str | None = None, persist: bool | None = None) -> None:
        self._create(name, persist)

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(LAYOUT.lock_bytes)

    def _gate(self) -> Bell:
        return Bell(self, LAYOUT.lock_bell, rivals=True)

    def _error(self, status: int) -> Exception:
        """Why `release` failed."""
        if status == lib.AT_OK:
            return ValueError("this lock is not held: it was released too many times")
        return RuntimeError("this lock belongs to another process, and only that may release it")

    def _attempt(self) -> bool:
        while not self._try_acquire():
            status = lib.at_lock_probe(pointer(self))
            if status == lib.AT_BUSY:
                return False
            if status == lib.AT_LOST:
                raise OwnerDied(
                    "this lock's holder died with it: repair what it guards inside "
                    "`with lock.recover():`"
                )
        return True

    def _acquire_slowly(self, block: bool, timeout: float | None, abort: AbortFlag | None) -> bool:
        taken = False

        def attempt() -> bool:
            nonlocal taken
            return (taken := self._attempt())

        try:
            return run(until(attempt, self._gate()), timeout if block else 0, abort)
        except BaseException:
            if taken:  # Ctrl-C on the way out: the caller will not know to release
                self.release()
            raise

    async def acquire_async(
        self, block: bool = True, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        return await run_async(until(self._attempt, self._gate()), timeout if block else 0, abort)

    async def __aenter__(self) -> bool:
        return await self.acquire_async()

    async def __aexit__(self, *exc_info: object) -> None:
        self.release()

    def locked(self) -> bool:
        """Whether anyone, dead or alive, holds it. A snapshot."""
        return bool(lib.at_lock_probe(pointer(self)) != lib.AT_OK)

    def recover(self, timeout: float | None = None, *, abort: AbortFlag | None = None) -> Recovery:
        """Hold the lock for a block, even if its holder died; `as` tells whether it did.

        A repair that raises leaves the lock as it found it. Raises TimeoutError on timeout.
        """
        return Recovery(self, timeout, abort)

    recover_async = recover

    def _state(self) -> State:
        holders = {lib.AT_OK: None, lib.AT_BUSY: "alive", lib.AT_LOST: "dead"}
        return {"holder": holders[lib.at_lock_probe(pointer(self))]}

    def _summary(self) -> str:
        states = {lib.AT_OK: "free", lib.AT_BUSY: "held", lib.AT_LOST: "owner died"}
        return states[lib.at_lock_probe(pointer(self))]


class Recovery:
    """The block of `Lock.recover`, for `with` or `async with`."""

    def __init__(self, lock: Lock, timeout: float | None, abort: AbortFlag | None) -> None:
        self._lock, self._timeout, self._abort = lock, timeout, abort

    def _seizing(self) -> Steps[bool]:
        own_token()
        gate = self._lock._gate()
        while (status := lib.at_lock_seize(pointer(self._lock))) == lib.AT_BUSY:
            if not (yield gate):
                raise TimeoutError(f"a live process held the lock for {self._timeout} s")
        self._owner_died = bool(status == lib.AT_LOST)
        return self._owner_died

    def __enter__(self) -> bool:
        return run(self._seizing(), self._timeout, self._abort)

    async def __aenter__(self) -> bool:
        return await run_async(self._seizing(), self._timeout, self._abort)

    def __exit__(self, error_type: type[BaseException] | None, *exc_info: object) -> None:
        if error_type is not None and self._owner_died:
            lib.at_lock_abandon(pointer(self._lock))
        else:
            self._lock.release()

    async def __aexit__(self, error_type: type[BaseException] | None, *exc_info: object) -> None:
        self.__exit__(error_type)
