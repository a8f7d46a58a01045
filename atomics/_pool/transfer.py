"""A parcel of any size through a small ring, a chunk at a time."""

from __future__ import annotations

import queue
from collections import deque

from .._channels.ring.consumer import Consumer
from .._channels.ring.producer import Producer
from .._channels.ring.ring import Ring
from .._codec.message import Parcel
from .._errors import PeerLost
from .._os.native import core

# Just too short for a copy to release the GIL: beside a busy thread, winning it back takes 5 ms.
CHUNK_BYTES = 127 << 10


class Outgoing:
    def __init__(self, parcel: Parcel) -> None:
        self.chunks = deque(
            memoryview(part)[start : start + CHUNK_BYTES]
            for part in parcel.parts
            for start in range(0, len(part), CHUNK_BYTES)
        )

    @property
    def done(self) -> bool:
        return not self.chunks

    def step(self, end: Producer, timeout: float | None) -> None:
        end.put(self.chunks[0], timeout)
        self.chunks.popleft()


class Incoming:
    def __init__(self, size: int) -> None:
        self.content = core.blank(size)
        self._rest = memoryview(self.content)

    @property
    def done(self) -> bool:
        return not self._rest

    def step(self, end: Consumer, timeout: float | None) -> None:
        with end.borrow(timeout) as chunk:
            self._rest[: len(chunk)] = chunk
            self._rest = self._rest[len(chunk) :]


def empty_out(ring: Ring) -> None:
    """Discard what a dead worker's transfer left, so that its successor starts clean."""
    with ring.producer(), ring.consumer() as end:
        while True:
            try:
                end.get_nowait()
            except PeerLost:
                continue
            except queue.Empty:
                return
