"""Giving back the memory that a queue keeps for a stream, once the stream has stopped.

A get that empties a queue shrinks it, unless it has had to grow again just before. Nobody can tell
which message of a stream is the last, so one thread then watches such queues, while there are any.
"""

from __future__ import annotations

import time
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING

from ..._errors import Corrupt
from ..._os import background, program
from ..._os.exit import ExitHook
from ..._os.mutex import Mutex
from ..._os.native import lib, pointer

if TYPE_CHECKING:
    from .queue import Queue

REVIEW_SECONDS = 0.25
# A stream keeps its extent if at least this much of the extent's size passes between two reviews.
BUSY_SHARE = 1 / 4


class _Watch:
    def __init__(self, target: Queue) -> None:
        self.target = weakref.ref(target)
        self._sent_bytes = target._fill().sent_bytes

    def review(self) -> bool:
        """Whether to go on watching."""
        if (target := self.target()) is None:
            return False
        with suppress(ValueError, Corrupt):  # It has been closed, or is damaged.
            fill = target._fill()
            passed, self._sent_bytes = fill.sent_bytes - self._sent_bytes, fill.sent_bytes
            if passed >= BUSY_SHARE * fill.extent_bytes and fill.grown:
                lib.at_queue_keep(pointer(target))
                return True
            # This comes first, so that a get which we do not see asks for a new watch.
            target._lingering = False
            status = target._shrink(lib.AT_SHRINK_NOW)
            if status in (lib.AT_QUEUE_WAIT, lib.AT_QUEUE_BUSY) and target.empty():
                shrink_later(target)  # Someone had a lock, and may never finish.
        return False


_mutex = Mutex()
_watches: list[_Watch] = []


def _review_all() -> None:
    while True:
        time.sleep(REVIEW_SECONDS)
        over = [watch for watch in _watches.copy() if not watch.review()]
        with _mutex:
            _watches[:] = [watch for watch in _watches if watch not in over]
            if not _watches:
                return


def shrink_later(target: Queue) -> None:
    _exit_hook.install()
    watch = _Watch(target)
    with _mutex:
        try:
            if not _watches:
                background.start(_review_all)
        except RuntimeError:  # No thread can start, so the memory goes at once.
            target._shrink(lib.AT_SHRINK_NOW)
            return
        _watches.append(watch)
        target._lingering = True


def _watched() -> list[Queue]:
    return [target for watch in _watches.copy() if (target := watch.target()) is not None]


def _shrink_all() -> None:
    for target in _watched():
        target._lingering = False
        with suppress(ValueError):
            target._shrink(lib.AT_SHRINK_NOW)


def _forget_all() -> None:
    global _mutex
    for target in _watched():
        target._lingering = False
    _mutex = Mutex()
    _watches.clear()


_exit_hook = ExitHook(_shrink_all, priority=-50)
program.register_at_fork(after_in_child=_forget_all)
