"""The errors of a pool's workers. Their base is slow to import, so they are not with the others."""

import copy
import signal
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from ..._errors import AtomicsError
from ..._naming import public

Error = TypeVar("Error", bound=BaseException)


@public
class WorkerDied(AtomicsError, BrokenProcessPool):
    """A pool's worker ended, by `signal` or with `exitcode`. What is not known is None.

    From a map, it has the item's `index`. Unlike a ProcessPoolExecutor, the pool goes on.
    """

    index: int | None = None

    def __init__(self, pid: int, status: int | None = None, during: str = "") -> None:
        super().__init__(pid, status, during)
        self.pid = pid
        self.signal = -status if status is not None and status < 0 else None
        self.exitcode = status if self.signal is None else None

    def __str__(self) -> str:
        if self.signal is not None:
            names = {int(member): member.name for member in signal.Signals}
            how = f"was killed by {names.get(self.signal, 'a signal')} (signal {self.signal})"
        else:
            how = "ended" if self.exitcode is None else f"exited with code {self.exitcode}"
        item = "" if self.index is None else f" (item {self.index} of a map)"
        return f"worker {self.pid} {how} {self.args[2]}".rstrip() + item


@public
class CannotStart(WorkerDied):
    """A pool's workers have failed to start. Its cause is the worker's own error."""


def twin_of(error: Error) -> Error:
    """Each future gets an exception of its own, which will gain a traceback of its own."""
    twin = copy.copy(error)
    twin.__cause__ = error.__cause__
    return twin
