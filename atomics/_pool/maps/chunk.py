"""Consecutive items of a map that go to a worker as one task."""

from __future__ import annotations

import math
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from ..._codec.message import Message, Parcel
from ..._os.native import core
from ..shared.protocol import CHUNK
from ..shared.recurring import Loaded
from ..tasks.task import Task

if TYPE_CHECKING:
    from .job import MapJob


class Chunk(Task):
    """Only the pool's thread receives results, but any thread may end a chunk."""

    mode = CHUNK
    is_counted = False
    received = 0
    running_since = math.inf  # This is when the parent first saw it running.
    may_be_cut = was_cut = False
    # Once it is asked to stop, the item that was running has failed, whatever it returns.
    stopped_at: int | None = None
    seconds = 0.0
    error: BaseException | None = None

    def __init__(self, job: MapJob, first: int, items: list[Any], message: Message) -> None:
        super().__init__(next(job.dispatcher.ids), self, message, job.task_timeout)
        self._job: MapJob = job
        self.first, self.items, self.item_bytes = first, items, self.size / len(items)
        self._loaded = Loaded()

    @property
    def sink(self) -> Chunk:
        return self

    @sink.setter
    def sink(self, _: object) -> None:
        """Storing it would make a cycle, which would keep the items until the next collection."""

    def function(self) -> Parcel:
        return self._job.function_for_worker()

    def add_item(self, value: Any, failed: bool, size: int) -> None:
        self._add([] if failed else [value], value if failed else None)

    def add_records(self, first: int, records: bytes) -> None:
        """Records that were read from the journal early come a second time."""
        offset = 0
        while first <= self.received and offset < len(records):
            values: list[Any] = []
            offset = core.load_records(records, offset, values, self._loaded)
            known, first = self.received - first, first + len(values)
            if known < len(values):
                error = values.pop() if offset < 0 else None
                self._add(values[known:] if known else values, error)
            offset = abs(offset)

    def _add(self, values: list[Any], error: BaseException | None) -> None:
        if self.stopped_at is not None and (room := self.stopped_at - self.received) <= len(values):
            values, error = values[: max(room, 0)], None
        if values or error is not None:
            at = self.first + self.received
            self.received += len(values) + (error is not None)
            self._job.add_results(at, values, error)

    def cut(self) -> int:
        """Let no more items begin, and return how many have. 0 if no worker has it any more."""
        dispatcher = self._job.dispatcher
        with dispatcher.lock:
            worker = dispatcher.holder(self) if self.id in dispatcher.tasks else None
            return 0 if worker is None else dispatcher.words[worker].cut(self.id)

    def read_journal(self) -> int:
        """Take the results that its worker has not sent, and return how many items it began."""
        for words in self._job.dispatcher.words:
            if started := words.started(self.id):
                self.add_records(*words.records(self.id))
                return started
        return 0

    def interrupt(self) -> None:
        if self.stopped_at is None and (started := self.cut()):
            self.stopped_at = started - 1

    def set_result(self, seconds: float) -> None:
        self.seconds = seconds
        self._job.note_end(self)

    def set_exception(self, error: BaseException) -> None:
        self.error = error
        self._job.note_end(self)

    def withdraw(self) -> None:
        pass

    def end_cancelled(self) -> None:
        self.set_exception(CancelledError())
