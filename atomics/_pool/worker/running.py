"""Running a stream, or a chunk of a map, in a worker."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

from ..._codec.message import Message, SharingPacker, pack
from ..._os.native import core
from ..._wait.drivers import run
from ..._wait.gates import until
from ..functions import namespaces
from ..shared import arguments, protocol
from ..shared.board import RUNNING, Board, WorkerWords
from ..shared.protocol import SMALL_ITEM, STREAM_UNIT_BYTES, STREAM_WINDOW
from ..shared.recurring import Loaded, Recurring
from .reporter import Reporter


def _iterator(result: Any) -> Iterator[Any]:
    iterable = hasattr(type(result), "__iter__") or hasattr(type(result), "__getitem__")
    if not iterable or isinstance(result, str | bytes):
        raise TypeError(
            "stream needs a generator, or a function that returns an iterator, and this one "
            f"returned {type(result).__name__}: use submit for a single result"
        )
    return iter(result)  # type: ignore[no-any-return]


def run_stream(
    result: Any, task: int, slot: int, board: Board, words: WorkerWords, reporter: Reporter
) -> None:
    """Send the items until they end, or the parent asks the task to stop."""
    items, running = _iterator(result), board.load(slot)
    sent, credit, load = 0, STREAM_WINDOW, board.load
    put, worker = reporter.put, reporter.worker

    def may_go_on() -> bool:
        return words.credit(task) > sent or load(slot) != running

    try:
        for item in items if board.state(slot) == RUNNING else ():
            try:
                message = pack(item)
            except Exception as error:
                message = reporter.pack_after(item, error)
            if type(message) is bytes and len(message) < STREAM_UNIT_BYTES:
                put((SMALL_ITEM, worker, task, message))
            else:
                sent += reporter.send(protocol.ITEM, task, message) // STREAM_UNIT_BYTES
            sent += 1
            del item, message
            if sent >= credit:
                run(until(may_go_on, words.bell()), None, None)
                credit = words.credit(task)
            if load(slot) != running:
                return
    finally:
        if close := getattr(items, "close", None):
            close()


@contextmanager
def _output_by_line() -> Iterator[None]:
    """An item that kills its worker must not take with it what the items before it printed."""
    output: Any = sys.stdout
    if getattr(output, "line_buffering", True):
        yield
        return
    with suppress(Exception):
        output.reconfigure(line_buffering=True)
    try:
        yield
    finally:
        with suppress(Exception):
            output.reconfigure(line_buffering=False)


class MapFunctions(dict[int, tuple[Any, list[Callable[[], object]]]]):
    """The function of each map that is under way, with the steps that restore its globals."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def find(self, key: int | None, packed: Any, task: int) -> Any:
        """`packed` is its name or its message, or None if the parent has to be asked for that."""
        if type(packed) is tuple:
            return namespaces.find(*packed)
        if key is not None and key in self:
            function, steps = self[key]
            for step in steps:  # Other copies may have brought other values meanwhile.
                step()
            return function
        if packed is None:
            self._reporter.report(protocol.WANTS_FUNCTION, task)
            packed = self._reporter.receive_handed_over()
        try:
            namespaces.recording = steps = []
            function = arguments.load(packed)
        finally:
            namespaces.recording = None
        if key is not None:
            self[key] = function, steps
        return function

    def drop_ended(self) -> None:
        self._reporter.report(protocol.WANTS_JOBS)
        for key in self.keys() - pickle.loads(self._reporter.inbox.get()):
            del self[key]


def run_chunk(
    function: Any,
    star: bool,
    recurring: list[bytes],
    items: list[Any],
    task: int,
    words: WorkerWords,
    reporter: Reporter,
) -> float:
    """Send each item's result or failure, until the parent cuts the chunk. Return the time."""

    def send_records() -> None:
        if (records := words.records(task))[1]:
            reporter.report(protocol.RECORDS, task, records)
        words.clear_records(task, words.started(task))

    def send_alone(message: Message, kind: int = protocol.ITEM) -> None:
        send_records()
        reporter.send(kind, task, message)

    began, remaining, journal, is_first = monotonic(), iter(items), words.journal(), True
    rules = Recurring(lambda: SharingPacker.rules, reporter.pack_definition).rules()
    loading, packing = (Loaded(recurring), arguments.load), (rules, reporter.pack_after)
    with _output_by_line():
        while True:
            try:
                core.run_items(
                    function, remaining, star, journal, is_first, *loading, *packing, send_alone
                )
                break
            except BaseException as error:
                send_alone(reporter.pack_failure(error), protocol.ITEM_FAILED)
                is_first = False
    send_records()
    return monotonic() - began
