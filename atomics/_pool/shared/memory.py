"""Keeping a worker to `max_memory_per_worker`.

While a task runs, a word of the worker's has | 62..40 the task | 39..0 its KiB at the start |.
Whoever finds that the task has added too much swaps in KILLED, and then kills the worker. The
worker clears the word by the same swap, so no kill hits the next task.
"""

from __future__ import annotations

import time

from ..._os import program, usage
from ..._os import worker as system
from .board import Board, WorkerWords

WATCH_SECONDS = 0.01
_KILLED = -1
_TASK_SHIFT, _TASK_BITS = 40, 23


class MemoryLimit:
    def __init__(self, board: Board, worker: int, limit: int) -> None:
        self._board, self._word, self._limit = board, WorkerWords(board, worker).memory, limit

    def enforce(self, pid: int) -> None:
        """The parent calls this regularly, and the worker as a task ends."""
        if (word := self._board.load(self._word)) <= 0:
            return
        added = usage.private_bytes(pid) - (word % (1 << _TASK_SHIFT) << 10)
        if added > self._limit and self._board.compare_and_set(self._word, word, _KILLED):
            system.kill(pid)

    def reason_for_death(self) -> str:
        """The parent asks this once for each dead worker."""
        if self._board.exchange(self._word, 0) != _KILLED:
            return ""
        return f", which added more than max_memory_per_worker, {self._limit} bytes"

    def begin_task(self, task: int) -> None:
        kibibytes = usage.private_bytes(program.getpid()) >> 10
        self._board.store(self._word, task % (1 << _TASK_BITS) << _TASK_SHIFT | kibibytes)

    def end_task(self) -> None:
        self.enforce(program.getpid())
        word = self._board.load(self._word)
        while word == _KILLED or not self._board.compare_and_set(self._word, word, 0):
            time.sleep(1)  # The kill is on its way.
