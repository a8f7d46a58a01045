"""Contexts that make our objects.

Each module is imported on first use, because workers start often. It is the public one, because
cloudpickle copies a class whose module has not been imported.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterable
from multiprocessing import context as standard
from typing import Any

from .._os import cpython
from ._mirror import Namesake, in_module

# These take a SimpleQueue apart, and wait on its pipe together with their workers' exits.
_NEED_A_PIPE = {"concurrent.futures.process", "multiprocessing.pool"}
_standard_simple_queue = standard.BaseContext.SimpleQueue


class Context(standard.BaseContext, metaclass=Namesake):
    """Whatever this class does not define is the standard library's.

    `install` gives these factories to the standard contexts. As there, asking for the context fixes
    the start method.
    """

    def get_context(self, method: str | None = None) -> Any:
        """The context of that start method, or else the one in use."""
        if method is None:
            return self
        return _BY_METHOD[multiprocessing.get_context(method).get_start_method()]

    def Lock(self) -> Any:
        """A lock that any process or thread may release."""
        from .synchronize import Lock

        return Lock(ctx=self.get_context())

    def RLock(self) -> Any:
        """A lock that the thread which holds it can take again."""
        from .synchronize import RLock

        return RLock(ctx=self.get_context())

    def Condition(self, lock: Any = None) -> Any:
        """A condition variable, on the given lock or on an RLock of its own."""
        from multiprocessing import synchronize as theirs

        from .._sync.lock import BaseLock
        from .synchronize import Condition

        # Only the standard library's Condition can wait on one of the standard library's locks.
        is_ours = lock is None or isinstance(lock, BaseLock)
        return (Condition if is_ours else theirs.Condition)(lock, ctx=self.get_context())

    def Semaphore(self, value: int = 1) -> Any:
        """A semaphore. A permit taken by `with` comes back if its process dies."""
        from .synchronize import Semaphore

        return Semaphore(value, ctx=self.get_context())

    def BoundedSemaphore(self, value: int = 1) -> Any:
        """A semaphore that cannot be released beyond its first value."""
        from .synchronize import BoundedSemaphore

        return BoundedSemaphore(value, ctx=self.get_context())

    def Event(self) -> Any:
        """An event."""
        from .synchronize import Event

        return Event(ctx=self.get_context())

    def Barrier(
        self,
        parties: int,
        action: Callable[..., object] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """A barrier."""
        from .synchronize import Barrier

        return Barrier(parties, action, timeout, ctx=self.get_context())

    def Queue(self, maxsize: int = 0) -> Any:
        """A queue."""
        from .queues import Queue

        return Queue(maxsize, ctx=self.get_context())

    def JoinableQueue(self, maxsize: int = 0) -> Any:
        """A queue with `task_done` and `join`."""
        from .queues import JoinableQueue

        return JoinableQueue(maxsize, ctx=self.get_context())

    def SimpleQueue(self) -> Any:
        """A queue with only `put`, `get`, `empty` and `close`."""
        if cpython.callers_module() in _NEED_A_PIPE:
            return _standard_simple_queue(self)
        from .queues import SimpleQueue

        return SimpleQueue(ctx=self.get_context())

    def Pool(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
    ) -> Any:
        """A pool of this context's processes. A task whose worker dies raises WorkerDied."""
        from .pool import Pool

        return Pool(processes, initializer, initargs, maxtasksperchild, self.get_context())

    def RawValue(self, typecode_or_type: Any, *args: Any) -> Any:
        """A ctypes object in shared memory."""
        from .sharedctypes import RawValue

        return RawValue(typecode_or_type, *args)

    def RawArray(self, typecode_or_type: Any, size_or_initializer: Any) -> Any:
        """A ctypes array in shared memory."""
        from .sharedctypes import RawArray

        return RawArray(typecode_or_type, size_or_initializer)

    def Value(self, typecode_or_type: Any, *args: Any, lock: Any = True) -> Any:
        """A ctypes object in shared memory, behind a lock."""
        from .sharedctypes import Value

        return Value(typecode_or_type, *args, lock=lock, ctx=self.get_context())

    def Array(self, typecode_or_type: Any, size_or_initializer: Any, *, lock: Any = True) -> Any:
        """A ctypes array in shared memory, behind a lock."""
        from .sharedctypes import Array

        return Array(typecode_or_type, size_or_initializer, lock=lock, ctx=self.get_context())


@in_module("context")
class ForkContext(Context, standard.ForkContext):
    """Starts processes by fork."""


@in_module("context")
class SpawnContext(Context, standard.SpawnContext):
    """Starts each process as a fresh interpreter."""


@in_module("context")
class ForkServerContext(Context, standard.ForkServerContext):
    """Starts processes from the standard library's fork server."""


@in_module("context")
class _DefaultContext(Context):
    """Follows the standard library's start method, so that there is only one to set."""

    def get_context(self, method: str | None = None) -> Any:
        """The context of that start method, or else the one in use."""
        return super().get_context(multiprocessing.get_start_method() if method is None else method)


_BY_METHOD = {"fork": ForkContext(), "spawn": SpawnContext(), "forkserver": ForkServerContext()}
_default_context = _DefaultContext()
