"""The one implementation of timeouts, `abort=`, sleeping and awaiting.

A blocking call is written once, as a generator of *steps*: it tries its operation, and when it
cannot go on it yields the gate to wait at. It is resumed with a true value to try again, or with
a false one when its time is up. `run` drives such a generator in this thread, `run_async` in an
event loop. Steps never take anything and then yield, so an interrupted wait consumes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from .._os.native import core
from . import watcher
from .watcher import Watches

if TYPE_CHECKING:
    from .._values.abort import AbortFlag

T = TypeVar("T")

# No sleep is longer, so a dead peer, or a waker that died before its wake-up, is noticed.
RECHECK_SECONDS = 0.2

EXPIRED, RECHECK, WOKEN = range(3)


class Gate:
    """Where a call sleeps. It refers to a handle, not its memory, lest a traceback pin that."""

    __slots__ = ()
    overtime = 0.0  # how long past its timeout a call keeps waiting here

    def arm(self, may_wake_one: bool) -> Watches:
        """Ask to be woken. The steps try once more between this and the sleep."""
        raise NotImplementedError

    def spin(self, watches: Watches) -> bool:
        """Busy-wait briefly where that pays; True if there is no need to sleep."""
        return False

    def leave(self) -> None:
        """Called when a thread that slept here goes, and so may owe the next sleeper a wake-up."""


Steps = Generator[Gate, int, T]

# Yielded by long work that has no need to wait: `abort` is checked, and an event loop gets a turn.
TURN = Gate()


class Bell(Gate):
    """A bell of csrc/core/bell.h. With `rivals`, sleepers compete, so a ring wakes only one."""

    __slots__ = ("_handle", "_offset", "_rivals", "_spins")

    def __init__(
        self, handle: core.Handle, offset: int, rivals: bool = False, spins: bool = False
    ) -> None:
        self._handle = handle
        self._offset = offset
        self._rivals = rivals
        self._spins = spins

    def arm(self, may_wake_one: bool) -> Watches:
        memory, offset = self._handle._memory, self._offset
        return ((memory, offset, core.arm(memory, offset, self._rivals and may_wake_one)),)

    def spin(self, watches: Watches) -> bool:
        return self._spins and self._handle._spin(*watches[0])

    def leave(self) -> None:
        if self._rivals:
            with suppress(ValueError):  # closed meanwhile: the others recheck
                core.pass_on(self._handle._memory, self._offset)


def until(attempt: Callable[[], T], gate: Gate) -> Steps[T]:
    """Steps that give the first true result of `attempt`, or its last when time is up."""
    while not (result := attempt()) and (yield gate):
        pass
    return result


def seconds(timeout: Any, what: str = "timeout") -> float:
    """Check a duration; None is for ever."""
    if timeout is None:
        return math.inf
    try:
        if not math.isnan(timeout):
            return float(timeout)
    except TypeError:
        raise TypeError(f"{what} must be a number or None, not {type(timeout).__name__}") from None
    raise ValueError(f"{what} must not be NaN")


def require_flag(abort: object) -> None:
    if not isinstance(abort, core.Flag):
        raise TypeError(f"abort must be an AbortFlag or None, not {type(abort).__name__}")


def check_abort(abort: AbortFlag | None) -> None:
    if abort is not None:
        require_flag(abort)
        abort.check()


def _deadline(timeout: float | None, abort: AbortFlag | None) -> float:
    """Check a call's options, before its first step."""
    deadline = math.inf if timeout is None else monotonic() + max(seconds(timeout), 0)
    if abort is not None:
        check_abort(abort)
    return deadline


def _naps(
    steps: Steps[T], gate: Gate, deadline: float, abort: AbortFlag | None, in_thread: bool
) -> Generator[tuple[Watches, float], int, T]:
    """Turn steps into sleeps. Is sent the index of the watch that ended each sleep, or -1."""
    slept_at: Gate | None = None
    try:
        while True:
            if gate is TURN:
                if not in_thread:
                    yield (), 0
                check_abort(abort)
                gate = steps.send(RECHECK)
                continue
            left = deadline + gate.overtime - monotonic()
            if left <= 0:
                gate = steps.send(EXPIRED)
                continue
            if slept_at is not None and slept_at is not gate:
                slept_at.leave()
                slept_at = None
            armed, watches = gate, gate.arm(in_thread)
            gate = steps.send(RECHECK)
            if gate is not armed:
                continue
            woken, slept_at = -1, None  # armed, and found nothing: no wake-up is owed
            if not (in_thread and gate.spin(watches)):
                slept_at = gate if in_thread else None
                woken = yield (
                    watches if abort is None else watches + abort._watches(),
                    min(left, RECHECK_SECONDS),
                )
            if abort is not None:
                abort.check()
            gate = steps.send(WOKEN if 0 <= woken < len(watches) else RECHECK)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        watches = ()
        if slept_at is not None:
            slept_at.leave()


def run(steps: Steps[T], timeout: float | None, abort: AbortFlag | None) -> T:
    deadline = _deadline(timeout, abort)
    try:
        gate = next(steps)
        with closing(_naps(steps, gate, deadline, abort, True)) as naps:
            woken = core.sleep(*next(naps))
            while True:
                woken = core.sleep(*naps.send(woken))
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        steps.close()


async def run_async(steps: Steps[T], timeout: float | None, abort: AbortFlag | None) -> T:
    await watcher.take_turns()
    deadline = _deadline(timeout, abort)
    try:
        gate = next(steps)
        with closing(_naps(steps, gate, deadline, abort, False)) as naps:
            woken = await watcher.sleep(*next(naps))
            while True:
                woken = await watcher.sleep(*naps.send(woken))
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        steps.close()
