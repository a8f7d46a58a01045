"""A parcel of any size through a small ring, a piece at a time."""

from __future__ import annotations

import queue
from collections import deque

from ..._channels.ring.consumer import Consumer
from ..._channels.ring.producer import Producer
from ..._channels.ring.ring import Ring
from ..._codec.message import Parcel
from ..._errors import PeerLost
from ..._os import folder, room
from ..._os.native import core

# This is just too short for a copy to release the GIL, which takes 5 ms to win back from a busy
# thread.
PIECE_BYTES = 127 << 10
_PIECES_PER_RING = 6
# With two rings a worker, this keeps even a pool of one under 2 MiB.
RING_BYTES = 768 << 10
_LEAST_RING_BYTES = 48 << 10
# The rest of the free shared memory is left to the program.
_SHARE_FOR_RINGS = 1 / 4


def ring_bytes(workers: int) -> int:
    affordable = room.measure(folder.path()).free * _SHARE_FOR_RINGS / (2 * workers)
    return int(max(_LEAST_RING_BYTES, min(RING_BYTES, affordable)))


class Outgoing:
    def __init__(self, parcel: Parcel, ring: Ring) -> None:
        step = min(PIECE_BYTES, ring.capacity_bytes // _PIECES_PER_RING)
        self._pieces = deque(
            memoryview(part)[start : start + step]
            for part in parcel.parts
            for start in range(0, len(part), step)
        )

    @property
    def done(self) -> bool:
        return not self._pieces

    def step(self, end: Producer, timeout: float | None) -> None:
        end.put(self._pieces[0], timeout)
        self._pieces.popleft()


class Incoming:
    """A message that there is no memory for is still read to its end, to keep the ring in step."""

    def __init__(self, size: int) -> None:
        self._size, self._received = size, 0
        self._content: bytearray | None
        try:
            self._content = core.blank(size)
        except MemoryError:
            self._content = None

    @property
    def done(self) -> bool:
        return self._received >= self._size

    def step(self, end: Consumer, timeout: float | None) -> None:
        with end.borrow(timeout) as piece:
            start, self._received = self._received, self._received + len(piece)
            if self._content is not None:
                memoryview(self._content)[start : self._received] = piece

    def content(self) -> bytearray:
        if self._content is None:
            raise MemoryError(f"this process has no memory for a message of {self._size} bytes")
        return self._content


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
