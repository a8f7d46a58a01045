"""The pool's one thread in the parent: it hears the workers' reports and watches their lives."""

from __future__ import annotations

import pickle
import queue
import threading
from concurrent.futures.process import BrokenProcessPool
from time import monotonic
from typing import Any

from .._errors import Aborted, WorkerDied, summarize
from .._values.abort import AbortFlag
from . import channels as said
from .channels import Channels
from .dispatch import Dispatcher, Outcome, PoolStatistics
from .failure import CannotStart, Failure
from .seat import START_ATTEMPTS, Recipe, Seat
from .transfer import Incoming, Outgoing

WATCH_SECONDS = 0.1  # how soon a death is noticed
CLOSE_WATCH_SECONDS = 0.002  # while one is expected
EXIT_SECONDS = 5.0  # for a worker's own clean-up once it has been told to go
BATCH = 256  # reports between two postings of tickets


class Manager:
    def __init__(
        self, recipe: Recipe, workers: int, max_queue: int, grace: float, abort: AbortFlag | None
    ) -> None:
        self._channels = Channels.create(workers)
        self.dispatcher = Dispatcher(self._channels, workers, max_queue, grace)
        self._seats = [Seat(index, self._channels, recipe) for index in range(workers)]
        self._grace, self._abort = grace, abort
        self._exit_seconds = max(EXIT_SECONDS, grace)
        self._arriving: dict[int, tuple[int, Failure | None]] = {}  # large results, by seat
        self._outcomes: list[Outcome] = []  # heard, and not yet given to the dispatcher
        self._restarts = 0
        self._closing = False
        self._watch_at = 0.0
        self._duty = threading.Lock()  # to close: Ctrl-C in start() may or may not leave a thread
        self.stopped = AbortFlag.from_buffer(bytearray(AbortFlag.buffer_size()))
        self.thread = threading.Thread(target=self._run, name="atomics-pool", daemon=True)

    def start(self) -> None:
        try:
            for seat in self._seats:
                seat.start()
            self.thread.start()
        except BaseException as error:
            if self._duty.acquire(blocking=False):
                self.close()
            else:
                self.abort_all(summarize(error))
                self.stopped.wait()
            raise

    def abort_all(self, reason: str) -> None:
        self._exit_seconds = self._grace
        self.dispatcher.abort_all(reason)

    def statistics(self) -> PoolStatistics:
        workers = sum(seat.ready for seat in self._seats)
        return self.dispatcher.statistics(workers, self._restarts)

    def close(self) -> None:
        try:
            for seat in self._seats:
                seat.close()
            self.dispatcher.close()
        finally:
            self._abort = None
            self.stopped.set()

    def _run(self) -> None:
        if not self._duty.acquire(blocking=False):
            return
        try:
            while not self._closing or any(seat.occupied for seat in self._seats):
                self._listen(min(self._watch_at, self.dispatcher.next_alarm) - monotonic())
                self.dispatcher.post()
                now = monotonic()
                if now >= self._watch_at or now >= self.dispatcher.next_alarm:
                    self._watch()
                if not self._closing and self.dispatcher.finished:
                    self._dismiss_workers()
        except BaseException as error:  # nobody may be left waiting
            broken = BrokenProcessPool(f"the pool's thread failed with {summarize(error)}")
            broken.__cause__ = error
            self.dispatcher.fail_all(broken)
        finally:
            self.close()

    def _listen(self, timeout: float) -> None:
        try:
            reports = self._channels.reports.get_many(BATCH, timeout, abort=self._abort)
        except queue.Empty:
            return
        except Aborted as aborted:
            self._abort = None
            return self.abort_all(aborted.reason)
        for report in reports:
            self._hear(*report)
        self._hand_over()

    def _hand_over(self) -> None:
        if outcomes := self._outcomes:
            self._outcomes = []
            self.dispatcher.end(outcomes)

    def _catch_up(self) -> None:
        """Hear everything that has been reported so far."""
        reports = self._channels.reports
        for _ in range(reports.qsize()):
            self._hear(*reports.get())
        self._hand_over()

    def _hear(self, kind: int, index: int, task_id: int, detail: Any) -> None:
        seat = self._seats[index]
        if kind == said.ENDED:
            payload, failure = detail
            if not isinstance(payload, int):
                return self._end(seat, task_id, payload, failure)
            seat.incoming, self._arriving[index] = Incoming(payload), (task_id, failure)
        elif kind == said.STARTED:
            self.dispatcher.note_start(task_id, detail)
        elif kind == said.FLAGGED:
            self.dispatcher.note_flag(task_id, detail)
        elif kind == said.WANTS:
            task = self.dispatcher.find(task_id)
            assert task is not None and task.parcel is not None
            seat.outgoing = Outgoing(task.parcel)
        elif kind == said.HELLO:
            seat.greet(*detail)
        elif kind == said.READY:
            seat.note_ready(detail)
            if detail is not None:
                self._expect_exit(seat)
        elif kind == said.RETIRING:
            seat.retired = True
            self._expect_exit(seat)
        self._pump(seat)

    def _pump(self, seat: Seat) -> None:
        if seat.outgoing is None and seat.incoming is None:
            return
        seat.pump()
        if seat.incoming is not None and seat.incoming.done:
            content, seat.incoming = seat.incoming.content, None
            task_id, failure = self._arriving.pop(seat.index)
            self._end(seat, task_id, content, failure)

    def _end(
        self, seat: Seat, task_id: int, payload: bytes | bytearray, failure: Failure | None
    ) -> None:
        value: Any
        try:
            if isinstance(payload, bytes):
                value = pickle.loads(payload)
            else:
                value = seat.link.open_parcel(payload)
        except BaseException as error:
            if failure is None:
                error.add_note("while unpickling the task's result")
                return self._outcomes.append((task_id, error, True))
            value = summarize(error)
        if failure is not None:
            if not isinstance(value, BaseException):
                text = f"the task raised {failure.summary}, which cannot be unpickled: {value}"
                value = pickle.UnpicklingError(text)
            failure.explain(value)
        self._outcomes.append((task_id, value, failure is not None))

    def _expect_exit(self, seat: Seat) -> None:
        seat.kill_at = min(seat.kill_at, monotonic() + self._exit_seconds)
        self._watch_at = 0

    def _dismiss_workers(self) -> None:
        self._closing = True
        self._channels.tickets.shutdown(immediate=False)
        self._catch_up()
        for seat in self._seats:
            self._expect_exit(seat)
            if not seat.greeted:  # nothing of the user's has begun there
                seat.kill_at = 0

    def _watch(self) -> None:
        self._catch_up()  # so that no task that ended in time is timed out
        for index in self.dispatcher.sound_alarms():
            self._seats[index].kill()
        wake_at = monotonic() + WATCH_SECONDS
        for seat in self._seats:
            if seat.has_died():
                self._bury(seat)
            if seat.occupied:
                if monotonic() >= seat.kill_at and not seat.killed:
                    seat.kill()
                if seat.killed or seat.kill_at < float("inf"):
                    wake_at = min(wake_at, monotonic() + CLOSE_WATCH_SECONDS)
            elif not seat.given_up and not self.dispatcher.finished:
                if monotonic() >= seat.start_at:
                    self._replace(seat)
                else:
                    wake_at = min(wake_at, seat.start_at)
        self._watch_at = wake_at

    def _bury(self, seat: Seat) -> None:
        self._catch_up()  # its last words
        self._pump(seat)
        self._hand_over()
        self._arriving.pop(seat.index, None)
        expected = seat.retired or self._closing
        seat.vacate()
        if not expected:
            self._restarts += not seat.given_up
            died = WorkerDied(seat.pid, seat.status, "while running this task")
            self.dispatcher.recover(seat.index, died)
            self._fail_if_nobody_can_start(seat)

    def _replace(self, seat: Seat) -> None:
        try:
            seat.start()
        except Exception as error:
            seat.failure = Failure.of(error)
            seat.note_failed_start()
            self._fail_if_nobody_can_start(seat)

    def _fail_if_nobody_can_start(self, last: Seat) -> None:
        if not all(seat.given_up for seat in self._seats):
            return
        cause = "" if last.failure is None else f": {last.failure.summary}"
        during = f"while starting, and every worker has failed {START_ATTEMPTS} times{cause}"
        error = CannotStart(last.pid, last.status, during)
        self.dispatcher.fail_all(error if last.failure is None else last.failure.explain(error))
