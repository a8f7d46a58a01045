"""Sleeping on shared words from an event loop, or from a hub of greenlets that stands in for one.

A few threads each sleep on many words, and only tell the loop that one has changed. The coroutine
itself then takes the message, lock or permit, so cancelling it loses nothing.
"""

from __future__ import annotations

import sys
import threading
import time
import types
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from .._memory.shared import after_close
from .._os import greenlets, program
from .._os.mutex import Mutex
from .._os.native import core

if TYPE_CHECKING:
    from asyncio import Future

# A word, by its offset, and the value to sleep on. A word of 64 bits has the value in two halves.
Watch = tuple[core.Memory, int, int] | tuple[core.Memory, int, int, int]
Watches = tuple[Watch, ...]

WORDS_PER_THREAD = 127  # The kernel takes 128, and one is the thread's own bell.
MAX_THREADS = 12  # Words beyond their share make each sleep start threads of its own.
_SPARE_WORDS = 1000
IDLE_SECONDS = 2.0  # A thread with nothing to watch ends after this long.


def running_loop() -> Any:
    """None outside asyncio, where a coroutine works as long as it need not wait."""
    try:
        return sys.modules["asyncio"].get_running_loop()
    except (KeyError, RuntimeError):
        return None


def wake(future: Future[Any], index: int) -> None:
    if not future.done():
        future.set_result(index)


def wake_from_thread(future: Future[Any], index: Any = -1) -> None:
    with suppress(RuntimeError):  # Its loop has closed.
        future.get_loop().call_soon_threadsafe(wake, future, index)


class PrivateBell(core.Memory):
    """A bell that only this process rings. The ringer wakes coroutines, so no thread watches it."""

    __slots__ = ("sleepers",)
    sleepers: dict[Future[int], None]

    @classmethod
    def make(cls) -> Self:
        bell = cls(bytearray(8), 0, 8)
        bell.sleepers = {}
        return bell

    def arm(self) -> Watches:
        return ((self, 0, core.arm(self, 0, False)),)

    def ring(self) -> None:
        core.ring_bell(self, 0)
        for future in [*self.sleepers]:
            wake_from_thread(future, 0)


class _Watcher:
    """One thread and the words that it watches."""

    # eventlet replaces each lock that it finds in a __dict__ with one that threads cannot share.
    __slots__ = ("_bell", "_has_retired", "_lock", "holds_dropped_words", "sleepers")

    def __init__(self) -> None:
        self.sleepers: dict[Watch, dict[Future[int], int]] = {}
        self.holds_dropped_words = self._has_retired = False
        self._bell, self._lock = core.Memory(bytearray(8), 0, 8), Mutex()
        greenlets.start_real_thread(self._run, "atomics-watcher")

    def add(self, watches: Watches, future: Future[int]) -> bool:
        """False if the thread has retired."""
        with self._lock:
            if self._has_retired:
                return False
            known = len(self.sleepers)
            for index, watch in enumerate(watches):
                self.sleepers.setdefault(watch, {})[future] = index
            if len(self.sleepers) > known:
                core.ring_bell(self._bell, 0)
            return True

    def discard(self, watches: Watches, future: Future[int]) -> None:
        with self._lock:
            for watch in watches:
                futures = self.sleepers.get(watch, {})
                if futures.pop(future, None) is not None and not futures:
                    del self.sleepers[watch]
                    self.holds_dropped_words = True
                    core.ring_bell(self._bell, 0)

    def _forget_closed_loops(self) -> None:
        for watch, futures in list(self.sleepers.items()):
            if all(future.get_loop().is_closed() for future in list(futures)):
                self.sleepers.pop(watch, None)

    def _sleep_once(self) -> list[tuple[Future[int], int]] | None:
        """The futures to wake, or None if the thread has retired."""
        own = (self._bell, 0, core.arm(self._bell, 0, False))
        with self._lock:
            watches = tuple(self.sleepers)
            self.holds_dropped_words = False
        woken = core.sleep((own, *watches), IDLE_SECONDS) - 1
        with self._lock:
            if woken < 0 and not core.stale((own, *watches)):  # Nothing has happened for a while.
                self._forget_closed_loops()
                if not self.sleepers:
                    self._has_retired = True
                    _forget(self)
                    return None
            ready = [(f, -1) for w in core.stale(watches) for f in self.sleepers.pop(w, ())]
            if woken >= 0:  # It was notified, though the word may be as it was.
                ready += self.sleepers.pop(watches[woken], {}).items()
            return ready

    def _run(self) -> None:
        while (ready := self._sleep_once()) is not None:
            ready.reverse()
            while ready:
                wake_from_thread(*ready.pop())


_watchers: list[_Watcher] = []
program.register_at_fork(after_in_child=_watchers.clear)


def _forget(watcher: _Watcher) -> None:
    with suppress(ValueError):  # An interrupt came before it was listed.
        _watchers.remove(watcher)


def can_spare(watch: Watch) -> bool:
    """Whether watching this word too leaves room for the words that have to be watched."""
    running = _watchers.copy()
    is_known = any(watch in watcher.sleepers for watcher in running)
    return is_known or sum(len(watcher.sleepers) for watcher in running) < _SPARE_WORDS


def _watcher_for(watches: Watches) -> _Watcher:
    running = _watchers.copy()
    for watcher in running:
        new = sum(watch not in watcher.sleepers for watch in watches)
        if not new or not watcher.sleepers or len(watcher.sleepers) + new <= WORDS_PER_THREAD:
            return watcher
    if len(running) >= MAX_THREADS:
        return min(running, key=lambda watcher: len(watcher.sleepers))
    _watchers.append(watcher := _Watcher())
    return watcher


async def sleep(watches: Watches, seconds: float, loop: Any, future: Future[int]) -> int:
    """The awaitable twin of core.sleep. Setting the future's result also ends it."""
    bell = watcher = timer = None
    try:
        if watches and isinstance(watches[0][0], PrivateBell):
            bell = watches[0][0]
            bell.sleepers[future] = None
            if core.stale(watches[:1]):
                return 0
            watches = watches[1:]
        while watches:
            if (watcher := _watcher_for(watches)).add(watches, future):
                break
            _forget(watcher)
        timer = loop.call_later(seconds, wake, future, -1)
        return await future
    finally:
        if timer is not None:
            timer.cancel()
        if bell is not None:
            bell.sleepers.pop(future, None)
        if watcher is not None:
            watcher.discard(watches, future)
        del watches  # A traceback would keep the memory.


def release_dropped_words() -> None:
    """Let the threads drop the memory of awaits that have ended, so that closing frees it."""
    for watcher in tuple(_watchers):
        deadline = time.monotonic() + 0.1
        while watcher.holds_dropped_words and time.monotonic() < deadline:
            greenlets.sleep_without_switching(0.0001)


after_close.append(release_dropped_words)


class _Slice(threading.local):
    ends = 0.0


_slice = _Slice()


@types.coroutine
def let_tasks_run() -> Generator[None, None, None]:
    """Let the loop's other tasks run now and then, also if no call ever has to wait."""
    if time.monotonic() > _slice.ends:
        yield
        _slice.ends = time.monotonic() + greenlets.SLICE_SECONDS
