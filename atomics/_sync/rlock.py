"""A lock that its holder can take again."""

from __future__ import annotations

from .._memory.header import Traits
from .._naming import public
from .._os import greenlets
from .._os.native import SYNC_LAYOUT
from .._values.abort import AbortFlag
from .._wait.gates import Bell, LineBell
from .claim import current_task
from .lock import BaseLock


class _TaskBell(LineBell):
    """A task can await the lock twice at once, and then holds it while its second call waits."""

    __slots__ = ("task",)
    _handle: RLock
    task: int

    def may_pass_the_line(self) -> bool:
        hold = self._handle._hold()
        return hold is not None and hold[0] == self.task != 0


@public
class RLock(BaseLock):
    """As multiprocessing.RLock. It belongs to a thread or greenlet, or to the task that awaited it.

    If that process dies, `acquire` raises OwnerDied until someone has passed through `recover()`.
    """

    __slots__ = ()
    _kind = "RLock"
    _greenlet_number = staticmethod(greenlets.number)

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(SYNC_LAYOUT.rlock_bytes)

    def _configure(self, traits: Traits) -> None:
        self._reentrant = True

    def _gate(self, task: int = 0) -> Bell:
        gate = _TaskBell(self, SYNC_LAYOUT.lock_bell, rivals=True)
        gate.task = task
        return gate

    def _task(self) -> int:
        task = current_task()
        return 0 if task is None else id(task)

    def _acquire_slowly(self, block: bool, timeout: float | None, abort: AbortFlag | None) -> bool:
        hold = self._hold()
        if hold and hold[0] not in (0, self._task()) and block and timeout is None:
            raise RuntimeError(
                "another task of this thread holds the lock, and cannot run while this call "
                "blocks: use `async with` or `acquire_async`"
            )
        return super()._acquire_slowly(block, timeout, abort)

    def _not_held(self, is_free: bool) -> Exception:
        whose = "is not held" if is_free else "belongs to another thread, greenlet or process"
        return RuntimeError(f"this lock {whose}: only its holder may release it")
