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
from .._memory.header import Traits
from .._os.program import getpid
from .._values.atomic import Atomic
from .._values.counter import Counter
from ._locks import disown_at_exit
from ._mirror import Namesake, in_module
from ._reader import Reader
from ._state import TupleState

_public = in_module("queues")

_put, _get = SharedQueue.put, SharedQueue.get
_LOOK_EVERY_SECONDS = 0.3
_SIMPLE_QUEUE_BYTES = 1 << 20


def _pickling_error(obj: object) -> Exception | None:
    try:
        pack(obj)
    except Exception as error:
        return error
    return None


@_public
class Queue(TupleState, SharedQueue, standard.Queue):  # type: ignore[misc, type-arg]
    """`put` pickles at once, and the message is in the queue when it returns."""

    # `close` is a mark for one process, since threads and later children may go on using the queue.
    _closed_in = 0
    _has_put = False
    # A subclass may use these attributes.
    closed = False
    maxsize = 0
    # Programs tell a queue from a list of jobs by this.
    __iter__ = __aiter__ = None  # type: ignore[assignment]

    def __init__(self, maxsize: int = 0, *, ctx: object = None) -> None:
        super().__init__(maxsize)
        self.maxsize, self._maxsize = max(maxsize, 0), maxsize if maxsize > 0 else 2**31 - 1

    def __getstate__(self) -> Any:
        (attributes,) = super().__getstate__()
        local = {"_closed_in", "_has_put", "_reader"}
        return ({name: attributes[name] for name in attributes.keys() - local},)

    @property
    def _closed(self) -> bool:
        return self._closed_in == getpid()

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:  # type: ignore[override]
        """Send the object. One that cannot be pickled is reported on stderr, and dropped."""
        if self._closed_in and self._closed:
            raise ValueError(f"{self!r} is closed")
        self._has_put = True
        try:
            _put(self, obj, block, timeout)
        except queue.Full:
            raise
        except Exception:
            if (error := _pickling_error(obj)) is None:
                raise
            self._on_queue_feeder_error(error, obj)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:  # type: ignore[override]
        """Return the next object. Raises queue.Empty on timeout."""
        if self._closed_in and self._closed:
            raise ValueError(f"{self!r} is closed")
        return _get(self, block, timeout)

    @staticmethod
    def _on_queue_feeder_error(error: Exception, obj: object) -> None:
        traceback.print_exception(error)

    @cached_property
    def _reader(self) -> Reader:
        # A handle of its own does not keep this object alive.
        return Reader(SharedQueue.__new__(SharedQueue)._bind_to(self._memory, self._origin))

    def close(self) -> None:
        """Make this process's later calls of `put` and `get` raise ValueError."""
        self._closed_in = getpid()

    def join_thread(self) -> None:
        """Returns at once, since a message is in the queue when `put` returns."""
        assert self._closed, f"{self!r} is not closed"

    def empty(self) -> bool:
        """Whether no message waits. A snapshot."""
        if self._closed_in and self._closed and self._has_put:
            raise OSError("handle is closed")
        return not self.qsize()


@_public
class JoinableQueue(Queue, standard.JoinableQueue):  # type: ignore[misc, type-arg]
    """`join` raises OwnerDied if all that it waits for was taken by processes that were killed."""

    def __init__(self, maxsize: int = 0, *, ctx: object = None) -> None:
        super().__init__(maxsize)
        # The unfinished tasks are those sent less those done, which no killed sender can falsify.
        self._tasks_done = Counter()
        self._known_sent = 0
        self._losses_made_good = Atomic()

    def _configure(self, traits: Traits) -> None:
        """A process that exits normally may have passed its tasks on, and so loses none."""
        super()._configure(traits)
        self._counts_tasks = True
        disown_at_exit(self)

    def _note_burial(self, was_in_hand: bool) -> None:
        self._note_loss()
        if not was_in_hand:
            self._end_task()

    def task_done(self) -> None:
        """Count one task as finished."""
        # Counting first is quicker than a limit, and is undone only after a mistake.
        if (done_before := next(self._tasks_done)) >= self._known_sent:
            self._known_sent = self._count_ever_put()
            if done_before >= self._known_sent:
                self._tasks_done.increment(-1)
                raise ValueError("task_done() called too many times")
        self._end_task()

    def _lost(self) -> int:
        """How many tasks are unfinished, if some were lost and no live process has any."""
        sent, fill = self._count_ever_put(), self._fill()
        is_stuck = not (fill.messages or fill.borrowed or fill.claims)
        has_lost = fill.losses > self._losses_made_good.load()
        return max(sent - self._tasks_done.value, 0) if is_stuck and has_lost else 0

    def join(self) -> None:
        """Wait until every task that was put is done."""
        lost = 0
        while True:
            losses = self._fill().losses
            if self._tasks_done.value >= (sent := self._count_ever_put()):
                self._losses_made_good.store(losses)
                return
            if not self._tasks_done.wait_at_least(sent, _LOOK_EVERY_SECONDS):
                lost, before = self._lost(), lost
                if lost and lost == before:
                    raise OwnerDied(
                        f"{lost} task(s) will never be done, because the processes that took them "
                        "have died, or could not unpickle them: call task_done() for each to go on "
                        "without them"
                    )


class _ClosedQueue:
    def __getattr__(self, name: str) -> NoReturn:
        raise OSError("handle is closed")


@_public
class SimpleQueue(standard.SimpleQueue, metaclass=Namesake):  # type: ignore[type-arg]
    """`put` waits for a receiver that has fallen behind, as it would for a pipe."""

    def __init__(self, *, ctx: object = None) -> None:
        self._queue: Any = SharedQueue(capacity_bytes=_SIMPLE_QUEUE_BYTES)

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
