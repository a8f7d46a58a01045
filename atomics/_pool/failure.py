"""An exception's way from a worker to the parent, even if it cannot be pickled."""

from __future__ import annotations

import traceback
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from .._errors import WorkerDied, summarize


class RemoteTraceback(Exception):
    """The cause of a task's exception: where in the worker it was raised."""


class CannotStart(WorkerDied, BrokenProcessPool):
    """Every worker has failed to start, again and again."""


class Failure(NamedTuple):
    """An exception as text."""

    summary: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        return cls(summarize(error), "".join(traceback.format_exception(error)))

    def explain(self, error: BaseException) -> BaseException:
        cause = RemoteTraceback(f"in the worker:\n{self.traceback.rstrip()}")
        object.__setattr__(error, "__cause__", cause)  # it may be a frozen dataclass
        return error
