"""The parent's record of every unfinished task: admitting, posting, aborting and ending them.

Whoever takes a task out of the record, under the lock, completes its future, outside the lock. So
each task ends exactly once, and callbacks may use the pool.

Ctrl-C and signal handlers come into the caller's thread at calls and at the turns of loops. So
changes that belong together have neither between them, and every other step can be repeated.
"""

from __future__ import annotations

import copy
import math
import os
import queue
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import InvalidStateError
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

from .._codec.message import Parcel
from .._errors import Aborted, TaskTimeout
from .._naming import public
from .._os.mutex import Mutex
from .._values.abort import AbortFlag
from .._values.counter import Counter
from .._wait.gates import Steps
from . import board as states
from .board import TASK_SHIFT
from .channels import EXTRA_SPIN_NS, POKE, Channels, Payload
from .future import TaskFuture

# Arguments are copied at submit, so the queue is also full when their copies come to this much.
MAX_QUEUED_BYTES = 1 << 30
# A task whose mere arrival kills workers, for lack of memory say, must not do so for ever.
MAX_DELIVERIES = 3


Outcome = tuple[int, Any, bool]  # a task, its result or exception, and whether it failed


@public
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
    flags: tuple[AbortFlag, ...] = ()  # a process that the task forks may make another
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
        self._lock = Mutex()
        self._ids = count(1)
        self._tasks: dict[int, Task] = {}
        self._unposted: OrderedDict[int, Task] = OrderedDict()
        self._free_slots = list(range(self._board.slots))
        self._alarms: dict[int, float] = {}  # when a running task times out, or its grace ends
        self._bytes = 0
        self._changes = Counter.from_buffer(bytearray(Counter.buffer_size()))
        self._changes._extra_spin_ns = channels.reports._extra_spin_ns = EXTRA_SPIN_NS
        self._refusal: Callable[[], BaseException] | None = None
        self._completed = self._failed = self._cancelled = 0
        self._began = monotonic()
        self._final_utilisation: float | None = None

    @property
    def is_ours(self) -> bool:
        return self._pid == os.getpid()

    @property
    def is_interrupted(self) -> bool:
        """Whether the caller is a signal handler that has come in while the lock was held."""
        return bool(self._lock._is_owned())  # type: ignore[attr-defined]

    @property
    def finished(self) -> bool:
        if self._refusal is None:
            return False
        with self._lock:  # a signal handler may have refused in the middle of an admission
            return not self._tasks

    @property
    def next_alarm(self) -> float:
        if not self._alarms:
            return math.inf
        with self._lock:
            return min(self._alarms.values(), default=math.inf)

    def poke(self) -> None:
        """Wake the manager. If the queue is full or closed, it is awake or gone."""
        with suppress(queue.Full, ValueError):
            self._channels.reports.put_nowait((POKE, 0, 0, None))

    def new_future(self) -> TaskFuture[Any]:
        if self._pid != os.getpid():
            raise RuntimeError("this pool was inherited by fork: make a new one in this process")
        return TaskFuture(self, next(self._ids))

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
        if not self._unposted:
            return
        with self._lock:
            unposted = self._unposted
            while unposted:
                for task in unposted.values():  # noqa: B007 - the first, with no call after it
                    break
                else:
                    return
                if task.slot is None:
                    if not self._free_slots:
                        return
                    task.slot = self._free_slots[-1]
                    del self._free_slots[-1]
                    self._board.store(task.slot, task.id << TASK_SHIFT)  # post(), without a call
                ticket = task.id, task.slot, task.timeout is not None, task.payload
                try:
                    self._channels.tickets.put(ticket, False)
                except queue.Full:
                    return
                unposted.pop(task.id, None)

    def linger(self) -> None:
        """Spin, where that has been paying, until some task ends: sleeping takes longer."""
        changes = self._changes
        changes._spin(changes._memory, 0, changes.value & 0xFFFFFFFF)

    def find(self, task_id: int) -> Task | None:
        return self._tasks.get(task_id)

    def has_started(self, task_id: int) -> bool:
        """Also true of a task that has left the record."""
        with self._lock:
            task = self._tasks.get(task_id)
            return task is None or self._seat_of(task) is not None

    def _seat_of(self, task: Task) -> int | None:
        return None if task.slot is None else self._board.seat(task.slot)

    def _remove(self, task: Task) -> bool:
        if task.id not in self._tasks:
            return False
        del self._tasks[task.id]
        if task.slot is not None:
            self._free_slots += (task.slot,)
        if task.id in self._unposted:
            del self._unposted[task.id]
        if task.id in self._alarms:
            del self._alarms[task.id]
        self._bytes -= task.size
        self._changes += 1
        return True

    def end(self, outcomes: Iterable[Outcome]) -> None:
        """Many under one hold of the lock: taking turns at it with a submitter is slow for both."""
        ended = []
        with self._lock:
            for task_id, value, is_error in outcomes:
                if (task := self._tasks.get(task_id)) is None or not self._remove(task):
                    continue
                if task.verdict is not None:
                    value, is_error = task.verdict, True
                self._failed += is_error
                self._completed += not is_error
                ended.append((task.future, value, is_error))
        interruption = None
        for outcome in ended:
            try:
                _complete(*outcome)
            except BaseException as error:  # from a callback; the other futures must still end
                interruption = error
        if interruption is not None:
            raise interruption

    def stop(self, task_id: int | None, reason: str | None) -> bool:
        """Abort one task or all, or without a reason cancel them. False if that changes nothing."""
        if not self.is_ours:  # a forked child shares the board, but not the record
            return False
        taken: list[Task] = []
        try:
            return self._stop(task_id, reason, taken)
        except BaseException:
            self._stop(task_id, reason, taken)
            raise

    def _stop(self, task_id: int | None, reason: str | None, taken: list[Task]) -> bool:
        """`taken` has the tasks that have left the record and whose futures have yet to end."""
        asked = False
        with self._lock:
            ids = [*self._tasks] if task_id is None else [task_id]
            # All at once and newest first, or a worker that is freed would start one of them.
            for task in filter(None, map(self._tasks.get, reversed(ids))):
                if self._take_back(task) and self._remove(task):
                    taken += (task,)
                    task.future._withdrawn = reason is None
                    self._cancelled += reason is None
                    self._failed += reason is not None
            if reason is not None:
                for task in filter(None, map(self._tasks.get, ids)):
                    asked |= self._ask_to_stop(task, Aborted(reason))
        changed = asked or bool(taken)
        if asked or (taken and self._refusal is not None):
            self.poke()
        while taken:
            if reason is None:
                taken[-1].future._mark_cancelled()
            else:
                _complete(taken[-1].future, Aborted(reason), True)
            del taken[-1]
        return changed

    def _take_back(self, task: Task) -> bool:
        """Keep workers from starting the task; False if one has."""
        if task.slot is None:
            return True
        self._board.claim(task.slot, task.id, 0, states.FREE)
        return self._board.state(task.slot) == states.FREE

    def _ask_to_stop(self, task: Task, verdict: Aborted | TaskTimeout) -> bool:
        """False if it has a verdict already, which stays."""
        assert task.slot is not None
        due = monotonic() + self._grace
        if is_first := task.verdict is None:
            task.verdict, self._alarms[task.id] = verdict, due
        for state in states.CLAIMED, states.RUNNING:  # in the order that a worker goes through
            self._board.move(task.slot, state, states.ABORTING)
        for flag in task.flags:
            flag.set(str(task.verdict))
        return is_first

    def note_flag(self, task_id: int, flag: AbortFlag) -> None:
        with self._lock:
            if (task := self._tasks.get(task_id)) is not None:
                task.flags += (flag,)
                if task.verdict is not None:
                    flag.set(str(task.verdict))

    def note_start(self, task_id: int, when: float) -> None:
        with self._lock:
            task = self._tasks.get(task_id)
            if task is not None and task.timeout is not None and task.verdict is None:
                self._alarms[task_id] = when + task.timeout

    def sound_alarms(self) -> list[int]:
        """Time out the tasks that are due; return the seats whose workers must now be killed."""
        doomed, unreported = [], []
        with self._lock:
            now = monotonic()
            for task in [self._tasks[id_] for id_, due in [*self._alarms.items()] if due <= now]:
                del self._alarms[task.id]
                assert task.slot is not None
                if task.verdict is not None:
                    self._ask_to_stop(task, task.verdict)  # if Ctrl-C cut the first time short
                    if self._board.move(task.slot, states.ABORTING, states.DOOMED):
                        doomed.append(self._board.seat(task.slot) or 0)
                    else:  # its worker has left it, and the result is not worth waiting for
                        unreported.append(task)
                elif self._board.state(task.slot) != states.FINISHED:
                    text = f"the task ran for longer than its task_timeout of {task.timeout:g} s"
                    self._ask_to_stop(task, TaskTimeout(text))
        self.end((task.id, task.verdict, True) for task in unreported)
        return doomed

    def recover(self, seat: int, error: BaseException) -> None:
        """After a worker's death: fail what it had started, and offer again what it had not."""
        lost, again = [], []
        with self._lock:
            for task in [*self._tasks.values()]:
                if task.slot is None:
                    continue
                holder = self._board.seat(task.slot)
                if holder == seat:
                    task.deliveries += 1
                    started = self._board.state(task.slot) != states.CLAIMED
                    if started or task.verdict is not None or task.deliveries >= MAX_DELIVERIES:
                        lost.append(task.id)
                        continue
                    self._board.post(task.slot, task.id)
                if holder in (seat, None):  # it may have died with the ticket in its hand
                    again.append((task.id, task))
            self._unposted = OrderedDict([*again, *self._unposted.items()])
        self.end((task_id, error, True) for task_id in lost)

    def refuse(self, refusal: Callable[[], BaseException]) -> None:
        """Accept no more tasks. The first reason given stays."""
        with self._lock:
            self._refusal = self._refusal or refusal
            self._changes += 1
        self.poke()

    def abort_all(self, reason: str) -> None:
        self.refuse(lambda: Aborted(reason))
        self.stop(None, reason)

    def fail_all(self, error: BaseException) -> None:
        """For when no worker is left, or will be."""

        def fresh() -> BaseException:
            twin = copy.copy(error)
            twin.__cause__ = error.__cause__
            return twin

        self.refuse(fresh)
        self.end((task_id, fresh(), True) for task_id in [*self._tasks])

    def _utilisation(self) -> float:
        if self._final_utilisation is not None:
            return self._final_utilisation
        return min(self._board.busy_seconds() / (monotonic() - self._began) / self._workers, 1.0)

    def statistics(self, workers: int, restarts: int) -> PoolStatistics:
        with self._lock:
            running = sum(self._seat_of(task) is not None for task in [*self._tasks.values()])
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
