"""How the parent's threads, greenlets and coroutines wait for the pool's thread.

threading.Condition takes and frees its lock in Python code, where a Ctrl-C would leave it locked.
The drivers of _wait/ sleep in the kernel, which under gevent would stop the pool's own greenlet.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from .._os.mutex import Mutex
from .._values.abort import AbortFlag
from .._wait.drivers import RECHECK_SECONDS

if TYPE_CHECKING:
    from asyncio import Future

_ABORT_CHECK_SECONDS = 0.01


def _wake(future: Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def wake_from_thread(future: Future[None], *_: object) -> None:
    with suppress(RuntimeError):  # Its loop has closed.
        future.get_loop().call_soon_threadsafe(_wake, future)


class Condition(Mutex):  # type: ignore[misc]
    """`ready` is called with the lock held, and the wait returns at once if it gives true."""

    wakers: dict[Callable[[], object], None] | None = None

    def notify_all(self) -> None:
        with self:
            wakers, self.wakers = self.wakers, None
            for wake in [*(wakers or ())]:
                wake()

    def _next_sleep(
        self, ready: Callable[[], object], wake: Callable[[], object], abort: AbortFlag | None
    ) -> float:
        """0 if it is ready. Sleeps are short, because a signal for another thread ends none."""
        if abort is not None:
            abort.check()
        with self:
            if ready():
                return 0
            if self.wakers is None:
                self.wakers = {}
            self.wakers[wake] = None
        return RECHECK_SECONDS if abort is None else _ABORT_CHECK_SECONDS

    def _forget(self, wake: Callable[[], object]) -> None:
        if wakers := self.wakers:
            wakers.pop(wake, None)

    def wait_until(
        self,
        ready: Callable[[], object],
        deadline: float = math.inf,
        abort: AbortFlag | None = None,
    ) -> bool:
        while True:
            sleeper = threading.Lock()
            sleeper.acquire()
            wake = sleeper.release
            try:
                if not (span := self._next_sleep(ready, wake, abort)):
                    return True
                if (left := deadline - monotonic()) <= 0:
                    return False
                sleeper.acquire(True, min(left, span))
            finally:
                self._forget(wake)

    async def wait_until_async(
        self,
        ready: Callable[[], object],
        deadline: float = math.inf,
        abort: AbortFlag | None = None,
    ) -> bool:
        from asyncio import get_running_loop  # It is slow to import.

        loop = get_running_loop()
        while True:
            woken, timer = loop.create_future(), None
            wake = partial(wake_from_thread, woken)
            try:
                if not (span := self._next_sleep(ready, wake, abort)):
                    return True
                if (left := deadline - monotonic()) <= 0:
                    return False
                timer = loop.call_later(min(left, span), _wake, woken)
                await woken
            finally:
                self._forget(wake)
                if timer is not None:
                    timer.cancel()
