"""The pool's one thread in the parent, which reads the workers' reports and keeps time."""

from __future__ import annotations

import math
import pickle
import queue
import threading
from collections import defaultdict
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from time import monotonic, process_time
from typing import Any

from ..._codec.message import as_parcel, pack
from ..._errors import Aborted, summarize
from ..._os.greenlets import let_greenlets_run
from ..._os.launch import Snapshot
from ..._os.native import core
from ..._values.abort import AbortFlag
from ..functions.calls import CallPacker
from ..functions.catalog import Catalog
from ..shared import protocol
from ..shared.errors import twin_of
from ..shared.failure import Failure
from ..shared.protocol import CANNOT_START, FAILED, HELLO, RESULT, SMALL_ITEM, Channels
from ..shared.transfer import Incoming
from ..tasks.dispatch import Dispatcher, Outcome
from ..tasks.monitor import Monitor
from ..tasks.statistics import PoolStatistics
from ..tasks.stopping import Stopper
from .process import Origins, WorkerProcess
from .spec import Setup, WorkerSpec
from .supervisor import WATCH_SECONDS, Supervisor

_BATCH = 256  # It posts more offers after at most this many reports.
_STOPPED_SECONDS = 0.5


def _unreceived(error: BaseException) -> BaseException:
    with suppress(Exception):  # It may be a frozen dataclass.
        error.add_note("while receiving the task's result")
    return BaseException.with_traceback(error, None)


class Manager:
    def __init__(
        self, spec: WorkerSpec, workers: int, max_queue: int, grace: float, abort: AbortFlag | None
    ) -> None:
        snapshot, channels = Snapshot(), Channels.create(workers)
        self.spec = spec
        snapshot.environment |= (threads := spec.threads())
        catalog = Catalog(snapshot, spec.method == "fork")
        self.packer = CallPacker(catalog, spec.copies_inherited)
        self.dispatcher = Dispatcher(channels, max_queue)
        self.stopper = Stopper(self.dispatcher, grace)
        lifeline = channels.board.lifeline()
        setup = None if spec.initializer is None else Setup(spec, self.packer)
        origins = Origins(spec, snapshot, catalog, channels, lifeline, setup, threads)
        self.supervisor = Supervisor(origins, self.dispatcher)
        self._workers, self._reports = self.supervisor.workers, channels.reports
        self._abort = abort
        # This has the kind and the task of each worker's large report.
        self._arriving: dict[int, tuple[int, int]] = {}
        self._outcomes: list[Outcome] = []  # The dispatcher has not been given these yet.
        self._watch_at = self._watch_jobs_at = self._cpu_at_watch = self._stopped_for = 0.0
        # Whoever takes this closes the pool: after a Ctrl-C in start(), there may be no thread.
        self._closer = threading.Lock()
        self._stopped = False
        self.stopping = Monitor()
        self.thread = threading.Thread(target=self._run, name="atomics-pool", daemon=True)

    def start(self) -> None:
        try:
            self.supervisor.start()
            self.thread.start()
        except BaseException as error:
            if self._closer.acquire(blocking=False):
                self._close()
            else:
                self.abort_all(summarize(error))
                self.stopping.wait_until(self.has_stopped)
            raise

    def has_stopped(self) -> bool:
        return self._stopped

    def abort_all(self, reason: str, grace: float | None = None) -> None:
        if grace is not None:
            self.stopper.grace = grace
        self.supervisor.exit_seconds = self.stopper.grace
        self.stopper.stop_all(reason)

    def statistics(self) -> PoolStatistics:
        ready = sum(worker.ready for worker in self._workers)
        return self.dispatcher.statistics(ready, self.supervisor.restarts)

    def _close(self) -> None:
        try:
            self.supervisor.close()
            self.dispatcher.close()
        finally:
            self._abort, self._stopped = None, True
            self.stopping.notify_all()

    def _run(self) -> None:
        if not self._closer.acquire(blocking=False):
            return
        try:
            self._serve()
        except BaseException as error:
            self._fail_all(error)
        finally:
            self._close()

    def _fail_all(self, error: BaseException) -> None:
        """Nobody may be left waiting."""
        broken = BrokenProcessPool(f"the pool's thread failed with {summarize(error)}")
        broken.__cause__ = error
        self.dispatcher.refuse(partial(twin_of, broken))
        self.dispatcher.end([(id, twin_of(broken), True) for id in [*self.dispatcher.tasks]])
        for job in [*self.dispatcher.jobs]:
            job.finish(twin_of(broken))

    def _serve(self) -> None:
        dispatcher, supervisor = self.dispatcher, self.supervisor
        while not supervisor.dismissed or supervisor.any_remain:
            let_greenlets_run()
            self._handle(self._wait_for_reports())
            if self._abort is not None and self._abort.is_set():
                reason, self._abort = self._abort.reason, None
                self.abort_all(reason or "")
            if monotonic() >= self._wake_at():
                self._watch()
            if dispatcher.jobs_to_tend:
                self._tend_jobs()
            dispatcher.post()
            if dispatcher.refusal is not None and not supervisor.dismissed and dispatcher.finished:
                self._catch_up()
                supervisor.dismiss()
                self._watch_at = 0

    def _wake_at(self) -> float:
        wake_at = self._watch_at if self._watch_at < self._watch_jobs_at else self._watch_jobs_at
        return min(wake_at, self.stopper.next_alarm) if self.dispatcher.alarms else wake_at

    def _wait_for_reports(self) -> list[Any]:
        began = monotonic()
        timeout = max(self._wake_at() - began, 0)
        try:
            reports = self._reports.get_many(_BATCH, timeout, abort=self._abort)
        except (queue.Empty, Aborted):
            reports = []
        late = monotonic() - began - timeout
        # A process that oversleeps without using the CPU was stopped with its workers, by Ctrl-Z.
        if late > _STOPPED_SECONDS and process_time() - self._cpu_at_watch < late / 10:
            self._stopped_for = late
        return reports

    def _catch_up(self) -> None:
        """Handle everything that has been reported so far."""
        self._handle([self._reports.get() for _ in range(self._reports.qsize())])

    def _handle(self, reports: list[tuple[int, int, int, Any]]) -> None:
        small_items: defaultdict[int, list[Any]] = defaultdict(list)
        for kind, index, task_id, detail in reports:
            worker = self._workers[index]
            if worker.incoming is not None:
                self._pump_in(worker)
            if kind == SMALL_ITEM:
                small_items[task_id].append(detail)
                continue
            if small_items:
                self._hand_over(small_items)
            if kind > CANNOT_START:
                self._handle_notice(kind, worker, task_id, detail)
            elif type(detail) is not int:
                self._handle_message(kind, worker, task_id, detail)
            else:
                worker.incoming, self._arriving[index] = Incoming(detail), (kind, task_id)
        if small_items:
            self._hand_over(small_items)
        self._end_tasks()

    def _end_tasks(self) -> None:
        if outcomes := self._outcomes:
            self._outcomes = []
            self.dispatcher.end(outcomes)

    def _hand_over(self, small_items: dict[int, list[bytes]]) -> None:
        while small_items:
            task_id, pickles = small_items.popitem()
            if (task := self.dispatcher.tasks.get(task_id)) is None:
                continue
            items, failure = [], None
            try:
                for data in pickles:
                    items.append(core.unpickle(data))
            except BaseException as error:
                failure = _unreceived(error)
            task.add_small_items(items)
            if failure is not None:
                task.add_item(failure, True, 0)

    def _pump_in(self, worker: WorkerProcess) -> None:
        if (incoming := worker.pump_in()) is not None:
            kind, task_id = self._arriving.pop(worker.index)
            self._handle_message(kind, worker, task_id, incoming)

    def _handle_message(self, kind: int, worker: WorkerProcess, task_id: int, payload: Any) -> None:
        failed = False
        try:
            if type(payload) is bytes and kind == RESULT:
                value = core.unpickle(payload)
            else:
                payload = payload.content() if type(payload) is Incoming else payload
                value = worker.link.load_report(payload)
        except BaseException as error:
            if kind >= HELLO:
                raise
            value, failed, payload = _unreceived(error), True, b""
        else:
            if kind >= FAILED and kind != HELLO:
                failure = Failure(*value)
                value, failed = failure.exception(worker.link.load_report), True
        if kind == RESULT or kind == FAILED:  # noqa: SIM109 - A tuple would be slower.
            self._outcomes.append((task_id, value, failed))
        elif kind < HELLO:
            if (task := self.dispatcher.tasks.get(task_id)) is not None:
                task.add_item(value, failed, len(payload))
        elif kind == HELLO:
            worker.greet(value)
        else:
            self.supervisor.note_failure(worker, failure, is_lasting=bool(task_id))
            self._watch_at = 0

    def _handle_notice(self, kind: int, worker: WorkerProcess, task_id: int, detail: Any) -> None:
        task = self.dispatcher.tasks.get(task_id)
        if kind == protocol.MOVED:
            worker.pump_out()
        elif kind == protocol.RECORDS and task is not None:
            task.add_records(*detail)
        elif kind == protocol.STARTED:
            self.stopper.note_start(task_id, detail)
        elif kind == protocol.FLAGGED:
            self.stopper.note_flag(task_id, detail)
        elif kind == protocol.WANTS and task is not None:
            assert task.parcel is not None
            worker.send(task.parcel)
        elif kind == protocol.WANTS_FUNCTION:
            worker.hand_over(as_parcel(pack(None)) if task is None else task.function())
        elif kind == protocol.WANTS_JOBS:
            worker.answer(pickle.dumps([job.id for job in [*self.dispatcher.jobs]]))
        elif kind == protocol.ASKS:
            self._end_tasks()  # The worker's last addressed task has the slot that this one needs.
            offer = self.dispatcher.offer_addressed(worker.index, task_id)
            worker.answer(b"" if offer is None else pickle.dumps(offer))
        elif kind == protocol.DENIED:
            worker.admit_to(*detail)
        elif kind == protocol.READY:
            self.supervisor.note_ready(worker, detail)
        elif kind == protocol.RETIRING:
            self.supervisor.note_retirement(worker)
            self._watch_at = 0

    def _read_final_reports(self, worker: WorkerProcess) -> None:
        self._catch_up()
        self._pump_in(worker)
        self._handle([])
        self._arriving.pop(worker.index, None)

    def _tend_jobs(self) -> None:
        waiting = self.dispatcher.jobs_to_tend
        while waiting:
            job = waiting.popitem()[0]
            job.tend()
            self._watch_jobs_at = min(self._watch_jobs_at, job.watch(monotonic()))

    def _watch(self) -> None:
        self._catch_up()  # No task that has ended in time may be timed out.
        if self._stopped_for:
            self.stopper.postpone_alarms(self._stopped_for)
        self._cpu_at_watch, self._stopped_for = process_time(), 0.0
        for index in self.stopper.sound_alarms():
            self.supervisor.kill(self._workers[index])
            self._watch_at = 0
        if monotonic() >= self._watch_at:
            self._watch_at = self.supervisor.watch(self._read_final_reports)
            self._tend_jobs()  # They read a dead worker's journal before a successor writes it.
            self._watch_at = min(self._watch_at, self.supervisor.replace())
        now, jobs = monotonic(), [*self.dispatcher.jobs]
        self._watch_jobs_at = min([now + WATCH_SECONDS, *(job.watch(now) for job in jobs)])
        if not jobs:
            self._watch_jobs_at = math.inf
