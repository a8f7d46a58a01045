"""Queues that follow the standard library's rules. They have no pipe and no feeder thread."""

from __future__ import annotations

import queue
import traceback
from functools import cached_property
from multiprocessing import queues as standard
from typing import Any, NoReturn

from .._channels.queue.queue import Queue as SharedQueue
from .._codec.message import pack
from .._errors import OwnerDied
from .._sync.semaphore import Semaphore
from .._values.counter import Counter
from ._mirror import in_module
from ._reader import Reader
from ._state import TupleState

_public = in_module("queues")

_put, _get = SharedQueue.put, SharedQueue.get
_PLENTY = 2**62
_LOOK_EVERY_SECONDS = 0.3


def _pickling_error(obj: object) -> Exception | None:
    try:
        pack(obj)
    except Exception as error:
        return error
    return None


@_public
class Queue(TupleState, SharedQueue, standard.Queue):  # type: ignore[misc, type-arg]
    """`put` pickles at once, and the message is in the queue when it returns."""

    # What goes on answering for a handle that has been closed.
    _remains: SharedQueue[Any] | None = None
    _has_put = False

    def __init__(self, maxsize: int = 0, *, ctx: object = None) -> None:
        super().__init__(maxsize)

    def __getstate__(self) -> Any:
        (attributes,) = super().__getstate__()
        return ({name: attributes[name] for name in attributes.keys() - {"_has_put", "_reader"}},)

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:  # type: ignore[override]
        """Send the object. One that cannot be pickled is reported on stderr, and dropped."""
        self._has_put = True
        try:
            _put(self, obj, block, timeout)
        except queue.Full:
            raise
        except Exception:
            if self.closed or (error := _pickling_error(obj)) is None:
                raise
            self._on_queue_feeder_error(error, obj)

    def put_nowait(self, obj: Any) -> None:
        """As `put(obj, False)`."""
        self.put(obj, False)

    @staticmethod
    def _on_queue_feeder_error(error: Exception, obj: object) -> None:
        traceback.print_exception(error)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._plain())

    def _plain(self) -> SharedQueue[Any]:
        """Another handle, which stays open."""
        return self._remains or SharedQueue.__new__(SharedQueue)._bind_to(
            self._memory, self._origin
        )

    def close(self) -> None:
        """Make this handle's `put` and `get` raise ValueError."""
        self._remains = self._plain()
        super().close()

    def qsize(self) -> int:
        """How many messages wait. A snapshot."""
        return SharedQueue.qsize(self._remains or self)

    def empty(self) -> bool:
        """Whether no message waits. A snapshot."""
        if self._remains and self._has_put:
            raise OSError("handle is closed")
        return not self.qsize()

    def full(self) -> bool:
        """Whether `maxsize` messages wait. A snapshot."""
        return SharedQueue.full(self._remains or self)


@_public
class JoinableQueue(Queue, standard.JoinableQueue):  # type: ignore[misc, type-arg]
    """`join` raises OwnerDied if all that it waits for was taken by processes that have died."""

    def __init__(self, maxsize: int = 0, *, ctx: object = None) -> None:
        super().__init__(maxsize)
        # The unfinished tasks are those sent less those done, which no killed sender can falsify.
        self._done = Counter()
        self._known_sent = 0
        # Each `get` takes a permit as a block would, and `task_done` returns it.
        self._in_hand = Semaphore.__new__(Semaphore)
        self._in_hand._create(None, initial=_PLENTY.to_bytes(8, "little"))

    def get(self, block: bool = True, timeout: float | None = None) -> Any:  # type: ignore[override]
        """Return the next object, which is this process's task until `task_done`."""
        task = _get(self, block, timeout)
        self._in_hand._take(True)
        return task

    def get_nowait(self) -> Any:
        """As `get(False)`."""
        return self.get(False)

    def task_done(self) -> None:
        """Count one task as finished."""
        if not self._done.try_increment(1, limit=self._known_sent):
            self._known_sent = (self._remains or self)._sent()
            if not self._done.try_increment(1, limit=self._known_sent):
                raise ValueError("task_done() called too many times")
        self._in_hand.__exit__()

    def _lost(self) -> int:
        """How many tasks are unfinished, if the dead have them all; otherwise 0."""
        free, of_the_living, of_the_dead = self._in_hand._census()
        done_for_others = free + of_the_living + of_the_dead - _PLENTY
        unfinished = (self._remains or self)._sent() - self._done.value
        is_stuck = not of_the_living and not self.qsize()
        return unfinished if is_stuck and unfinished <= of_the_dead - done_for_others else 0

    def join(self) -> None:
        """Wait until every task that was put is done."""
        lost = 0
        while self._done.value < (sent := (self._remains or self)._sent()):
            if not self._done.wait_at_least(sent, _LOOK_EVERY_SECONDS):
                lost, before = self._lost(), lost
                if lost and lost == before:
                    raise OwnerDied(
                        f"{lost} task(s) will never be done, because the processes that took them "
                        "have died: call task_done() for each to go on without them"
                    )


class _ClosedQueue:
    def __getattr__(self, name: str) -> NoReturn:
        raise OSError("handle is closed")


@_public
class SimpleQueue(standard.SimpleQueue):  # type: ignore[type-arg]
    """An unbounded queue, whose `put` never waits for a receiver."""

    def __init__(self, *, ctx: object = None) -> None:
        self._queue: Any = SharedQueue()

    def __getstate__(self) -> Any:
        return (self._queue,)

    def __setstate__(self, state: Any) -> None:
        self._queue = state[0]

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._queue)

    def _is_ready(self) -> bool:
        return not self.empty()

    def _ready_gate(self) -> Any:
        return self._queue._ready_gate()

    def put(self, obj: Any) -> None:
        """Send the object."""
        self._queue.put(obj)

    def get(self) -> Any:
        """Wait for the next object, and return it."""
        return self._queue.get()

    def empty(self) -> bool:
        """Whether no message waits. A snapshot."""
        return bool(self._queue.empty())

    def close(self) -> None:
        """Make this handle's other methods raise OSError."""
        self._queue = _ClosedQueue()
