"""A queue's `_reader`, which is private, and yet programs give it to `connection.wait`."""

from __future__ import annotations

import threading
import weakref
from multiprocessing import Pipe
from typing import Any

from .._channels.queue.queue import Queue
from .._os.greenlets import one_at_a_time
from .._os.mutex import Mutex
from .._os.program import getpid
from .._wait.drivers import run
from .._wait.gates import until

# A thread that watches for a reader notices this soon that the reader has been dropped.
_WATCH_SECONDS = 0.2


def _becomes_ready(queue: Queue[Any], timeout: float | None) -> bool:
    return run(until(queue._is_ready, queue._ready_gate()), timeout, None)


def _watch(reference: weakref.ref[Reader], queue: Queue[Any]) -> None:
    while reference() is not None and not _becomes_ready(queue, _WATCH_SECONDS):
        pass
    if (reader := reference()) is not None:
        with reader._lock, one_at_a_time(reader._lock):
            reader._is_watched = False
            reader._refresh()


class Reader:
    """Its descriptor becomes readable when a message waits. Each `fileno` or `recv` resets it."""

    _is_watched: bool

    def __init__(self, queue: Queue[Any]) -> None:
        self._queue, self._pid = queue, 0

    def _refresh(self) -> None:
        while self._signal.poll():
            self._signal.recv_bytes()
        if self._queue._is_ready():
            self._signaller.send_bytes(b"")
        elif not self._is_watched:
            self._is_watched = True
            arguments = weakref.ref(self), self._queue
            threading.Thread(target=_watch, args=arguments, daemon=True).start()

    def fileno(self) -> int:
        if self._pid != getpid():
            self._signal, self._signaller = Pipe(duplex=False)
            self._lock, self._is_watched = Mutex(), False
            self._pid = getpid()
        with self._lock, one_at_a_time(self._lock):
            self._refresh()
        return self._signal.fileno()

    def poll(self, timeout: float | None = 0.0) -> bool:
        return _becomes_ready(self._queue, timeout)

    def recv(self) -> Any:
        message = self._queue.get()
        if self._pid:
            self.fileno()
        return message

    def close(self) -> None:
        """Programs call this to end a feeder thread, and there is none."""
