"""An exception's way from a worker to the parent, even if it cannot be pickled."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._errors import summarize


class RemoteTraceback(Exception):
    """The cause of a task's exception: where in the worker it was raised."""


class Failure(NamedTuple):
    """An exception as text, which always arrives, and as a message of its own, which may not."""

    summary: str
    traceback: str
    pickled: bytes | bytearray = b""

    @classmethod
    def of(cls, error: BaseException, pickled: bytes | bytearray = b"") -> Failure:
        import traceback  # It is slow to import.

        try:
            lines = traceback.format_exception(error)
        except Exception:  # Its __getattr__ may raise something other than AttributeError.
            lines = [*traceback.format_tb(error.__traceback__), summarize(error)]
        return cls(summarize(error), "".join(lines), pickled)

    def exception(self, load: Callable[[bytes | bytearray], Any]) -> BaseException:
        try:
            error = load(self.pickled)
        except BaseException as why:
            error = summarize(why)
        if not isinstance(error, BaseException):
            text = f"the task raised {self.summary}, which cannot be unpickled: {error}"
            error = pickle.UnpicklingError(text)
        return self.explain(error)

    def explain(self, error: BaseException) -> BaseException:
        cause = RemoteTraceback(f"in the worker:\n{self.traceback.rstrip()}")
        object.__setattr__(error, "__cause__", cause)  # It may be a frozen dataclass.
        return error
