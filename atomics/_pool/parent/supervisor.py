"""Keeping a pool's workers alive: starting, watching, replacing and dismissing them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from time import monotonic

from ..._os.worker import handled_signals
from ..shared import memory
from ..shared.errors import CannotStart, WorkerDied, twin_of
from ..shared.failure import Failure
from ..shared.transfer import ring_bytes
from ..tasks.dispatch import Dispatcher
from .process import Origins, WorkerProcess

WATCH_SECONDS = 0.1  # A death is noticed within this time.
_CLOSEST_WATCH_SECONDS = 0.0003  # This holds for one that is expected at any moment.
# After this many failures in a row, a worker is started only now and then, and only for a task.
START_ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.05  # It doubles with each failure.
RETRY_SECONDS = 5.0
_FAILED_EXIT_SECONDS = 5.0  # A worker that could not start has this long to clean up.


class _Attempts:
    """How starting one worker has gone lately."""

    failures = 0
    next_at = 0.0
    only_for_work = is_hopeless = False
    failure: Failure | None = None


class Supervisor:
    def __init__(self, origins: Origins, dispatcher: Dispatcher) -> None:
        self._origins, self._dispatcher = origins, dispatcher
        size = ring_bytes(dispatcher.workers)
        self.workers = [WorkerProcess(index, origins, size) for index in range(dispatcher.workers)]
        self._attempts = [_Attempts() for _ in self.workers]
        self._assigned: dict[int, set[tuple[str, str]]] = {}
        self.restarts = 0
        self.dismissed = False
        self.exit_seconds = math.inf  # Once work is aborted, workers have only this long to go.

    def start(self) -> None:
        self._origins.lifeline.hold()
        self._dispatcher.board.note_handled_signals(handled_signals())
        for worker in self.workers:
            worker.start()

    def close(self) -> None:
        self._origins.lifeline.drop()
        for worker in self.workers:
            worker.close()

    @property
    def any_remain(self) -> bool:
        return any(worker.process is not None for worker in self.workers)

    def note_ready(self, worker: WorkerProcess, assigned: list[tuple[str, str]]) -> None:
        self._assigned[worker.index] = set(assigned)
        if len(self._assigned) == len(self.workers):
            self._origins.catalog.assigned = set.intersection(*self._assigned.values())
        worker.ready = True
        self._attempts[worker.index] = _Attempts()

    def note_failure(self, worker: WorkerProcess, failure: Failure, is_lasting: bool) -> None:
        attempts = self._attempts[worker.index]
        attempts.failure, attempts.is_hopeless = failure, is_lasting
        worker.leaving_since = monotonic()
        worker.kill_at = worker.leaving_since + _FAILED_EXIT_SECONDS

    def note_retirement(self, worker: WorkerProcess) -> None:
        worker.retired, worker.leaving_since = True, monotonic()

    def dismiss(self) -> None:
        self.dismissed = True
        self._origins.channels.offers.shutdown(immediate=False)
        for worker in self.workers:
            worker.leaving_since = monotonic()
            if not worker.token and self._origins.spec.initializer is None:
                worker.kill_at = 0  # It has nothing to do but to finish importing.

    def watch(self, read_final_reports: Callable[[WorkerProcess], None]) -> float:
        """Reap the dead and kill the overdue. Return the time by which to look again."""
        self._dispatcher.board.note_handled_signals(handled_signals())
        pause = WATCH_SECONDS
        for worker in self.workers:
            if worker.has_ended():
                read_final_reports(worker)
                self._reap(worker)
            if worker.process is None:
                continue
            if worker.memory_limit is not None:
                worker.memory_limit.enforce(worker.pid)
                pause = min(pause, memory.WATCH_SECONDS)
            now = monotonic()
            if now >= min(worker.kill_at, worker.leaving_since + self.exit_seconds):
                self.kill(worker)
            if worker.leaving_since < math.inf:
                pause = min(pause, max((now - worker.leaving_since) / 8, _CLOSEST_WATCH_SECONDS))
        return monotonic() + pause

    def kill(self, worker: WorkerProcess) -> None:
        if not worker.killed:
            worker.leaving_since = monotonic()
            worker.kill()

    def _reap(self, worker: WorkerProcess) -> None:
        expected, was_ready = worker.retired or self.dismissed, worker.ready
        worker.reap()
        self._dispatcher.words[worker.index].stop_stopwatch()
        why = "" if worker.memory_limit is None else worker.memory_limit.reason_for_death()
        if expected:
            return
        died = WorkerDied(worker.pid, worker.status, f"while running this task{why}")
        self._dispatcher.recover(worker.index, died)
        if not was_ready:
            self._note_failed_start(worker)
        self.restarts += not self._attempts[worker.index].only_for_work

    def replace(self) -> float:
        """Fill the empty places. Return the time by which to try again."""
        dispatcher, again_at = self._dispatcher, math.inf
        for worker, attempts in zip(self.workers, self._attempts, strict=True):
            if worker.process is not None or dispatcher.finished:
                continue
            if attempts.only_for_work and not dispatcher.tasks:
                continue
            if monotonic() >= attempts.next_at:
                try:
                    attempts.failure = None
                    worker.start()
                    continue
                except BaseException as error:
                    attempts.failure = Failure.of(error)
                    self._note_failed_start(worker)
            again_at = min(again_at, attempts.next_at)
        return again_at

    def _note_failed_start(self, worker: WorkerProcess) -> None:
        attempts = self._attempts[worker.index]
        attempts.failures = START_ATTEMPTS if attempts.is_hopeless else attempts.failures + 1
        if attempts.failures < START_ATTEMPTS:
            attempts.next_at = monotonic() + FIRST_BACKOFF_SECONDS * 2 ** (attempts.failures - 1)
            return
        attempts.next_at, attempts.only_for_work = monotonic() + RETRY_SECONDS, True
        if any(each.failures < START_ATTEMPTS for each in self._attempts):
            error = self._cannot_start(worker, "it has been given up")
            return self._dispatcher.fail_waiting(partial(twin_of, error), worker.index)
        error = self._cannot_start(worker, "every worker has been given up")
        for each in self._attempts:  # The next task gives each one more try.
            each.failures, each.next_at = START_ATTEMPTS - 1, 0
        self._dispatcher.fail_waiting(partial(twin_of, error))

    def _cannot_start(self, worker: WorkerProcess, how_often: str) -> CannotStart:
        failure = self._attempts[worker.index].failure
        main = [*self._origins.snapshot.main.values()]
        where = f" from {main[0]}" if main and self._origins.spec.method != "fork" else ""
        cause = "" if failure is None else f": {failure.summary}"
        error = CannotStart(
            worker.pid, worker.status, f"while starting{where}, and {how_often}{cause}"
        )
        if failure is not None:
            failure.explain(error)
        return error
