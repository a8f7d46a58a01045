"""What the parent keeps of one unfinished task."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from ..._codec.message import Message, Parcel
from ..._errors import Aborted, TaskTimeout
from ..._values.abort import AbortFlag
from ..shared.protocol import CALL, INLINE_BYTES, Payload, enclose


class Sink(Protocol):
    """Is told once how a task has ended. A Future is one."""

    def set_result(self, result: Any, /) -> None: ...

    def set_exception(self, exception: BaseException, /) -> None: ...


class Job(Protocol):
    """A map or a stream, which keeps the pool open and is looked after by the pool's thread."""

    id: int

    def tend(self) -> None:
        """Called soon after Dispatcher.wake."""

    def watch(self, now: float) -> float:
        """Called regularly. It returns the time by which it wants to be called again."""

    def stop(self, error: BaseException) -> None:
        """Called in any thread, when its work is cancelled or cannot be done."""

    def finish(self, error: BaseException) -> None:
        """Called when the pool's thread has failed, and will not call again."""

    def finishing_input(self) -> Iterator[Callable[[], object]]:
        """Whoever shuts the pool down waits, on the dispatcher's lock, for what this yields."""

    def waiting(self) -> int:
        """How many items it has that have not ended, beyond its tasks that are counted."""


class Task:
    mode = CALL
    is_counted = True  # A map counts its items, and not its chunks.
    slot: int | None = None
    addressee: int | None = None  # Only this worker may run it.
    parcel: Parcel | None = None
    flags: tuple[AbortFlag, ...] = ()  # A process that the task forks may make another.
    stop_error: Aborted | TaskTimeout | None = None  # It ends so, whatever the worker reports.
    deliveries = 0

    def __init__(self, id: int, sink: Sink, message: Message, timeout: float | None) -> None:
        self.id, self.sink, self.timeout = id, sink, timeout
        self.reports_start = timeout is not None
        self.payload: Payload
        if type(message) is bytes and (size := len(message)) <= INLINE_BYTES:
            self.payload, self.size = message, size
            return
        self.payload, self.parcel = enclose(message)
        assert self.parcel is not None
        self.size = self.parcel.size
        if isinstance(self.payload, int):
            self.parcel.freeze()

    def add_item(self, value: Any, failed: bool, size: int) -> None:
        """Streams and chunks report items before they end."""
        raise NotImplementedError

    def add_small_items(self, items: list[Any]) -> None:
        raise NotImplementedError

    def add_records(self, first: int, records: bytes) -> None:
        raise NotImplementedError

    def function(self) -> Parcel:
        raise NotImplementedError

    def interrupt(self) -> None:
        """Called when it is asked to stop while a worker has it."""

    def withdraw(self) -> None:
        """Called, with the dispatcher's lock held, when it is cancelled before it has started."""
        self.sink._withdrawn = True  # type: ignore[attr-defined]

    def end_cancelled(self) -> None:
        self.sink._mark_cancelled()  # type: ignore[attr-defined]
