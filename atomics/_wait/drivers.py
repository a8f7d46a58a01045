"""The one implementation of timeouts, `abort=`, sleeping and awaiting.

`run` drives the steps of a blocking call in this thread or greenlet, and `run_async` in an event
loop. A greenlet waits as a task does, with its hub for a loop.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from functools import partial
from sys import modules
from time import monotonic
from typing import Any, Protocol, TypeVar

from .._os.greenlets import current_hub, let_greenlets_run
from .._os.hubs import Hub
from .._os.native import core, lib
from . import watcher
from .gates import EXPIRED, RECHECK, WOKEN, YIELD, Gate, Steps
from .lines import Place
from .watcher import Watches

T = TypeVar("T")

RECHECK_SECONDS: float = lib.AT_RECHECK_MS / 1000
# Even a sleep that needs no recheck ends, or a hub would take its sleepers for deadlocked.
_LONGEST_SECONDS = 60.0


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


def _may_pass(gate: Gate, abort: Abort | None) -> bool:
    check_abort(abort)
    return gate.may_pass_the_line()


def _flag_if_affordable(abort: Abort | None) -> Watches:
    """The first in a line also looks at the flags of the rest, though only at each recheck."""
    watches = () if abort is None else abort._watches()
    return watches if watches and watcher.can_spare(watches[0]) else ()


def _sleeps(
    steps: Steps[T], gate: Gate, deadline: float, abort: Abort | None, place: Place | None
) -> Generator[tuple[Watches, float] | None, int, T]:
    """Turn steps into sleeps. Is sent the index of the watch that ended each sleep, or -1.

    A thread has no place in a line. For the others, None lets other tasks run.
    """
    slept_at: Gate | None = None
    in_thread = place is None
    try:
        while True:
            if gate is YIELD:
                if place is not None:
                    place.leave()
                    yield None
                check_abort(abort)
                gate = steps.send(RECHECK)
                continue
            left = deadline + gate.overtime - monotonic()
            if left <= 0:
                gate = steps.send(EXPIRED)
                continue
            longest = RECHECK_SECONDS
            if place is not None:
                if place.is_behind(gate.line(), partial(_may_pass, gate, abort)):
                    yield _flag_if_affordable(abort), min(left, _LONGEST_SECONDS)
                    check_abort(abort)
                    gate = steps.send(RECHECK)
                    continue
                place.review(RECHECK_SECONDS)
                if not (abort is not None or gate.waker_can_die or gate.line()):
                    longest = _LONGEST_SECONDS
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
                    min(left, longest, gate.longest_sleep),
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


async def _wait_in(
    loop: Any, steps: Steps[T], gate: Gate, deadline: float, abort: Abort | None
) -> T:
    place = Place(loop)
    sleeps = _sleeps(steps, gate, deadline, abort, place)
    try:
        sleep = next(sleeps)
        while True:
            woken = -1
            if sleep is not None:
                if loop is None:
                    raise RuntimeError("this call has to wait, and no asyncio loop is running")
                future = loop.create_future()
                place.future = future if place.is_waiting_its_turn else None
                woken = await watcher.sleep(*sleep, loop, future)
            elif isinstance(loop, Hub):
                let_greenlets_run()
            else:
                await watcher.let_tasks_run()
            sleep = sleeps.send(woken)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        sleep = None  # A traceback would keep the memory.
        try:
            sleeps.close()
            place.leave()
        finally:  # After a Ctrl-C the rest of the line would wait for ever.
            place.leave()


def run(steps: Steps[T], timeout: float | None, abort: Abort | None) -> T:
    deadline = deadline_for(timeout, abort)
    sleeps: Any = steps
    try:
        gate = next(steps)
        # A call that is not meant to wait may be made where other greenlets must not come in.
        if "greenlet" not in modules or deadline <= monotonic() or not (hub := current_hub()):
            sleeps = _sleeps(steps, gate, deadline, abort, None)
            woken = core.sleep(*next(sleeps))
            while True:
                woken = core.sleep(*sleeps.send(woken))
        _wait_in(hub, steps, gate, deadline, abort).send(None)
        raise AssertionError("a hub never suspends a coroutine")
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        sleeps.close()
        steps.close()


async def run_async(steps: Steps[T], timeout: float | None, abort: Abort | None) -> T:
    await watcher.let_tasks_run()
    deadline = deadline_for(timeout, abort)
    try:
        gate = next(steps)
        return await _wait_in(watcher.running_loop(), steps, gate, deadline, abort)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        steps.close()
