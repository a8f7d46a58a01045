"""Keeping a pool's workers alive: starting, watching, replacing and dismissing them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from time import monotonic

from .._errors import WorkerDied
from .._os.worker import handled_signals
from .definitions import Manifest
from .dispatch import Dispatcher
from .failure import Failure
from .process import Origins, WorkerProcess
from .transfer import ring_bytes

WATCH_SECONDS = 0.1  # A death is noticed within this time.
_CLOSEST_WATCH_SECONDS = 0.0003  # This holds for one that is expected at any moment.
# After this many failures in a row, a worker is started only now and then, and only for a task.
START_ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.05  # It doubles with each failure.
RETRY_SECONDS = 5.0
_FAILED_EXIT_SECONDS = 5.0  # A worker that could not start has this long to clean up.


class CannotStart(WorkerDied, BrokenProcessPool):
    """Workers have failed to start, again and again."""


def twin_of(error: BaseException) -> BaseException:
    """Each future gets an exception of its own, which will gain a traceback of its own."""
    twin = copy.copy(error)
    twin.__cause__ = error.__cause__
    return twin


class _Attempts:
    """How starting one worker has gone lately."""

    failures = 0
    next_at = 0.0
    only_for_work = False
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
        self._manifest_is_wanted = False
        self._last_error: CannotStart | None = None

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

    def ask_for_manifest(self) -> Callable[[], bool]:
        """Return a test of whether it has come, which raises CannotStart if it will not."""
        self._manifest_is_wanted, earlier = True, self._last_error

        def has_come() -> bool:
            self._dispatcher.require_open()
            if self._last_error is not earlier and self._last_error is not None:
                raise twin_of(self._last_error)
            return self._origins.catalog.manifest is not None

        return has_come

    def greet(self, worker: WorkerProcess, token: int, manifest: list[list[str]] | None) -> None:
        worker.token, catalog = token, self._origins.catalog
        if manifest is not None and catalog.manifest is None:
            catalog.manifest, self._manifest_is_wanted = Manifest(*map(frozenset, manifest)), False
            self._dispatcher.lock.notify_all()
            self._dispatcher.jobs_to_tend.update(self._dispatcher.jobs.copy())
        try:
            worker.send_setup()
        except Exception as error:
            self.note_failure(worker, Failure.of(error))
            worker.kill()

    def note_ready(self, worker: WorkerProcess, assigned: list[tuple[str, str]]) -> None:
        self._assigned[worker.index] = set(assigned)
        if len(self._assigned) == len(self.workers):
            self._origins.catalog.assigned = set.intersection(*self._assigned.values())
        worker.note_ready()
        self._attempts[worker.index] = _Attempts()

    def note_failure(self, worker: WorkerProcess, failure: Failure) -> None:
        self._attempts[worker.index].failure = failure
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

    def watch(self, last_words: Callable[[WorkerProcess], None]) -> float:
        """Reap the dead and kill the overdue. Return the time by which to look again."""
        self._dispatcher.board.note_handled_signals(handled_signals())
        pause = WATCH_SECONDS
        for worker in self.workers:
            if worker.has_ended():
                last_words(worker)
                self._reap(worker)
            if worker.process is None:
                continue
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
        if expected:
            return
        died = WorkerDied(worker.pid, worker.status, "while running this task")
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
            if attempts.only_for_work and not (dispatcher.tasks or self._manifest_is_wanted):
                continue
            if monotonic() >= attempts.next_at:
                try:
                    attempts.failure = None
                    worker.start()
                    continue
                except Exception as error:
                    attempts.failure = Failure.of(error)
                    self._note_failed_start(worker)
            again_at = min(again_at, attempts.next_at)
        return again_at

    def _note_failed_start(self, worker: WorkerProcess) -> None:
        attempts = self._attempts[worker.index]
        attempts.failures += 1
        if attempts.failures < START_ATTEMPTS:
            attempts.next_at = monotonic() + FIRST_BACKOFF_SECONDS * 2 ** (attempts.failures - 1)
            return
        attempts.next_at, attempts.only_for_work = monotonic() + RETRY_SECONDS, True
        if any(each.failures < START_ATTEMPTS for each in self._attempts):
            error = self._cannot_start(worker, f"it has failed {START_ATTEMPTS} times")
            return self._dispatcher.fail_waiting(partial(twin_of, error), worker.index)
        error = self._cannot_start(worker, f"every worker has failed {START_ATTEMPTS} times")
        for each in self._attempts:  # The next task gives each one more try.
            each.failures, each.next_at = START_ATTEMPTS - 1, 0
        self._manifest_is_wanted, self._last_error = False, error
        self._dispatcher.fail_waiting(partial(twin_of, error))
        self._dispatcher.lock.notify_all()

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
