"""The parent's record of every unfinished task: admitting, offering and ending them.

Whoever takes a task out of the record, under the lock, tells its sink, outside the lock. So each
task ends exactly once, and callbacks may use the pool.
"""

from __future__ import annotations

import logging
import queue
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import InvalidStateError
from contextlib import suppress
from itertools import count
from typing import Any

from ..._codec.message import as_parcel
from ..._os import program
from ..._values.counter import Counter
from ..shared.board import CLAIMED, FREE, MAPS_ENDED, TASK_SHIFT, WorkerWords
from ..shared.protocol import EXTRA_SPIN_NS, WAKE_MANAGER, WAKE_WORKER, WHEN_IDLE, Channels, Offer
from .monitor import Monitor
from .statistics import PoolStatistics, Tally
from .task import Job, Sink, Task

# Arguments are copied at submit, so the queue is also full when their copies come to this much.
MAX_QUEUED_BYTES = 1 << 30
# A task whose mere arrival kills workers, for lack of memory say, must not do so for ever.
MAX_DELIVERIES = 3
_GIVE_WAY_SECONDS = 1e-6  # Linux makes this 50 µs, which is long enough for a thread to wake.

Outcome = tuple[int, Any, bool]  # These are a task, its result or exception, and whether it failed.

log = logging.getLogger("concurrent.futures")


class Dispatcher:
    def __init__(self, channels: Channels, max_queue: int) -> None:
        self._channels, self.board = channels, channels.board
        self.workers = self.board.workers
        self.words = [WorkerWords(self.board, worker) for worker in range(self.workers)]
        self._limit = self.workers + max_queue
        self.pid = program.getpid()
        self.lock = Monitor()
        self.ids = count(1)
        self.tasks: dict[int, Task] = {}
        self.jobs: dict[Job, None] = {}
        self.jobs_to_tend: dict[Job, None] = {}
        # This says when a running task times out, or its grace ends.
        self.alarms: dict[int, float] = {}
        self.tally = Tally(self.board)
        self.refusal: Callable[[], BaseException] | None = None
        self._unposted: OrderedDict[int, Task] = OrderedDict()
        # These maps go before all later work. Each has the tasks that came between it and the next.
        self._in_line: OrderedDict[Job, dict[int, Task]] = OrderedDict()
        self._addressed: defaultdict[int, dict[int, Task]] = defaultdict(dict)
        self._wake_ups_owed = 0
        self._free_slots = list(self.board.slots)
        self._bytes = 0
        self._changes = Counter.from_buffer(bytearray(Counter.buffer_size()))
        self._changes._extra_spin_ns = channels.reports._extra_spin_ns = EXTRA_SPIN_NS

    @property
    def is_ours(self) -> bool:
        return self.pid == program.getpid()

    @property
    def is_interrupted(self) -> bool:
        """Whether the caller is a signal handler that has come in while the lock was held."""
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    @property
    def finished(self) -> bool:
        if self.refusal is None:
            return False
        with self.lock:  # A signal handler may have refused in the middle of an admission.
            return not self.tasks and not self.jobs

    def wake_manager(self) -> None:
        """Wake the manager. If the queue is full or closed, it is awake or gone."""
        with suppress(queue.Full, ValueError):
            self._channels.reports.put_nowait((WAKE_MANAGER, 0, 0, None))

    def give_way(self) -> None:
        """Let the manager have the GIL, if it has work. It would otherwise wait 5 ms for that."""
        with suppress(ValueError):
            if self._channels.reports.qsize():
                time.sleep(_GIVE_WAY_SECONDS)

    def linger(self) -> None:
        """Spin, where that has been paying, until some task ends: sleeping takes longer."""
        changes = self._changes
        changes._spin(changes._memory, 0, changes.value & 0xFFFFFFFF)

    def require_open(self) -> None:
        if self.refusal is not None:
            raise self.refusal()

    def refuse(self, refusal: Callable[[], BaseException]) -> None:
        """Accept no more tasks. The first reason given stays."""
        with self.lock:
            self.refusal = self.refusal or refusal
            self.lock.notify_all()
        self.wake_manager()

    def admit(self, task: Task, beyond_limit: bool = False) -> bool:
        """False if there is no room, which is the same for any task, so waiters can share a line.

        The chunks of a map that was accepted are never refused.
        """
        with self.lock:
            if self.refusal is not None and task.is_counted:
                raise self.refusal()
            tasks = self.tasks
            full = len(tasks) >= self._limit or self._bytes >= MAX_QUEUED_BYTES
            if full and len(tasks) >= self.workers and not beyond_limit:
                return False
            line: dict[int, Task] = self._unposted
            if self._in_line and task.is_counted:
                line = next(reversed(self._in_line.values()))
            self._bytes += task.size
            tasks[task.id] = line[task.id] = task
            if len(self._unposted) == 1:
                self.post()
        return True

    def admit_addressed(self, task: Task, worker: int) -> None:
        """Admit a task that only this worker may run. It asks for it, so there is no offer."""
        if task.parcel is None:
            task.parcel = as_parcel(task.payload)  # type: ignore[arg-type]
        task.addressee, task.payload, waiting = worker, task.parcel.size, self._addressed[worker]
        with self.lock:
            self.require_open()
            self.board.store(self.words[worker].addressed, min([*waiting, task.id]))
            # The next post wakes every worker, once it has taken the offers so far, to look for it.
            self._wake_ups_owed = self.workers
            self._bytes += task.size
            self.tasks[task.id] = waiting[task.id] = task

    def offer_addressed(self, worker: int, latest: int) -> Offer | None:
        with self.lock:
            waiting, words, offer = self._addressed[worker], self.words[worker], None
            must_wait = latest == WHEN_IDLE and (self._unposted or self._channels.offers.qsize())
            if waiting and min(waiting) <= latest and not must_wait:
                task = waiting.pop(min(waiting))
                task.slot = words.own_slot
                self.board.post(task.slot, task.id)
                offer = task.id, task.slot, task.mode, task.reports_start, task.payload
            self.board.store(words.addressed, min(waiting, default=0))
            return offer

    def reject(self, sink: Sink, error: BaseException) -> None:
        """End a task that could not be pickled."""
        with self.lock:
            self.require_open()
            self.tally.failed += 1
        sink.set_exception(error)

    def post(self) -> None:
        """Send offers, in order, while there is room. After a Ctrl-C here one may go twice."""
        if not self._unposted and not self._wake_ups_owed:
            return
        with self.lock:
            try:  # noqa: SIM105 - suppress would cost as much as the offer.
                self._post_all()
            except queue.Full:
                pass

    def _post_all(self) -> None:
        """A loop that callers run is a function of its own, since from Python 3.12 on a Ctrl-C at
        its turn may skip the exit of a block around it."""
        unposted, put = self._unposted, self._channels.offers.put
        while unposted:
            for task in unposted.values():  # noqa: B007 - No call may follow the choice.
                break
            else:
                return
            if task.slot is None:
                if not self._free_slots:
                    return
                task.slot = self._free_slots[-1]
                del self._free_slots[-1]
                self.board.store(task.slot, task.id << TASK_SHIFT)
            put((task.id, task.slot, task.mode, task.reports_start, task.payload), False)
            unposted.pop(task.id, None)
        while self._wake_ups_owed > 0:
            put((next(self.ids), 0, WAKE_WORKER, False, b""), False)
            self._wake_ups_owed -= 1

    def add_job(self, job: Job, in_line: bool = False) -> None:
        with self.lock:
            self.require_open()
            self.jobs[job] = None
            if in_line:
                self._in_line[job] = {}

    def must_wait(self, job: Job) -> bool:
        with self.lock:
            return job in self._in_line and job is not next(iter(self._in_line))

    def leave_line(self, job: Job) -> None:
        """If the job is first, let what has waited behind it go. The pool's thread calls this."""
        with self.lock:
            if job is not next(iter(self._in_line), None):
                return
            while self._in_line:
                first = next(iter(self._in_line))
                if first is not job and first in self.jobs:
                    return self.wake(first, wake_manager=False)
                behind = self._in_line.pop(first).items()
                self._unposted.update(each for each in behind if each[0] in self.tasks)

    def end_job(self, job: Job) -> None:
        """Workers then drop its function."""
        self.jobs.pop(job, None)
        self.leave_line(job)
        self.board.fetch_add(MAPS_ENDED, 1)

    def wake(self, job: Job, wake_manager: bool = True) -> None:
        """Have the manager tend the job."""
        if job not in self.jobs_to_tend and self.is_ours:
            self.jobs_to_tend[job] = None
            if wake_manager:
                self.wake_manager()

    def holder(self, task: Task) -> int | None:
        """The worker that has the task. The lock has to be held."""
        return None if task.slot is None else self.board.holder(task.slot)

    def has_started(self, task_id: int) -> bool:
        """This is also true of a task that has left the record."""
        with self.lock:
            task = self.tasks.get(task_id)
            return task is None or self.holder(task) is not None

    def remove(self, task: Task) -> bool:
        """The lock has to be held."""
        id = task.id
        if id not in self.tasks:
            return False
        del self.tasks[id]
        if task.addressee is not None:
            if id in self._addressed[task.addressee]:
                del self._addressed[task.addressee][id]
        elif task.slot is not None:
            self._free_slots += (task.slot,)
        if id in self._unposted:
            del self._unposted[id]
        if id in self.alarms:
            del self.alarms[id]
        self._bytes -= task.size
        return True

    def end(self, outcomes: Iterable[Outcome]) -> None:
        """This ends many under one hold of the lock, since taking turns at it is slow for all."""
        ended, tasks, tally = [], self.tasks, self.tally
        with self.lock:
            for task_id, value, failed in outcomes:
                if (task := tasks.get(task_id)) is None or not self.remove(task):
                    continue
                if task.stop_error is not None:
                    value, failed = task.stop_error, True
                if failed:
                    tally.failed += task.is_counted
                    ended.append((task.sink.set_exception, value))
                else:
                    tally.completed += task.is_counted
                    ended.append((task.sink.set_result, value))
            if self.lock.bell:
                self.lock.notify_all()
        for tell, value in ended:
            try:
                tell(value)
            except InvalidStateError:  # Its owner has completed the future by hand.
                pass
            except BaseException:  # A callback's SystemExit must not end the pool's thread.
                log.exception("exception calling a pool's callback")
        self._changes += 1

    def recover(self, worker: int, error: BaseException) -> None:
        """After a worker's death, fail what it had started, and offer again what it had not."""
        lost, again = [], []
        with self.lock:
            for task in [*self.tasks.values()]:
                if task.slot is None:
                    continue
                holder = self.board.holder(task.slot)
                if holder == worker:
                    task.deliveries += 1
                    started = self.board.state(task.slot) != CLAIMED
                    if started or task.stop_error is not None or task.deliveries >= MAX_DELIVERIES:
                        lost.append(task.id)
                        continue
                    self.board.post(task.slot, task.id)
                if task.addressee == worker:
                    task.slot, self._addressed[worker][task.id] = None, task
                    self.board.store(self.words[worker].addressed, min(self._addressed[worker]))
                elif task.addressee is None and holder in (worker, None):
                    again.append((task.id, task))  # It may have died with the offer in its hand.
            self._unposted = OrderedDict([*again, *self._unposted.items()])
        self.end((task_id, error, True) for task_id in lost)

    def take_back(self, task: Task) -> bool:
        """Keep workers from starting the task; False if one has. The lock has to be held."""
        if task.slot is None:
            return True
        self.board.claim(task.slot, task.id, 0, FREE)
        return self.board.state(task.slot) == FREE

    def fail_waiting(
        self, error: Callable[[], BaseException], addressee: int | None = None
    ) -> None:
        """End what has not started, or only that for one worker, since nobody can run it."""
        if addressee is None:
            for job in [*self.jobs]:
                job.stop(error())
        with self.lock:
            waiting = self.tasks if addressee is None else self._addressed[addressee]
            doomed = [*filter(self.take_back, [*waiting.values()])]
        self.end([(task.id, error(), True) for task in doomed])

    def statistics(self, workers: int, restarts: int) -> PoolStatistics:
        with self.lock:
            tasks = [*self.tasks.values()]
            running = [task for task in tasks if self.holder(task) is not None]
            queued = sum(task.is_counted for task in tasks) - len(running)
            queued += sum(job.waiting() for job in [*self.jobs])
            return self.tally.snapshot(max(queued, 0), len(running), workers, restarts)

    def close(self) -> None:
        with self.lock:
            self.tally.close()
            self.jobs_to_tend.clear()
            for channel in self._channels:
                channel.close()
