"""One wait on a condition: joining its waiters, sleeping, and taking its lock again."""

from __future__ import annotations

from time import monotonic

from .._errors import OwnerDied
from .._os.native import core, lib
from .._wait.gates import Bell, Steps
from .claim import record
from .lock import BaseLock

# Looking for the dead takes system calls, so short waits do without.
_LOOK_EVERY_SECONDS = 0.1


class Wait:
    """Each list is empty until its step has been made, so an exception can come anywhere."""

    __slots__ = (
        "_condition", "_died", "_hold", "_lock", "_memory", "_notified", "_place", "_released",
        "error",
    )  # fmt: skip

    def __init__(self, condition: core.Condition, lock: BaseLock, hold: tuple[int, int]) -> None:
        self._condition, self._lock, self._hold = condition, lock, hold
        self._memory = condition._memory
        self._place: list[int] = []
        self._released: list[bool] = []
        self._notified: list[bool] = []
        self._died: list[bool | None] = [None]
        self.error: BaseException

    def sleeping(self) -> Steps[bool]:
        """Gives False on timeout."""
        condition = self._condition
        place = record(self._place, condition._join)
        record(self._released, self._lock._suspend)
        gate = Bell(condition, condition._bell_offset(place), spins=True)
        next_look = monotonic() + _LOOK_EVERY_SECONDS
        while (yield gate):
            if condition._is_notified(place):
                return True
            if monotonic() > next_look:
                # A holder of the lock that has died may have been about to notify.
                if condition._inherit(place) or self._lock._probe() == lib.AT_LOST:
                    return True
                next_look = monotonic() + _LOOK_EVERY_SECONDS
        return False

    def retake(self) -> bool:
        """Try once to hold the lock as before."""
        return record(self._died, self._lock._resume, *self._hold) is not None

    def retaking(self) -> Steps[None]:
        gate = self._lock._gate()
        while not self.retake():
            yield gate

    @property
    def is_over(self) -> bool:
        """Whether the lock is held as before, or never will be."""
        if not self._released or self._died[0] is not None or self._lock.closed:
            return True
        if isinstance(self.error, GeneratorExit):  # A discarded coroutine can await no more.
            self.retake()
            return True
        return False

    def result(self, in_time: bool) -> bool:
        notified = record(self._notified, self._condition._leave, self._place[0])
        if self._died[0]:
            raise OwnerDied(
                "a process died with this condition's lock: release it, and then repair what it "
                "guards inside `with condition.recover():`"
            )
        return in_time or notified

    def give_up(self) -> BaseException:
        """Pass on a notification that the caller will not act on, and give the error to raise."""
        condition = core.Condition()  # The caller's handle may have been closed.
        condition._bind(self._memory)
        if self._place and not self._notified:
            record(self._notified, condition._leave, self._place[0])
        if any(self._notified):
            condition._notify(1)
        error = self.error
        del self.error, self._memory  # Otherwise the traceback would keep itself, and the memory.
        return error
