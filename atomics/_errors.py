"""One class for each thing that a caller would do differently."""

import queue
from typing import TYPE_CHECKING, Any

from ._naming import public


@public
class AtomicsError(Exception):
    """The base of this library's own errors."""


@public
class Aborted(AtomicsError):
    """An abort flag was set, or a task was aborted."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class _EndError(AtomicsError):
    """`end` is the end of a ring that raised this. Ends do not travel, so pickling drops it."""

    def __init__(self, message: str = "", end: Any = None) -> None:
        super().__init__(message)
        self.end = end

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, {**self.__dict__, "end": None}


_ShutDown = Exception if TYPE_CHECKING else getattr(queue, "ShutDown", Exception)


@public
class Closed(_EndError, _ShutDown):  # type: ignore[misc, valid-type]
    """The other end of a ring closed on purpose, or a queue was shut down."""


@public
class PeerLost(_EndError):
    """The other end of a ring died, left its block by an exception or was dropped unclosed."""


@public
class RoleTaken(AtomicsError):
    """A live process already holds this end of the ring."""


@public
class OwnerDied(AtomicsError):
    """A lock's holder died, so what the lock guards may be half changed."""


@public
class Corrupt(AtomicsError):
    """Shared memory holds something that this library cannot have written."""


@public
class TaskTimeout(AtomicsError, TimeoutError):
    """A task ran for longer than its `task_timeout`."""


def is_from_signal_handler(error: BaseException) -> bool:
    """The system's errors have a number, and a handler's TimeoutError has none."""
    return isinstance(error, OSError) and error.errno is None


def summarize(error: BaseException) -> str:
    """An exception's type and message, as at the end of a traceback."""
    try:
        import traceback  # It is slow to import, and out of reach for some who have dropped root.

        return "".join(traceback.format_exception_only(error)).strip()
    except Exception:  # Its __getattr__ may raise something other than AttributeError.
        return type(error).__name__
