"""Counting what a pool has done."""

from __future__ import annotations

from time import monotonic
from typing import NamedTuple

from ..._naming import public
from ..shared.board import Board


@public
class PoolStatistics(NamedTuple):
    """A snapshot of a pool. Each item of a map counts as a task."""

    queued: int
    running: int
    completed: int  # with a result
    failed: int  # with any exception
    cancelled: int
    workers: int  # alive and initialised
    restarts: int  # replacements of workers that died or were killed
    utilisation: float  # the share of all workers' time since the start that went to tasks


class Tally:
    """The dispatcher's lock guards it."""

    def __init__(self, board: Board) -> None:
        self.completed = self.failed = self.cancelled = 0
        self._board, self._began = board, monotonic()
        self._final_utilisation: float | None = None

    def _utilisation(self) -> float:
        if self._final_utilisation is not None:
            return self._final_utilisation
        available = (monotonic() - self._began) * self._board.workers
        return min(self._board.busy_seconds() / available, 1.0)

    def close(self) -> None:
        self._final_utilisation = self._utilisation()

    def snapshot(self, queued: int, running: int, workers: int, restarts: int) -> PoolStatistics:
        ended = self.completed, self.failed, self.cancelled
        return PoolStatistics(queued, running, *ended, workers, restarts, self._utilisation())
