"""The parent's record of every unfinished task: admitting, posting, aborting and ending them.

Whoever takes a task out of the record, under the lock, completes its future, outside the lock. So
each task ends exactly once, and callbacks may use the pool.
"""

from __future__ import annotations

import copy
import math
import os
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

from .._abort import AbortFlag
from .._counter import Counter
from .._errors import Aborted, TaskTimeout
from .._message import Parcel
from .._waiting import Steps
from . import board as states
from .channels import POKE, Channels, Payload
from .future import TaskFuture

# Arguments are copied at submit, so the queue is also full when their copies come to this much.
MAX_QUEUED_BYTES = 1 << 30
# A task whose mere arrival kills workers, for lack of memory say, must not do so for ever.
MAX_DELIVERIES = 3


class PoolStatistics(NamedTuple):
    """A snapshot of a pool."""

    queued: int
    running: int
    completed: int  # with a result
    failed: int  # with any exception
    cancelled: int
    workers: int  # alive and initialised
    restarts: int  # replacements of workers that died or were killed
    utilisation: float  # the share of all workers' time since the start that went to tasks


class Task:
    slot: int | None = None
    flag: AbortFlag | None = None
    verdict: Aborted | TaskTimeout | None = None  # how it ends, whatever the worker reports
    deliveries = 0

    def __init__(
        self,
        future: TaskFuture[Any],
        payload: Payload,
        parcel: Parcel | None,
        timeout: float | None,
    ) -> None:
        self.future, self.payload, self.parcel, self.timeout = future, payload, parcel, timeout
        self.id = future._task_id
        self.size = payload if isinstance(payload, int) else len(payload)


class Dispatcher:
    def __init__(self, channels: Channels, workers: int, max_queue: int, grace: float) -> None:
        self._channels, self._board = channels, channels.board
        self._workers, self._limit, self._grace = workers, workers + max_queue, grace
        self._pid = os.getpid()
        self._lock = threading.RLock()  # signal handlers and finalizers may call in
        self._ids = count(1)
        self._tasks: dict[int, Task] = {}
        self._unposted: OrderedDict[int, Task] = OrderedDict()
        self._free_slots = list(range(self._board.slots))
        self._alarms: dict[int, float] = {}  # when a running task times out, or its grace ends
        self._bytes = 0
        self._changes = Counter.from_buffer(bytearray(Counter.buffer_size()))
        self._refusal: Callable[[], BaseException] | None = None
        self._completed = self._failed = self._cancelled = 0
        self._began = monotonic()
        self._final_utilisation: float | None = None

    @property
    def is_ours(self) -> bool:
        return self._pid == os.getpid()

    @property
    def finished(self) -> bool:
        with self._lock:
            return self._refusal is not None and not self._tasks

    @property
    def next_alarm(self) -> float:
        with self._lock:
            return min(self._alarms.values(), default=math.inf)

    def poke(self) -> None:
        """Wake the manager. If the queue is full or closed, it is awake or gone."""
        with suppress(queue.Full, ValueError):
            self._channels.reports.put_nowait((POKE, 0, 0, None))

    def new_future(self) -> TaskFuture[Any]:
        if self._pid != os.getpid():
            raise RuntimeError("this pool was inherited by fork: make a new one in this process")
        future: TaskFuture[Any] = TaskFuture()
        future._dispatcher, future._task_id = self, next(self._ids)
        return future

    def admit(self, task: Task, beyond_limit: bool = False) -> bool:
        """False if there is no room."""
        with self._lock:
            if self._refusal is not None:
                raise self._refusal()
            tasks = self._tasks
            full = len(tasks) >= self._limit or self._bytes + task.size > MAX_QUEUED_BYTES
            if full and len(tasks) >= self._workers and not beyond_limit:
                return False
            self._bytes += task.size
            tasks[task.id] = self._unposted[task.id] = task
            if len(self._unposted) == 1:
                self.post()
        return True

    def admitting(self, task: Task) -> Steps[None]:
        while True:
            seen = self._changes.value
            if self.admit(task):
                return
            if not (yield from self._changes._reaching(seen + 1)):
                raise queue.Full

    def reject(self, future: TaskFuture[Any], error: Exception) -> None:
        """End a task that could not be pickled."""
        with self._lock:
            if self._refusal is not None:
                raise self._refusal()
            self._failed += 1
        future.set_exception(error)

    def post(self) -> None:
        """Send tickets, in order, while there is room. After a Ctrl-C here one may go twice."""
        with self._lock:
            unposted = self._unposted
            while unposted:
                task = next(iter(unposted.values()))
                if task.slot is None:
                    if not self._free_slots:
                        return
                    slot = self._free_slots.pop()
                    self._board.post(slot, task.id)
                    task.slot = slot
                ticket = task.id, task.slot, task.timeout is not None, task.payload
                try:
                    self._channels.tickets.put(ticket, False)
                except queue.Full:
                    return
                unposted.pop(task.id, None)

    def find(self, task_id: int) -> Task | None:
        return self._tasks.get(task_id)

    def has_started(self, task_id: int) -> bool:
        with self._lock:
            task = self._tasks.get(task_id)
            return task is not None and self._seat_of(task) is not None

    def _seat_of(self, task: Task) -> int | None:
        return None if task.slot is None else self._board.seat(task.slot)

    def _remove(self, task: Task) -> None:
        del self._tasks[task.id]
        if task.slot is not None:
            self._free_slots.append(task.slot)
        if self._unposted:
            self._unposted.pop(task.id, None)
        if self._alarms:
            self._alarms.pop(task.id, None)
        self._bytes -= task.size
        self._changes += 1

    def _take_back(self, task: Task) -> bool:
        """Remove a task unless a worker has it."""
        if task.slot is not None and not self._board.claim(task.slot, task.id, 0, states.FREE):
            return False
        self._remove(task)
        return True

    def withdraw(self, task_id: int) -> bool:
        with self._lock:
            task = self._tasks.get(task_id)
            if task is None or not self._take_back(task):
                return False
            self._cancelled += 1
            return True

    def end(self, task_id: int, value: Any, is_error: bool) -> None:
        with self._lock:
            if (task := self._tasks.get(task_id)) is None:
                return
            self._remove(task)
            if task.verdict is not None:
                value, is_error = task.verdict, True
            if is_error:
                self._failed += 1
            else:
                self._completed += 1
        _complete(task.future, value, is_error)

    def abort(self, task_id: int, verdict: Aborted | TaskTimeout) -> bool:
        with self._lock:
            task = self._tasks.get(task_id)
            if task is None:
                return False
            if not self._take_back(task):
                return self._ask_to_stop(task, verdict)
            self._failed += 1
        _complete(task.future, verdict, True)
        return True

    def _ask_to_stop(self, task: Task, verdict: Aborted | TaskTimeout) -> bool:
        assert task.slot is not None
        for state in states.CLAIMED, states.RUNNING:  # in the order that a worker goes through
            if self._board.move(task.slot, state, states.ABORTING):
                task.verdict = verdict
                self._alarms[task.id] = monotonic() + self._grace
                if task.flag is not None:
                    task.flag.set(str(verdict))
                self.poke()
                return True
        return False

    def note_flag(self, task_id: int, flag: AbortFlag) -> None:
        with self._lock:
            if (task := self._tasks.get(task_id)) is not None:
                task.flag = flag
                if task.verdict is not None:
                    flag.set(str(task.verdict))

    def note_start(self, task_id: int, when: float) -> None:
        with self._lock:
            task = self._tasks.get(task_id)
            if task is not None and task.timeout is not None and task.verdict is None:
                self._alarms[task_id] = when + task.timeout

    def sound_alarms(self) -> list[int]:
        """Time out the tasks that are due; return the seats whose workers must now be killed."""
        doomed = []
        with self._lock:
            now = monotonic()
            for task in [self._tasks[each] for each, due in self._alarms.items() if due <= now]:
                del self._alarms[task.id]
                assert task.slot is not None
                if task.verdict is None:
                    text = f"the task ran for longer than its task_timeout of {task.timeout:g} s"
                    self._ask_to_stop(task, TaskTimeout(text))
                elif self._board.move(task.slot, states.ABORTING, states.DOOMED):
                    doomed.append(self._board.seat(task.slot) or 0)
        return doomed

    def recover(self, seat: int, error: BaseException) -> None:
        """After a worker's death: fail what it had started, and offer again what it had not."""
        lost, again = [], []
        with self._lock:
            for task in self._tasks.values():
                if task.slot is None:
                    continue
                holder = self._board.seat(task.slot)
                if holder == seat:
                    task.deliveries += 1
                    started = self._board.state(task.slot) != states.CLAIMED
                    if started or task.deliveries >= MAX_DELIVERIES:
                        lost.append(task.id)
                        continue
                    self._board.post(task.slot, task.id)
                if holder in (seat, None):  # it may have died with the ticket in its hand
                    again.append((task.id, task))
            self._unposted = OrderedDict([*again, *self._unposted.items()])
        for task_id in lost:
            self.end(task_id, error, True)

    def refuse(self, refusal: Callable[[], BaseException]) -> None:
        """Accept no more tasks. The first reason given stays."""
        with self._lock:
            self._refusal = self._refusal or refusal
            self._changes += 1
        self.poke()

    def _take_back_all(self) -> list[Task]:
        # All at once and newest first, or a worker that is freed would start one of them.
        return [task for task in reversed([*self._tasks.values()]) if self._take_back(task)][::-1]

    def cancel_queued(self) -> None:
        with self._lock:
            queued = self._take_back_all()
            self._cancelled += len(queued)
        for task in queued:
            task.future._mark_cancelled()

    def abort_all(self, reason: str) -> None:
        self.refuse(lambda: Aborted(reason))
        with self._lock:
            queued = self._take_back_all()
            self._failed += len(queued)
            for task in [*self._tasks.values()]:
                self._ask_to_stop(task, Aborted(reason))
        for task in queued:
            _complete(task.future, Aborted(reason), True)

    def fail_all(self, error: BaseException) -> None:
        """For when no worker is left, or will be."""

        def fresh() -> BaseException:
            twin = copy.copy(error)
            twin.__cause__ = error.__cause__
            return twin

        self.refuse(fresh)
        for task_id in [*self._tasks]:
            self.end(task_id, fresh(), True)

    def _utilisation(self) -> float:
        if self._final_utilisation is not None:
            return self._final_utilisation
        return min(self._board.busy_seconds() / (monotonic() - self._began) / self._workers, 1.0)

    def statistics(self, workers: int, restarts: int) -> PoolStatistics:
        with self._lock:
            running = sum(self._seat_of(task) is not None for task in self._tasks.values())
            ended = self._completed, self._failed, self._cancelled
            queued = len(self._tasks) - running
            return PoolStatistics(queued, running, *ended, workers, restarts, self._utilisation())

    def close(self) -> None:
        with self._lock:
            self._final_utilisation = self._utilisation()
            for channel in self._channels:
                channel.close()


def _complete(future: TaskFuture[Any], value: Any, is_error: bool) -> None:
    try:
        if is_error:
            future.set_exception(value)
        else:
            future.set_result(value)
    except InvalidStateError:  # its owner has completed it by hand
        pass
