"""Waiting until any of several objects is ready.

A shared object takes part through `_is_ready()` and `_ready_gate()`. Futures and descriptors ring
one bell that is private to the process, so that all waiting is on words.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, TypeVar

from .._naming import public
from .._os import greenlets
from .._os.descriptors import Descriptors
from .._os.native import core, ffi, lib
from . import drivers
from .drivers import Abort, deadline_for, run, run_async
from .gates import Gate, until
from .watcher import Watches, running_loop

T = TypeVar("T")

_BELL = core.Memory(ffi.buffer(lib.at_relay_bell(), 4), 0, 4)
_MOST_DESCRIPTOR = 2**31 - 1

# What to wait on instead, by the attribute that gives an object away.
_HINTS = {
    "consumer": "its consumer()",
    "subscriber": "a subscriber() of it",
    "sentinel": "its sentinel",
    "cr_frame": "a task made of it",
}


def _ring(future: object) -> None:
    core.ring_bell(_BELL, 0)


def _is_asyncio_future(item: object) -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio.isfuture(item)


def _is_future(item: object) -> bool:
    futures = sys.modules.get("concurrent.futures")
    return (futures is not None and isinstance(item, futures.Future)) or _is_asyncio_future(item)


def _is_watchable(item: object) -> bool:
    return hasattr(item, "_ready_gate") or hasattr(item, "fileno") or _is_future(item)


def _ring_when_done(future: Any, in_thread: bool) -> None:
    on_its_loop = _is_asyncio_future(future) and future.get_loop() is running_loop()
    if on_its_loop and in_thread:
        raise RuntimeError(
            "wait() would block the event loop that has to finish this future: use wait_async()"
        )
    if getattr(future, "_atomics_rings", False):  # Not every future lets a callback be removed.
        return
    if _is_asyncio_future(future) and not on_its_loop:
        future.get_loop().call_soon_threadsafe(future.add_done_callback, _ring)
    else:
        future.add_done_callback(_ring)
    future._atomics_rings = True


def _descriptor_of(item: Any) -> int:
    number = item.fileno() if hasattr(item, "fileno") else item
    if not isinstance(number, int) or isinstance(number, bool):
        hint = "".join(f": pass {what}" for key, what in _HINTS.items() if hasattr(type(item), key))
        raise TypeError(
            f"cannot wait on an object of type {type(item).__name__}{hint}. wait() takes "
            "consumers, subscribers, queues, flags and events of atomics, futures, descriptors "
            "and objects with fileno()"
        )
    if not 0 <= number <= _MOST_DESCRIPTOR:
        raise ValueError(f"cannot wait on {item!r}: it is closed, or not a descriptor")
    return number


class _Selection(Gate):
    """The objects of one call, and the gate at which all of them are watched."""

    __slots__ = ("_checks", "_descriptors", "_futures", "_shared", "in_thread", "longest_sleep")

    def __init__(self, objects: Iterable[Any], in_thread: bool, is_bounded: bool) -> None:
        if type(objects) is not list and _is_watchable(objects):
            # Iterating would take its messages or lines.
            raise TypeError(f"wait() takes a list of objects, not one {type(objects).__name__}")
        # Each object has either a function that says whether it is ready, or a descriptor.
        checks: list[tuple[Any, Callable[[], bool] | None, int]] = []
        shared, futures, numbers = [], [], []
        for item in objects:
            if type(item) is int and 0 <= item <= _MOST_DESCRIPTOR:
                numbers.append(item)
                checks.append((item, None, item))
            elif hasattr(item, "_ready_gate"):
                shared.append(item)
                checks.append((item, item._is_ready, -1))
            elif _is_future(item):
                futures.append(item)
                checks.append((item, item.done, -1))
            else:
                numbers.append(_descriptor_of(item))
                checks.append((item, None, numbers[-1]))
        if not checks and not is_bounded:
            raise ValueError("there is nothing to wait on, and no timeout or abort to end the wait")
        self._checks, self._shared, self._futures = checks, shared, futures
        self._descriptors = Descriptors(numbers) if numbers else None
        self.in_thread = in_thread

    def has_shared_objects(self) -> bool:
        return bool(self._shared)

    def has_only_descriptors(self) -> bool:
        return bool(self._descriptors and not self._shared and not self._futures)

    def ready(self, seconds: float = 0) -> list[Any]:
        readable = self._descriptors.readable(seconds) if self._descriptors else ()
        return [item for item, check, fd in self._checks if (check() if check else fd in readable)]

    def arm(self, may_wake_one: bool) -> Watches:
        watches: list[Any] = []
        self.longest_sleep = math.inf
        for item in self._shared:
            gate = item._ready_gate()
            watches += gate.arm(False)  # Taking nothing, we must not use up a rival's wake-up.
            if gate.longest_sleep < self.longest_sleep:
                self.longest_sleep = gate.longest_sleep
        if self._futures or self._descriptors or not watches:
            watches.insert(0, (_BELL, 0, core.arm(_BELL, 0, False)))
            for future in self._futures:
                _ring_when_done(future, self.in_thread)
            if self._descriptors:
                self._descriptors.ring_when_readable()
        return tuple(watches)


def _poll(selection: _Selection, deadline: float) -> list[Any]:
    """With no word to watch, the kernel can do the waiting without a thread in between."""
    while (left := deadline - monotonic()) > 0:
        if ready := selection.ready(min(left, drivers.RECHECK_SECONDS)):
            return ready
    return []


@public
def wait(
    objects: Iterable[T], timeout: float | None = None, *, abort: Abort | None = None
) -> list[T]:
    """Wait until any of the objects is ready, and return those that are, in the order given.

    It takes consumers, subscribers, queues, flags, events, futures, descriptors and anything with
    `fileno()`. An end that would raise Closed or PeerLost is ready. On timeout the list is empty.
    Nothing is taken from the objects.
    """
    deadline = deadline_for(timeout, abort)
    selection = _Selection(objects, True, timeout is not None or abort is not None)
    if (ready := selection.ready()) or deadline <= monotonic():
        return ready
    if abort is None and selection.has_only_descriptors() and greenlets.current_hub() is None:
        return _poll(selection, deadline)
    if selection.has_shared_objects() and (soon := core.spin_until(selection.ready)):
        return soon
    return run(until(selection.ready, selection), deadline - monotonic(), abort)


@public
async def wait_async(
    objects: Iterable[T], timeout: float | None = None, *, abort: Abort | None = None
) -> list[T]:
    """As `wait`, without blocking the event loop. Cancelling it cancels none of the objects."""
    selection = _Selection(objects, False, timeout is not None or abort is not None)
    return await run_async(until(selection.ready, selection), timeout, abort)
