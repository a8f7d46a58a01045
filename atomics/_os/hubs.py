"""The hubs of gevent and eventlet, made to look like an asyncio loop.

So one coroutine serves both tasks and greenlets. Awaiting a hub's future switches to the hub, and
never suspends the coroutine.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

# Collecting a suspended greenlet would run its `finally` blocks.
left_behind: list[object] = []


class Hub:
    """A forked child makes a new one. The old one is then closed, and wakes no greenlet."""

    def __init__(self, hub: Any) -> None:
        self.getcurrent = sys.modules["greenlet"].getcurrent
        self.hub = hub
        self.slice_ends = 0.0
        self._pid = os.getpid()

    def is_running(self) -> bool:
        """Whether the caller is the hub itself, as it is in callbacks and most signal handlers."""
        raise NotImplementedError

    def is_closed(self) -> bool:
        return self._pid != os.getpid()

    def create_future(self) -> Wakeup:
        return Wakeup(self)

    def call_later(self, seconds: float, callback: Callable[..., object], *args: Any) -> Any:
        raise NotImplementedError

    def call_soon_threadsafe(self, callback: Callable[..., object], *args: Any) -> None:
        raise NotImplementedError

    def pause(self, seconds: float) -> None:
        wakeup = Wakeup(self)
        timer = self.call_later(seconds, wakeup.set_result, 0)
        try:
            wakeup.wait()
        finally:
            timer.cancel()


class Wakeup:
    """A future that one greenlet waits for."""

    __slots__ = ("_hub", "_result", "_sleeper")

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._result: int | None = None
        self._sleeper: Any = None

    def get_loop(self) -> Hub:
        return self._hub

    def done(self) -> bool:
        """Waking is safe to repeat, and has to be if a signal handler has cut it short."""
        return False

    def set_result(self, result: int) -> None:
        if self._result is None:
            self._result = result
        if self._hub.is_running():
            self._resume()
        else:
            self._hub.call_soon_threadsafe(self._resume)

    def _resume(self) -> None:
        if self._hub.is_closed():  # As with a thread, the call goes on in the parent alone.
            left_behind.append(self._sleeper)
        elif self._sleeper is not None:
            self._sleeper.switch()

    def wait(self) -> int:
        try:
            self._sleeper = self._hub.getcurrent()
            while self._result is None:
                self._hub.hub.switch()
            return self._result
        finally:
            self._sleeper = None

    def __await__(self) -> Generator[Any, None, int]:
        yield from ()
        return self.wait()


class _GeventTimer:
    __slots__ = ("cancel",)

    def __init__(self, timer: Any) -> None:
        self.cancel = timer.close


class GeventHub(Hub):
    def is_running(self) -> bool:
        return self.getcurrent() is self.hub

    def call_later(self, seconds: float, callback: Callable[..., object], *args: Any) -> Any:
        timer = self.hub.loop.timer(seconds)
        timer.start(callback, *args, update=True)
        return _GeventTimer(timer)

    def call_soon_threadsafe(self, callback: Callable[..., object], *args: Any) -> None:
        with suppress(AttributeError, ValueError):  # The hub has been destroyed.
            self.hub.loop.run_callback_threadsafe(callback, *args)


_ONE = (1).to_bytes(8, sys.byteorder)


class _Closing:
    file: Any

    def __del__(self) -> None:
        self.file.close()


class EventletHub(Hub):
    """Its hub has no way in for other threads, so it listens to a descriptor of ours."""

    def __init__(self, hub: Any) -> None:
        super().__init__(hub)
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self.doorbell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._file = open(self.doorbell, "wb", buffering=0)  # noqa: SIM115
        # A hub is never collected, but what it has beside it in its thread is.
        sys.modules["eventlet.hubs"]._threadlocal._atomics_doorbell = closing = _Closing()
        closing.file = self._file
        hub.mark_as_reopened(self.doorbell)
        hub.add(hub.READ, self.doorbell, self._make_calls, lambda error: None, None)

    def _make_calls(self, _: int) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self.doorbell)
        # A greenlet's exception comes out of the switch to it, and would end this listener.
        while self._calls:
            callback, args = self._calls[0]
            self.call_later(0, callback, *args)
            self._calls.popleft()

    def is_running(self) -> bool:
        return self.getcurrent() is self.hub.greenlet

    def call_later(self, seconds: float, callback: Callable[..., object], *args: Any) -> Any:
        return self.hub.schedule_call_global(seconds, callback, *args)

    def call_soon_threadsafe(self, callback: Callable[..., object], *args: Any) -> None:
        self._calls.append((callback, args))
        if not self.is_closed():
            with suppress(ValueError):  # Its thread has ended.
                self._file.write(_ONE)

    def part_from_parent(self) -> None:
        """A forked child would otherwise answer its parent's doorbell."""
        self.hub.listeners[self.hub.READ].pop(self.doorbell, None)
        self._file.close()
        left_behind.append(self)
