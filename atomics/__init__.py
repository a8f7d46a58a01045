"""Processes working together through shared memory, without hanging or tearing after kill -9."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._abort import AbortFlag
from ._atomic import Atomic
from ._cell import WaitResult
from ._counter import Counter
from ._errors import (
    Aborted,
    AtomicsError,
    Closed,
    Corrupt,
    OwnerDied,
    PeerLost,
    RoleTaken,
    TaskTimeout,
    WorkerDied,
)
from ._ring import Consumer, Producer, Ring

if TYPE_CHECKING:
    from ._atomic_array import AtomicArray
    from ._lock import Lock
    from ._pool import PoolStatistics, ProcessPool, TaskFuture, task_flag
    from ._queue import Queue
    from ._shared_array import SharedArray
    from ._sync import Barrier, Event, Semaphore

__all__ = [
    "AbortFlag",
    "Aborted",
    "Atomic",
    "AtomicArray",
    "AtomicsError",
    "Barrier",
    "Closed",
    "Consumer",
    "Corrupt",
    "Counter",
    "Event",
    "Lock",
    "OwnerDied",
    "PeerLost",
    "PoolStatistics",
    "ProcessPool",
    "Producer",
    "Queue",
    "Ring",
    "RoleTaken",
    "Semaphore",
    "SharedArray",
    "TaskFuture",
    "TaskTimeout",
    "WaitResult",
    "WorkerDied",
    "task_flag",
]

# Every spawned worker pays for `import atomics`, so these load on first use.
_LAZY = {
    "AtomicArray": "_atomic_array",
    "Barrier": "_sync",
    "Event": "_sync",
    "Lock": "_lock",
    "PoolStatistics": "_pool",
    "ProcessPool": "_pool",
    "Queue": "_queue",
    "Semaphore": "_sync",
    "SharedArray": "_shared_array",
    "TaskFuture": "_pool",
    "task_flag": "_pool",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'atomics' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_LAZY[name]}", __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
