"""One wait on a condition: joining its waiters, sleeping, and taking its lock again."""

from __future__ import annotations

from time import monotonic

from .._errors import OwnerDied
from .._os.native import SYNC_LAYOUT, core, lib
from .._wait.gates import Bell, LineBell, Steps
from .claim import record
from .condition_overflow import Overflow, overflow_of
from .lock import BaseLock

# Looking for the dead takes system calls, so short waits do without.
_LOOK_EVERY_SECONDS = 0.1
_TABLE_TICKETS = SYNC_LAYOUT.condition_waiters


class Wait:
    """Each list is empty until its step has been made, so an exception can come anywhere."""

    __slots__ = (
        "_condition",
        "_died",
        "_hold",
        "_inherited",
        "_lock",
        "_memory",
        "_notified",
        "_overflow",
        "_released",
        "_ticket",
        "error",
    )  # fmt: skip

    def __init__(self, condition: core.Condition, lock: BaseLock, hold: tuple[int, int]) -> None:
        self._condition, self._lock, self._hold = condition, lock, hold
        self._memory = condition._memory
        self._ticket: list[int] = []
        self._overflow: Overflow | None = None
        self._released: list[bool] = []
        self._notified: list[bool] = []
        self._inherited: list[bool] = []
        self._died: list[bool | None] = [None]
        self.error: BaseException

    def sleeping(self) -> Steps[bool]:
        """Gives False on timeout."""
        condition = self._condition
        ticket = record(self._ticket, condition._join)
        bell, is_notified = Bell, condition._is_notified
        if ticket >= _TABLE_TICKETS:
            self._overflow = overflow_of(self._memory)
            self._overflow.join(id(self), ticket)
            bell, is_notified = LineBell, self._is_notified_in_overflow
        record(self._released, self._lock._suspend)
        gate = bell(condition, condition._bell_offset(ticket), False, True)
        next_look = monotonic() + _LOOK_EVERY_SECONDS
        while (yield gate):
            if is_notified(ticket):
                return True
            if monotonic() > next_look:
                # A holder of the lock that has died may have been about to notify.
                inherited = record(self._inherited, condition._inherit, ticket)
                if inherited or self._lock._probe() == lib.AT_LOST:
                    return True
                next_look = monotonic() + _LOOK_EVERY_SECONDS
        return False

    def _is_notified_in_overflow(self, ticket: int, /) -> bool:
        assert self._overflow is not None
        return self._overflow.is_notified(id(self), self._condition)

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

    def _leave(self, condition: core.Condition) -> bool:
        if self._overflow is not None:
            return record(self._notified, self._overflow.leave, id(self), condition)
        return record(self._notified, condition._leave, self._ticket[0])

    def result(self, in_time: bool) -> bool:
        if self._overflow is None:  # This is `_leave`, less a call on the path of every hand-off.
            notified = record(self._notified, self._condition._leave, self._ticket[0])
        else:
            notified = self._leave(self._condition)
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
        if self._ticket and not self._notified:
            self._leave(condition)
        if any(self._notified + self._inherited):
            condition._notify(1)
        error, self._overflow = self.error, None
        del self.error, self._memory  # Otherwise the traceback would keep itself, and the memory.
        return error
