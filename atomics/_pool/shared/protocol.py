"""What a pool's parent and workers share, and what they say to each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._channels.queue.queue import Queue
from ..._channels.ring.ring import Ring
from ..._codec.message import Delivery, Message, Parcel, as_parcel
from ..._memory.shared_folder import SharedFolder
from ..._os.native import core
from .board import Board, WorkerWords
from .memory import MemoryLimit
from .recurring import Loaded

QUEUE_BYTES = 192 << 10
# Larger messages go through the rings, so that the queues always hold a good many.
INLINE_BYTES = 16 << 10

# A task's round trip is three wake-ups in a row, which an ordinary spin would not outlast.
EXTRA_SPIN_NS = 80_000

# A stream may run this far ahead of its reader. An item counts 1, and also 1 for each
# STREAM_UNIT_BYTES. With less, the threads would spend their time taking turns.
STREAM_WINDOW, STREAM_UNIT_BYTES = 1024, 4096

# A message as it stands in an offer or report: a pickle, a whole parcel, or the size of a parcel
# that follows through a ring.
Payload = bytes | bytearray | int

# An offer is (task, slot, mode, whether to report its start, payload), with these modes:
(
    CALL,
    STREAM,
    CHUNK,
    WAKE_WORKER,  # It wakes a worker to look for addressed tasks, and counts its hops.
) = range(4)
Offer = tuple[int, int, int, bool, Payload]

# A report is (kind, worker, task, detail). The detail of these kinds is a payload of:
(
    RESULT,  # the task's result
    ITEM,  # the next item of a stream, or result of a chunk
    FAILED,  # the task's Failure
    ITEM_FAILED,  # the Failure of a chunk's next item
    HELLO,  # the worker's token
    CANNOT_START,  # the Failure of the script or the initializer. The task is 1 if it will stay.
    # The detail of these is:
    SMALL_ITEM,  # the pickle of a stream's next item, which is handed over with those around it
    RECORDS,  # the journal of a chunk
    STARTED,  # the time
    FLAGGED,  # the task's AbortFlag
    WANTS,  # None. The task is large, so send it.
    WANTS_FUNCTION,  # None. Hand over the function of this chunk's map.
    WANTS_JOBS,  # None. Send the pickle of the ids of the maps that have not ended.
    ASKS,  # None. Send the offer of an addressed task that is no later than this one, or b"".
    MOVED,  # None. A ring has room or data.
    DENIED,  # a segment's id and a uid. The worker has dropped root, so let it in, and answer.
    READY,  # the globals that the initializer has assigned
    RETIRING,  # None
    WAKE_MANAGER,  # None. It comes from the parent's other threads.
) = range(19)

# In ASKS, this stands for any task, provided that no offer waits.
WHEN_IDLE = 1 << 62


class Channels(NamedTuple):
    offers: Queue[Any]
    reports: Queue[Any]
    board: Board

    @classmethod
    def create(cls, workers: int) -> Channels:
        offers, reports = (Queue(capacity_bytes=QUEUE_BYTES) for _ in range(2))
        return cls(offers, reports, Board(workers))


class Link(NamedTuple):
    """One worker's view of the pool."""

    channels: Channels
    worker: int
    inbox: Ring
    outbox: Ring
    max_tasks: int | None
    max_memory: int | None
    # These are in its environment, but libraries that it has inherited have not seen them.
    thread_variables: dict[str, str]
    # With this, a result is pickled without cloudpickle, and this gives the error if that fails.
    unpicklable_result: Callable[[Exception, object], Exception] | None

    def memory_limit(self) -> MemoryLimit | None:
        limit = self.max_memory
        return None if limit is None else MemoryLimit(self.channels.board, self.worker, limit)

    def pin_folder(self) -> SharedFolder:
        """This keeps the shared objects in its results. The parent holds those in tasks."""
        return SharedFolder(
            self.outbox._id, WorkerWords(self.channels.board, self.worker).folder_names()
        )

    def load_report(self, payload: bytes | bytearray) -> Any:
        if type(payload) is bytes:
            return core.unpickle(payload, [], Loaded())
        return Delivery(payload, self.pin_folder()).unpack(Loaded())  # type: ignore[arg-type]


def flatten(message: Message) -> bytes | bytearray:
    """A copy of the message in one piece. A parcel has to last until that has been loaded."""
    return message if isinstance(message, bytes) else bytearray().join(message.parts)


def enclose(message: Message) -> tuple[Payload, Parcel | None]:
    """The payload for a message, and the parcel that has to last until it has been loaded."""
    if isinstance(message, bytes) and len(message) <= INLINE_BYTES:
        return message, None
    parcel = as_parcel(message)
    return parcel.size if parcel.size > INLINE_BYTES else flatten(parcel), parcel
