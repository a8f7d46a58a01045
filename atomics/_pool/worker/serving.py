"""A worker process: how it starts, and how it takes and ends tasks."""

from __future__ import annotations

import pickle
import queue
import sys
import threading
import time
from contextlib import suppress
from time import monotonic, monotonic_ns
from typing import Any

from ..._codec.message import pack
from ..._errors import Closed
from ..._naming import public
from ..._os import greenlets, launch, program, usage
from ..._os.folder import own_token
from ..._os.native import core, lib
from ..._os.worker import ParentInfo, exit_at_once, watch_parent
from ..._values.abort import AbortFlag
from ..functions import namespaces
from ..shared import arguments, protocol
from ..shared.board import (
    ABORTING,
    CLAIMED,
    FINISHED,
    MAPS_ENDED,
    RUNNING,
    TASK_SHIFT,
    WORKER_SHIFT,
    WorkerWords,
)
from ..shared.protocol import CALL, CHUNK, RESULT, WAKE_WORKER, WHEN_IDLE, Link, Offer
from ..shared.transfer import Incoming
from .reporter import Reporter, import_while_possible
from .running import MapFunctions, run_chunk, run_stream

# A worker that passes a wake-up on leaves the others this long to take it. Busy ones never will.
_HOP_SECONDS, _MOST_HOPS = 0.001, 20
# This is the longest that an idle worker goes without looking, if it has missed its wake-up.
_IDLE_SECONDS = 1.0
_MOST_ASSIGNED = 200  # The report has to stay small. Any other global is merely sent in vain.


def _flush_output() -> None:
    for stream in sys.stdout, sys.stderr:
        try:  # noqa: SIM105 - suppress would cost more than an empty task.
            stream.flush()
        except Exception:
            pass


def _die_of_error() -> None:
    try:
        sys.excepthook(*sys.exc_info())
    finally:
        exit_at_once(1)  # A thread that a task has left must not keep a useless worker alive.


def _reseed_numpy() -> None:
    """Forked workers would all draw the same numbers. A seed that the program has set stays."""
    random = sys.modules.get("numpy.random")
    if random is not None and (generator := random.get_bit_generator()).seed_seq is not None:
        generator.state = type(generator)().state


class _Worker:
    def __init__(self, link: Link, inherited_bytes: int) -> None:
        self._link, self.index = link, link.worker
        self._board = link.channels.board
        self._words = WorkerWords(self._board, self.index)
        self._reporter = Reporter(link)
        arguments.ask_for_access = self._reporter.ask_for_access
        self._running: tuple[int, int] | None = None  # These are the task and its slot.
        self._flag: tuple[int, AbortFlag] | None = None
        self._flag_lock = threading.Lock()
        self._functions, self._maps_ended = MapFunctions(self._reporter), 0
        self._memory_limit, self._inherited_bytes = link.memory_limit(), inherited_bytes
        self._tasks_left = link.max_tasks or sys.maxsize

    def start(self, setup: Any, inherited: dict[str, Any] | None) -> bool:
        """`setup` is the initializer and its arguments, or True if they come through the inbox."""
        reporter = self._reporter
        try:
            if launch.import_error is not None:
                raise launch.import_error
            namespaces.begin(inherited)
            _reseed_numpy()
            if self._link.thread_variables:
                usage.limit_loaded_libraries(self._link.thread_variables)
            reporter.send(protocol.HELLO, 0, pack(own_token()))
            assigned = [] if setup is None else self._initialize(setup)
        except BaseException as error:
            is_lasting = isinstance(error, launch.MissingMainGuard)
            reporter.send(protocol.CANNOT_START, is_lasting, reporter.pack_failure(error))
            return False
        self._tidy()
        reporter.report(protocol.READY, 0, assigned[:_MOST_ASSIGNED])
        return True

    def _initialize(self, setup: Any) -> list[tuple[str, str]]:
        from . import initializer  # It is slow to import.

        if setup is True:
            setup = arguments.load(self._reporter.receive_handed_over())
        if lib.at_os_was_root():
            import_while_possible()
        return initializer.run(*setup)

    def serve(self) -> None:
        offers, load, addressed = (
            self._link.channels.offers,
            self._board.load,
            self._words.addressed,
        )
        offers._extra_spin_ns = protocol.EXTRA_SPIN_NS
        while self._tasks_left > 0:
            if load(addressed) and not offers.qsize():
                self._run_addressed(WHEN_IDLE)
                if self._tasks_left <= 0:
                    break
            try:
                offer = offers.get(True, _IDLE_SECONDS)
            except queue.Empty:
                offer = None
            except Closed:
                break
            if self._functions and self._maps_ended != (ended := load(MAPS_ENDED)):
                self._maps_ended = ended
                self._functions.drop_ended()
            if offer is None:
                continue
            if has_addressed := load(addressed):
                self._run_addressed(offer[0])
            if offer[2] != WAKE_WORKER:
                has_run = self._attend(*offer)
                self._tasks_left -= has_run
            elif not has_addressed:
                self._pass_on(offer)
        self._reporter.report(protocol.RETIRING)

    def _pass_on(self, wake_up: Offer) -> None:
        """This worker has been quick, and has taken a wake-up that another may be waiting for."""
        latest, hops, *rest = wake_up
        board = self._board
        others = (WorkerWords(board, worker).addressed for worker in range(board.workers))
        if hops < _MOST_HOPS and any(0 < board.load(word) <= latest for word in others):
            with suppress(queue.Full, Closed):
                self._link.channels.offers.put_nowait((latest, hops + 1, *rest))
            time.sleep(_HOP_SECONDS)

    def _run_addressed(self, latest: int) -> None:
        """Run this worker's own tasks that were submitted no later than that one."""
        while 0 < self._board.load(self._words.addressed) <= latest:
            self._reporter.report(protocol.ASKS, latest)
            if answer := self._reporter.inbox.get():
                offer: Offer = pickle.loads(answer)
                self._attend(*offer)
            else:
                return

    def _attend(self, task: int, slot: int, mode: int, timed: bool, payload: Any) -> bool:
        """False if the task was not to be had."""
        board, reporter, stopwatch = self._board, self._reporter, self._words.stopwatch
        queued = task << TASK_SHIFT
        ours = queued | self.index << WORKER_SHIFT
        if type(payload) is not int:
            if not board.compare_and_set(slot, queued, ours | RUNNING):
                return False
        elif board.compare_and_set(slot, queued, ours | CLAIMED):
            reporter.report(protocol.WANTS, task)
            payload = reporter.receive(payload)
            if not board.move(slot, CLAIMED, RUNNING):  # It has been aborted meanwhile.
                payload = None
        else:
            return False
        if timed:
            reporter.report(protocol.STARTED, task, monotonic())
        board.fetch_sub(stopwatch, monotonic_ns())
        self._running = task, slot
        if self._memory_limit is not None:
            self._memory_limit.begin_task(task)
        try:
            kind, message = RESULT, reporter.pack(self._run(task, slot, mode, payload))
        except BaseException as error:
            kind, message = protocol.FAILED, reporter.pack_failure(error)
        if self._memory_limit is not None:
            self._memory_limit.end_task()
        self._running = self._flag = None
        self._tidy()
        board.fetch_add(stopwatch, monotonic_ns())
        if not board.compare_and_set(slot, ours | RUNNING, ours | FINISHED):
            self._finish_aborted(slot)
        reporter.send(kind, task, message)
        if self._memory_limit is not None or reporter.reserve is None:
            del message, payload
            self._retire_if_too_large()
        return True

    def _retire_if_too_large(self) -> None:
        size = usage.private_bytes(program.getpid()) - self._inherited_bytes
        if not self._reporter.renew_reserve() or size > (self._link.max_memory or size):
            self._tasks_left = 0

    def _run(self, task: int, slot: int, mode: int, payload: Any) -> Any:
        if payload is None:
            return None
        if mode == CHUNK:
            self._words.begin_chunk(task)
        if type(payload) is bytes:
            call = core.unpickle(payload)
        else:
            call = arguments.load(payload.content() if type(payload) is Incoming else payload)
        if mode == CHUNK:
            key, packed, star, recurring, items = call
            function = self._functions.find(key, packed, task)
            try:
                return run_chunk(
                    function, star, recurring, items, task, self._words, self._reporter
                )
            except BaseException:  # The parent would take all its items for failed.
                _die_of_error()
        module, function, args, kwargs = call
        if module is not None:
            function = namespaces.find(module, function)
        if mode == CALL:
            return function(*args, **kwargs)
        result = function(*args, **kwargs)
        return run_stream(result, task, slot, self._board, self._words, self._reporter)

    def _tidy(self) -> None:
        for namespace in namespaces.with_copies:
            namespace.share_assignments()
        arguments.kept.end_task()
        _flush_output()

    def _finish_aborted(self, slot: int) -> None:
        if not self._board.move(slot, ABORTING, FINISHED):
            while True:  # The kill is on its way, and must not hit another task.
                time.sleep(1)

    def task_flag(self) -> AbortFlag | None:
        """It is made on demand, so that each task has its own and most pay nothing."""
        with self._flag_lock:
            if (running := self._running) is None:
                return None
            task, slot = running
            if (known := self._flag) is not None and known[0] == task and not known[1].closed:
                return known[1]
            flag = AbortFlag()
            self._flag = task, flag
            self._reporter.report(protocol.FLAGGED, task, flag)
            if self._board.state(slot) == ABORTING:
                flag.wait(1.0)  # The parent is about to set it.
            return flag


_worker: _Worker | None = None


@public
def task_flag() -> AbortFlag:
    """Inside a pool's task: the flag that is set when that task is aborted or times out."""
    flag = None if _worker is None else _worker.task_flag()
    if flag is None:
        raise RuntimeError("task_flag() works only inside a task of a ProcessPool")
    return flag


@public
def worker_index() -> int:
    """Inside a pool's initializer or task: 0 to max_workers - 1. A replacement inherits it."""
    if _worker is None:
        raise RuntimeError(
            "worker_index() works only inside an initializer or a task of a ProcessPool, and this "
            "process is not a pool's worker, or is still importing the main script"
        )
    return _worker.index


def main(
    parent_info: ParentInfo,
    environment: dict[str, str],
    link: bytearray,
    setup: Any,
    inherited: dict[str, Any] | None,
) -> None:
    global _worker
    try:
        if inherited is not None:  # This worker was forked.
            greenlets.leave_behind()
        watch_parent(parent_info, environment)
        loaded = arguments.load(link)
        has_inherited = inherited is not None and loaded.max_memory is not None
        _worker = _Worker(loaded, usage.private_bytes(program.getpid()) if has_inherited else 0)
        if _worker.start(setup, inherited):
            return _worker.serve()
    except BaseException:
        _die_of_error()
    sys.exit(1)
