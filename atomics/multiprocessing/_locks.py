"""Locks, semaphores, conditions, events and barriers that follow the standard library's rules."""

from __future__ import annotations

import errno
import weakref
from collections.abc import Callable
from functools import partial
from multiprocessing import synchronize as standard
from typing import Any, ClassVar

from .._memory.header import Traits
from .._memory.options import whole_number
from .._os.exit import ExitHook
from .._os.native import core, lib
from .._sync import barrier, condition, event, lock, rlock, semaphore
from ._mirror import in_module
from ._state import TupleState

_public = in_module("synchronize")

# Entries remove themselves through dict.pop, where no Python code runs that could ignore a Ctrl-C.
_handles: dict[int, weakref.ref[core.Lock | core.Queue[Any]]] = {}


def _disown_all() -> None:
    for reference in _handles.copy().values():
        if (handle := reference()) is not None:
            handle._disown()


# This comes just before the process lets go of its memory and its token.
_exit_hook = ExitHook(_disown_all, priority=-99)


def disown_at_exit(handle: core.Lock | core.Queue[Any]) -> None:
    """Keep a normal exit from looking like a death with whatever the handle then holds."""
    _handles[id(handle)] = weakref.ref(handle, partial(_handles.pop, id(handle)))
    _exit_hook.install()


class _SemLock:
    """What the standard library's own queues and conditions ask of a lock's `_semlock`."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def _get_value(self) -> int:
        owner = self._owner
        return (
            owner.get_value() if isinstance(owner, semaphore.Semaphore) else int(not owner.locked())
        )

    def _is_zero(self) -> bool:
        return not self._get_value()

    def _count(self) -> int:
        hold = isinstance(self._owner, lock.BaseLock) and self._owner._hold()
        return hold[1] if hold else 0

    def _is_mine(self) -> bool:
        return self._count() > 0


@_public
class Lock(TupleState, lock.Lock, standard.Lock):
    """Any process may release it, so one that exits normally after `acquire()` leaves it held.

    If its holder is killed, waiting for it raises OwnerDied until `release()` or `recover()`.
    """

    _semlock = property(_SemLock)

    def __init__(self, *, ctx: object = None) -> None:
        super().__init__()

    def _configure(self, traits: Traits) -> None:
        self._anyone_releases = self._polls_quietly = True
        disown_at_exit(self)


@_public
class RLock(TupleState, rlock.RLock, standard.RLock):
    """If its holder dies, waiting for it raises OwnerDied until `recover()`."""

    _semlock = property(_SemLock)

    def __init__(self, *, ctx: object = None) -> None:
        super().__init__()

    def _configure(self, traits: Traits) -> None:
        super()._configure(traits)
        self._polls_quietly = True

    def _not_held(self, is_free: bool) -> Exception:
        return AssertionError(*super()._not_held(is_free).args)


@_public
class Semaphore(TupleState, semaphore.Semaphore, standard.Semaphore):
    """A permit taken by `with` comes back if its process dies, and only once: a `release()` that
    makes up for it, as the standard library requires, adds no other."""

    _semlock = property(_SemLock)

    def __init__(self, value: int = 1, *, ctx: object = None) -> None:
        if whole_number(value, "value") < 0:
            raise OSError(errno.EINVAL, f"a semaphore's value must be at least 0, not {value}")
        super().__init__(value)

    def _configure(self, traits: Traits) -> None:
        super()._configure(traits)
        self._returns_once = True


@_public
class BoundedSemaphore(Semaphore, standard.BoundedSemaphore):
    """A semaphore whose `release` raises ValueError rather than exceed the first value."""

    def _configure(self, traits: Traits) -> None:
        super()._configure(traits)
        self._bounded = True

    def _error(self, status: int) -> Exception:
        if status == lib.AT_MISMATCH:
            return ValueError("semaphore or lock released too many times")
        return super()._error(status)


@_public
class Condition(TupleState, condition.Condition, standard.Condition):
    """`notify` waits for nobody, and passes over dead waiters."""

    _own_lock_type: ClassVar = RLock
    _not_held_error = AssertionError

    def __init__(self, lock: Any = None, *, ctx: object = None) -> None:
        super().__init__(lock)


@_public
class Event(TupleState, event.Event, standard.Event):
    """A killed waiter holds up nobody."""

    def __init__(self, *, ctx: object = None) -> None:
        super().__init__()


@_public
class Barrier(TupleState, barrier.Barrier, standard.Barrier):
    """A party that is interrupted leaves its round for good."""

    def __init__(
        self,
        parties: int,
        action: Callable[[], object] | None = None,
        timeout: float | None = None,
        *,
        ctx: object = None,
    ) -> None:
        whole = isinstance(parties, float) and parties % 1 == 0
        super().__init__(int(parties) if whole else parties, action, timeout)

    def _leave_unfinished(self, arrival: barrier.Arrival, party: barrier.Party) -> None:
        """The next wait joins the next round."""
