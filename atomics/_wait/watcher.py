"""Sleeping on shared words from an event loop.

A few threads each sleep on many words, and only tell the loop that one has changed. The coroutine
itself then takes the message, lock or permit, so cancelling it loses nothing.
"""

from __future__ import annotations

import threading
import time
import types
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING

from .._memory.shared import after_close
from .._os import program
from .._os.mutex import Mutex
from .._os.native import core

if TYPE_CHECKING:
    from asyncio import Future

# A word, by its offset, and the value to sleep on. A word of 64 bits has the value in two halves.
Watch = tuple[core.Memory, int, int] | tuple[core.Memory, int, int, int]
Watches = tuple[Watch, ...]

WORDS_PER_THREAD = 127  # The kernel takes 128, and one is the thread's own bell.
MAX_THREADS = 12  # Words beyond their share make each sleep start threads of its own.
IDLE_SECONDS = 2.0  # A thread with nothing to watch ends after this long.
TURN_SECONDS = 0.00025  # Calls that never have to wait may keep the loop for this long.


def _wake(future: Future[int], index: int) -> None:
    if not future.done():
        future.set_result(index)


class _Watcher:
    """One thread and the words that it watches. `_lock` guards `sleepers`."""

    def __init__(self) -> None:
        self.sleepers: dict[Watch, dict[Future[int], int]] = {}
        self.holds_dropped_words = False
        self._bell = core.Memory(bytearray(8), 0, 8)
        threading.Thread(target=self._run, name="atomics-watcher", daemon=True).start()

    def add(self, watches: Watches, future: Future[int]) -> None:
        known = len(self.sleepers)
        for index, watch in enumerate(watches):
            self.sleepers.setdefault(watch, {})[future] = index
        if len(self.sleepers) > known:
            core.ring_bell(self._bell, 0)

    def discard(self, watches: Watches, future: Future[int]) -> None:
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
        with _lock:
            watches = tuple(self.sleepers)
            self.holds_dropped_words = False
        woken = core.sleep((own, *watches), IDLE_SECONDS) - 1
        with _lock:
            if woken < 0 and not core.stale((own, *watches)):  # Nothing has happened for a while.
                self._forget_closed_loops()
                if not self.sleepers:
                    with suppress(ValueError):  # An interrupt came before it was listed.
                        _watchers.remove(self)
                    return None
            ready = [(f, -1) for w in core.stale(watches) for f in self.sleepers.pop(w, ())]
            if woken >= 0:  # It was notified, though the word may be as it was.
                ready += self.sleepers.pop(watches[woken], {}).items()
            return ready

    def _run(self) -> None:
        while (ready := self._sleep_once()) is not None:
            while ready:
                future, index = ready.pop(0)
                with suppress(RuntimeError):  # Its loop has closed.
                    future.get_loop().call_soon_threadsafe(_wake, future, index)


_lock = Mutex()
_watchers: list[_Watcher] = []


def _forget_threads() -> None:
    global _lock
    _lock = Mutex()
    _watchers.clear()


program.register_at_fork(after_in_child=_forget_threads)


def _watcher_for(watches: Watches) -> _Watcher:
    for watcher in _watchers:
        new = sum(watch not in watcher.sleepers for watch in watches)
        if not new or not watcher.sleepers or len(watcher.sleepers) + new <= WORDS_PER_THREAD:
            return watcher
    if len(_watchers) < MAX_THREADS:
        _watchers.append(_Watcher())
    return min(_watchers, key=lambda watcher: len(watcher.sleepers))


async def sleep(watches: Watches, seconds: float) -> int:
    """The awaitable twin of core.sleep. With nothing to watch it only takes turns."""
    if not watches:
        await take_turns()
        return -1
    import asyncio  # It is slow to import.

    loop = asyncio.get_running_loop()
    future: Future[int] = loop.create_future()
    with _lock:
        watcher = _watcher_for(watches)
        watcher.add(watches, future)
    timer = loop.call_later(seconds, _wake, future, -1)
    try:
        return await future
    finally:
        timer.cancel()
        with _lock:
            watcher.discard(watches, future)
        del watches  # A traceback would keep the memory.


def release_dropped_words() -> None:
    """Let the threads drop the memory of awaits that have ended, so that closing frees it."""
    for watcher in tuple(_watchers):
        deadline = time.monotonic() + 0.1
        while watcher.holds_dropped_words and time.monotonic() < deadline:
            time.sleep(0.0001)


after_close.append(release_dropped_words)


class _Turn(threading.local):
    ends = 0.0


_turn = _Turn()


@types.coroutine
def take_turns() -> Generator[None, None, None]:
    """Let the loop's other tasks run now and then, also if no call ever has to wait."""
    if time.monotonic() > _turn.ends:
        yield
        _turn.ends = time.monotonic() + TURN_SECONDS
