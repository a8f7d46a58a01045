"""Processes working together through shared memory, without hanging or tearing after kill -9."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._channels.ring.consumer import Consumer as Consumer
from ._channels.ring.producer import Producer as Producer
from ._channels.ring.ring import Ring as Ring
from ._errors import Aborted as Aborted
from ._errors import AtomicsError as AtomicsError
from ._errors import Closed as Closed
from ._errors import Corrupt as Corrupt
from ._errors import OwnerDied as OwnerDied
from ._errors import PeerLost as PeerLost
from ._errors import RoleTaken as RoleTaken
from ._errors import TaskTimeout as TaskTimeout
from ._memory.kinds import MODULES as _KINDS
from ._values.abort import AbortFlag as AbortFlag
from ._values.atomic import Atomic as Atomic
from ._values.cell_waiting import WaitResult as WaitResult
from ._values.counter import Counter as Counter

# Every spawned worker pays for `import atomics`, so the rest loads on first use.
if TYPE_CHECKING:
    from . import _stable as _stable  # Only pickles name it, and freezers have to find it.
    from ._channels.broadcast.broadcast import Broadcast as Broadcast
    from ._channels.broadcast.publisher import Publisher as Publisher
    from ._channels.broadcast.subscriber import Subscriber as Subscriber
    from ._channels.queue.dead_letters import DeadLetter as DeadLetter
    from ._channels.queue.dead_letters import DeadLetters as DeadLetters
    from ._channels.queue.queue import Queue as Queue
    from ._dict.atomic_dict import AtomicDict as AtomicDict
    from ._dict.atomic_dict import DictStatistics as DictStatistics
    from ._pool.executor import ProcessPool as ProcessPool
    from ._pool.parent.stream import TaskStream as TaskStream
    from ._pool.shared.errors import CannotStart as CannotStart
    from ._pool.shared.errors import WorkerDied as WorkerDied
    from ._pool.tasks.future import TaskFuture as TaskFuture
    from ._pool.tasks.statistics import PoolStatistics as PoolStatistics
    from ._pool.worker.serving import task_flag as task_flag
    from ._pool.worker.serving import worker_index as worker_index
    from ._sync.barrier import Barrier as Barrier
    from ._sync.condition import Condition as Condition
    from ._sync.event import Event as Event
    from ._sync.lock import Lock as Lock
    from ._sync.rlock import RLock as RLock
    from ._sync.semaphore import Semaphore as Semaphore
    from ._values.atomic_array import AtomicArray as AtomicArray
    from ._values.shared_array import SharedArray as SharedArray
    from ._values.shared_list import SharedList as SharedList
    from ._wait.many import wait as wait
    from ._wait.many import wait_async as wait_async
else:
    _LAZY = {
        **_KINDS,
        "CannotStart": "_pool.shared.errors",
        "WorkerDied": "_pool.shared.errors",
        "PoolStatistics": "_pool.tasks.statistics",
        "ProcessPool": "_pool.executor",
        "TaskFuture": "_pool.tasks.future",
        "task_flag": "_pool.worker.serving",
        "DeadLetter": "_channels.queue.dead_letters",
        "DeadLetters": "_channels.queue.dead_letters",
        "DictStatistics": "_dict.atomic_dict",
        "Publisher": "_channels.broadcast.publisher",
        "Subscriber": "_channels.broadcast.subscriber",
        "wait": "_wait.many",
        "wait_async": "_wait.many",
        "worker_index": "_pool.worker.serving",
        "TaskStream": "_pool.parent.stream",
    }
    __all__ = sorted(
        {name for name, value in globals().items() if getattr(value, "__module__", "") == __name__}
        | set(_LAZY)
    )

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'atomics' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_LAZY[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
