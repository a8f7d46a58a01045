"""Cancelling, aborting and timing out tasks."""

from __future__ import annotations

import math
from concurrent.futures import CancelledError, InvalidStateError
from contextlib import suppress
from time import monotonic

from ..._errors import Aborted, TaskTimeout
from ..._values.abort import AbortFlag
from ..shared.board import ABORTING, CLAIMED, DOOMED, FINISHED, RUNNING
from .dispatch import Dispatcher
from .task import Task


class Stopper:
    def __init__(self, dispatcher: Dispatcher, grace: float) -> None:
        self.dispatcher, self.grace = dispatcher, grace
        self._board, self._lock = dispatcher.board, dispatcher.lock
        self._tasks, self._alarms = dispatcher.tasks, dispatcher.alarms

    def stop_all(self, reason: str | None) -> None:
        """Abort all work, or without a reason cancel what has not started."""
        if reason is not None:
            self.dispatcher.refuse(lambda: Aborted(reason))
        for job in [*self.dispatcher.jobs]:
            job.stop(CancelledError() if reason is None else Aborted(reason))
        self.stop(None, reason)

    def stop(self, task_id: int | None, reason: str | None) -> bool:
        """Abort one task or all, or without a reason cancel them. False if that changes nothing."""
        if not self.dispatcher.is_ours:  # A forked child shares the board, but not the record.
            return False
        taken: list[Task] = []
        try:
            return self._stop(task_id, reason, taken)
        except BaseException:
            self._stop(task_id, reason, taken)
            raise

    def _stop(self, task_id: int | None, reason: str | None, taken: list[Task]) -> bool:
        """`taken` has the tasks that have left the record and whose sinks have yet to be told."""
        with self._lock:
            asked = self._take_or_ask(task_id, reason, taken)
            if taken:
                self._lock.notify_all()
        changed = asked or bool(taken)
        while taken:
            if reason is None:
                taken[-1].end_cancelled()
            else:
                with suppress(InvalidStateError):  # Its owner has completed the future by hand.
                    taken[-1].sink.set_exception(Aborted(reason))
            del taken[-1]
        if asked or (changed and self.dispatcher.refusal is not None):
            self.dispatcher.wake_manager()
        return changed

    def _take_or_ask(self, task_id: int | None, reason: str | None, taken: list[Task]) -> bool:
        """Take back what has not started, and return whether any other task was asked to stop."""
        asked, dispatcher = False, self.dispatcher
        ids = [*self._tasks] if task_id is None else [task_id]
        # They go all at once and newest first, or a worker that is freed would start one.
        for task in filter(None, map(self._tasks.get, reversed(ids))):
            if dispatcher.take_back(task) and dispatcher.remove(task):
                taken += (task,)
                dispatcher.tally.cancelled += task.is_counted and reason is None
                dispatcher.tally.failed += task.is_counted and reason is not None
                if reason is None:
                    task.withdraw()
        if reason is not None:
            for task in filter(None, map(self._tasks.get, ids)):
                asked |= self._ask_to_stop(task, Aborted(reason))
        return asked

    def _ask_to_stop(self, task: Task, stop_error: Aborted | TaskTimeout) -> bool:
        """False if it has a stop error already, which stays."""
        assert task.slot is not None
        due = monotonic() + self.grace
        if is_first := task.stop_error is None:
            task.stop_error, self._alarms[task.id] = stop_error, due
        for state in CLAIMED, RUNNING:  # A worker goes through them in this order.
            self._board.move(task.slot, state, ABORTING)
        task.interrupt()
        for flag in task.flags:
            flag.set(str(task.stop_error))
        return is_first

    def note_flag(self, task_id: int, flag: AbortFlag) -> None:
        with self._lock:
            if (task := self._tasks.get(task_id)) is not None:
                task.flags += (flag,)
                if task.stop_error is not None:
                    flag.set(str(task.stop_error))

    def note_start(self, task_id: int, when: float) -> None:
        with self._lock:
            task = self._tasks.get(task_id)
            if task is not None and task.timeout is not None and task.stop_error is None:
                self._alarms[task_id] = when + task.timeout

    def postpone_alarms(self, seconds: float) -> None:
        with self._lock:
            self._alarms.update({id: due + seconds for id, due in self._alarms.items()})

    @property
    def next_alarm(self) -> float:
        if not self._alarms:
            return math.inf
        with self._lock:
            return min(self._alarms.values(), default=math.inf)

    def sound_alarms(self) -> list[int]:
        """Time out the tasks that are due; return the workers that now have to be killed."""
        doomed, unreported = [], []
        with self._lock:
            now = monotonic()
            for task in [self._tasks[id] for id, due in [*self._alarms.items()] if due <= now]:
                del self._alarms[task.id]
                assert task.slot is not None
                if task.stop_error is not None:
                    self._ask_to_stop(task, task.stop_error)  # Ctrl-C may have cut the first short.
                    if self._board.move(task.slot, ABORTING, DOOMED):
                        doomed.append(self._board.holder(task.slot) or 0)
                    else:  # Its worker has left it, and the result is not worth waiting for.
                        unreported.append(task)
                elif self._board.state(task.slot) != FINISHED:
                    text = f"the task ran for longer than its task_timeout of {task.timeout:g} s"
                    self._ask_to_stop(task, TaskTimeout(text))
        if unreported:
            self.dispatcher.end((task.id, task.stop_error, True) for task in unreported)
        return doomed
