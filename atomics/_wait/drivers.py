"""The one implementation of timeouts, `abort=`, sleeping and awaiting.

`run` drives the steps of a blocking call in this thread, and `run_async` in an event loop.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from contextlib import closing
from time import monotonic
from typing import Protocol, TypeVar

from .._os.native import core
from . import watcher
from .gates import EXPIRED, RECHECK, TURN, WOKEN, Gate, Steps
from .watcher import Watches

T = TypeVar("T")

# No sleep is longer, so a dead peer, or a waker that died before its wake-up, is noticed.
RECHECK_SECONDS = 0.2


seconds = core.seconds


class Abort(Protocol):
    """What a blocking call needs of the flag that it is given as `abort=`."""

    def check(self) -> None: ...

    def _watches(self) -> Watches: ...


def require_flag(abort: object) -> None:
    if not isinstance(abort, core.Flag):
        raise TypeError(f"abort must be an AbortFlag or None, not {type(abort).__name__}")


def check_abort(abort: Abort | None) -> None:
    if abort is not None:
        require_flag(abort)
        abort.check()


def deadline_for(timeout: float | None, abort: Abort | None) -> float:
    """Check a call's options, before its first step."""
    deadline = math.inf if timeout is None else monotonic() + max(seconds(timeout), 0)
    if abort is not None:
        check_abort(abort)
    return deadline


def _sleeps(
    steps: Steps[T], gate: Gate, deadline: float, abort: Abort | None, in_thread: bool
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
            woken, slept_at = -1, None  # It armed and found nothing, so it owes no wake-up.
            if not (in_thread and gate.spin(watches)):
                slept_at = gate if in_thread else None
                woken = yield (
                    watches if abort is None else watches + abort._watches(),
                    min(left, RECHECK_SECONDS, gate.longest_sleep),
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


def run(steps: Steps[T], timeout: float | None, abort: Abort | None) -> T:
    deadline = deadline_for(timeout, abort)
    try:
        gate = next(steps)
        with closing(_sleeps(steps, gate, deadline, abort, True)) as sleeps:
            woken = core.sleep(*next(sleeps))
            while True:
                woken = core.sleep(*sleeps.send(woken))
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        steps.close()


async def run_async(steps: Steps[T], timeout: float | None, abort: Abort | None) -> T:
    await watcher.take_turns()
    deadline = deadline_for(timeout, abort)
    try:
        gate = next(steps)
        with closing(_sleeps(steps, gate, deadline, abort, False)) as sleeps:
            woken = await watcher.sleep(*next(sleeps))
            while True:
                woken = await watcher.sleep(*sleeps.send(woken))
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        steps.close()
