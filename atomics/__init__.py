"""Processes working together through shared memory, without hanging or tearing after kill -9."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._channels.ring.consumer import Consumer
from ._channels.ring.producer import Producer
from ._channels.ring.ring import Ring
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
from ._values.abort import AbortFlag
from ._values.atomic import Atomic
from ._values.cell_waiting import WaitResult
from ._values.counter import Counter

if TYPE_CHECKING:
    from ._channels.queue.queue import Queue
    from ._pool import PoolStatistics, ProcessPool, TaskFuture, task_flag
    from ._sync.barrier import Barrier
    from ._sync.event import Event
    from ._sync.lock import Lock
    from ._sync.semaphore import Semaphore
    from ._values.atomic_array import AtomicArray
    from ._values.shared_array import SharedArray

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
    "AtomicArray": "_values.atomic_array",
    "Barrier": "_sync.barrier",
    "Event": "_sync.event",
    "Lock": "_sync.lock",
    "PoolStatistics": "_pool",
    "ProcessPool": "_pool",
    "Queue": "_channels.queue.queue",
    "Semaphore": "_sync.semaphore",
    "SharedArray": "_values.shared_array",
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
