"""What a pool's parent and workers share, and what they say to each other."""

from __future__ import annotations

from typing import NamedTuple

from .._channels.queue.queue import Queue
from .._channels.ring.ring import Ring
from .._codec.message import Delivery, Message, Parcel, as_parcel
from .board import Board

# With two rings a worker, these keep even a pool of one under 2 MiB.
TICKETS_BYTES = 192 << 10
REPORTS_BYTES = 192 << 10
RING_BYTES = 768 << 10
# Larger messages go through the rings, so that the queues always hold a good many.
INLINE_BYTES = 16 << 10

# A task's round trip is three wake-ups in a row, which an ordinary spin would not outlast.
EXTRA_SPIN_NS = 80_000

# A message as it stands in a ticket or report: a pickle, a whole parcel, or the size of a parcel
# that follows through a ring.
Payload = bytes | bytearray | int

# A ticket is (task, slot, whether to report its start, payload).
# A report is (kind, seat, task, detail), with these kinds and details:
(
    ENDED,  # (payload, None) for a result; (payload, Failure) for an exception
    STARTED,  # when
    FLAGGED,  # the task's AbortFlag
    WANTS,  # None: the task is large, so send it
    MOVED,  # None: a ring has room or data
    HELLO,  # the worker's token and parent pid; the answer is an empty message in its inbox
    READY,  # None, or the Failure of the initializer
    RETIRING,  # None
    POKE,  # None: from the parent's other threads
) = range(9)


class Channels(NamedTuple):
    tickets: Queue
    reports: Queue
    board: Board

    @classmethod
    def create(cls, seats: int) -> Channels:
        tickets = Queue(capacity_bytes=TICKETS_BYTES)
        return cls(tickets, Queue(capacity_bytes=REPORTS_BYTES), Board(seats))


class Link(NamedTuple):
    """One worker's view of the pool."""

    channels: Channels
    seat: int
    inbox: Ring
    outbox: Ring
    max_tasks: int | None

    @property
    def pin_owner(self) -> str:
        """Keeps the shared objects in this seat's results. The parent holds those in tasks."""
        return self.outbox._id

    def open_parcel(self, content: bytearray) -> object:
        return Delivery(content, self.pin_owner).unpack()


def enclose(message: Message) -> tuple[Payload, Parcel | None]:
    """The payload for a message, and the parcel that must last until it has been opened."""
    if isinstance(message, bytes) and len(message) <= INLINE_BYTES:
        return message, None
    parcel = as_parcel(message)
    return parcel.size if parcel.size > INLINE_BYTES else bytearray().join(parcel.parts), parcel
