"""The pool as its users see it."""

from __future__ import annotations

import math
import multiprocessing
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

from .._errors import summarize
from .._memory.options import whole_number
from .._naming import public
from .._os import cpus, launch
from .._os.greenlets import one_at_a_time
from .._os.mutex import Mutex
from .._os.program import getpid
from .._values.abort import AbortFlag
from .._wait import watcher
from .._wait.drivers import deadline_for, require_flag, seconds
from . import ending, mapping
from .board import MOST_WORKERS
from .calls import Unpicklable
from .catalog import Unanswered
from .future import TaskFuture
from .manager import Manager
from .map_input import Input, IteratorInput, input_of
from .map_results import Callbacks, Results
from .spec import WorkerSpec
from .statistics import PoolStatistics
from .stream import StreamTask, TaskStream
from .supervisor import CannotStart
from .task import Sink, Task

P = ParamSpec("P")
T = TypeVar("T")


def _checked_task_timeout(task_timeout: float | None) -> float | None:
    if (limit := seconds(task_timeout, "task_timeout")) <= 0:
        raise ValueError(f"task_timeout must be above 0 or None, not {task_timeout}")
    return None if limit == math.inf else limit


def _checked_context(mp_context: BaseContext | str | None) -> BaseContext:
    if mp_context is None:
        return launch.FreshContext()
    if isinstance(mp_context, str):
        return multiprocessing.get_context(mp_context)
    if not hasattr(mp_context, "Process"):
        raise TypeError(f"mp_context must be a multiprocessing context, not {mp_context!r}")
    return mp_context


@public
class ProcessPool(Executor):
    """An Executor whose queue is bounded, whose tasks can be stopped, and that replaces workers.

    Leaving its `with` block normally finishes the queued work. Leaving it by an exception, or
    setting the `abort` flag, aborts all of it.
    """

    # A subclass may set these, which protocol.Link and calls.CallPacker explain.
    _unpicklable_result: ClassVar[Callable[[Exception, object], Exception] | None] = None
    _copies_inherited: ClassVar[bool] = True

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | str | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        max_queue: int = 10_000,
        task_timeout: float | None = None,
        grace: float = 1.0,
        abort: AbortFlag | None = None,
    ) -> None:
        if max_workers is None:
            max_workers = cpus.usable()
        self._max_workers = whole_number(max_workers, "max_workers", 1, MOST_WORKERS)
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be callable, not {type(initializer).__name__}")
        if not isinstance(initargs, Iterable):
            raise TypeError(f"initargs must be iterable, not {type(initargs).__name__}")
        if max_tasks_per_child is not None:
            max_tasks_per_child = whole_number(
                max_tasks_per_child, "max_tasks_per_child", 1, sys.maxsize
            )
        self._max_queue = whole_number(max_queue, "max_queue", 1)
        self._task_timeout = _checked_task_timeout(task_timeout)
        if not 0 <= seconds(grace, "grace") < math.inf:
            raise ValueError(f"grace must be a finite number of seconds, 0 or more, not {grace}")
        if abort is not None:
            require_flag(abort)
            # The pool has a handle of its own, since the caller may close theirs.
            abort = AbortFlag.__new__(AbortFlag)._bind_to(abort._memory, abort._origin)
        self._grace, self._abort = float(grace), abort
        kind = type(self)
        self._spec = WorkerSpec(
            _checked_context(mp_context), initializer, tuple(initargs), max_tasks_per_child,
            kind._make_process, kind._unpicklable_result, kind._copies_inherited,
        )  # fmt: skip
        self._spec.check_picklable()
        # Nothing is made until first use: a pool at the top of a module is made again in every
        # worker that imports the module, and may be inherited by a pre-forking server's workers.
        self._manager: Manager | None = None
        self._is_shut_down = False
        self._starting = Mutex()

    @staticmethod
    def _make_process(
        context: Any, target: Callable[..., None], args: tuple[Any, ...], name: str
    ) -> BaseProcess:
        # It is no daemon, so that tasks may start processes.
        return context.Process(target=target, args=args, name=name, daemon=False)  # type: ignore[no-any-return]

    def _start(self) -> Manager:
        """Start every worker, unless that has been done, and check that the pool takes work."""
        if self._abort is not None:
            self._abort.check()
        if (manager := self._manager) is None:
            with self._starting, one_at_a_time(self._starting):
                manager = self._manager or self._start_workers()
        if manager.dispatcher.pid != getpid():
            raise RuntimeError("this pool was inherited by fork: make a new one in this process")
        return manager

    def _start_workers(self) -> Manager:
        if self._is_shut_down:
            raise ending.after_shutdown()
        if launch.is_importing_main():
            raise RuntimeError(
                "a worker imports the main script, and that has started a pool of its own: put the "
                'code that uses the pool under if __name__ == "__main__":'
            )
        manager = Manager(self._spec, self._max_workers, self._max_queue, self._grace, self._abort)
        try:
            manager.start()
            ending.end_with(self, manager)
            self._manager = manager
        except BaseException:
            ending.stop_accepting(manager)
            raise
        if self._is_shut_down:  # A signal handler has come in meanwhile.
            ending.stop_accepting(manager)
        return manager

    def _post(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        sink: Sink,
    ) -> None:
        """As `submit`, but it never waits for room, and the sink is told how the task ends."""
        manager = self._start()
        dispatcher = manager.dispatcher
        try:
            message = manager.pack_call(fn, args, kwargs)
        except Unpicklable as unpicklable:
            return dispatcher.reject(sink, unpicklable.args[0])
        dispatcher.admit(Task(next(dispatcher.ids), sink, message, self._task_timeout), True)

    def _submit(
        self,
        fn: Callable[..., T],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        task_timeout: float | None,
        deadline: float = math.inf,
        abort: AbortFlag | None = None,
    ) -> TaskFuture[T]:
        manager = self._start()
        dispatcher = manager.dispatcher
        future: TaskFuture[T] = TaskFuture(manager.stopper, id := next(dispatcher.ids))
        try:
            message = manager.pack_call(fn, args, kwargs)
        except Unpicklable as unpicklable:
            dispatcher.reject(future, unpicklable.args[0])
            return future
        task = Task(id, future, message, task_timeout)
        if dispatcher.admit(task):
            return future
        if threading.current_thread() is manager.thread:
            # This is a done-callback, in the very thread that would have to make room.
            dispatcher.admit(task, beyond_limit=True)
        elif not dispatcher.lock.wait_until(
            partial(dispatcher.admit, task), deadline, abort, in_line=True
        ):
            raise queue.Full
        return future

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        """Pickle the call now and queue it, waiting while the queue is full."""
        return self._submit(fn, args, kwargs, self._task_timeout)

    def _timeout_for(self, task_timeout: float | None) -> float | None:
        return self._task_timeout if task_timeout is None else _checked_task_timeout(task_timeout)

    def schedule(
        self,
        fn: Callable[..., T],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        task_timeout: float | None = None,
        timeout: float | None = None,
        abort: AbortFlag | None = None,
    ) -> TaskFuture[T]:
        """As `submit`, with options. `timeout` and `abort` apply to the wait for room."""
        deadline, limit = deadline_for(timeout, abort), self._timeout_for(task_timeout)
        return self._submit(fn, tuple(args), dict(kwargs or {}), limit, deadline, abort)

    async def schedule_async(
        self,
        fn: Callable[..., T],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        task_timeout: float | None = None,
        timeout: float | None = None,
        abort: AbortFlag | None = None,
    ) -> TaskFuture[T]:
        """As `schedule`, but the event loop runs while this waits."""
        deadline, limit = deadline_for(timeout, abort), self._timeout_for(task_timeout)
        call, manager = (fn, tuple(args), dict(kwargs or {})), self._start()
        dispatcher = manager.dispatcher
        future: TaskFuture[T] = TaskFuture(manager.stopper, id := next(dispatcher.ids))
        try:
            try:
                message = manager.packer.pack_call(*call)
            except Unanswered:
                await dispatcher.lock.wait_until_async(manager.supervisor.ask_for_manifest())
                message = manager.packer.pack_call(*call)
        except (Unpicklable, CannotStart) as error:
            dispatcher.reject(future, error.args[0] if isinstance(error, Unpicklable) else error)
            return future
        admit = partial(dispatcher.admit, Task(id, future, message, limit))
        await watcher.take_turns()
        if not admit() and not await dispatcher.lock.wait_until_async(
            admit, deadline, abort, in_line=True
        ):
            raise queue.Full
        return future

    async def submit_async(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> TaskFuture[T]:
        """As `submit`, but the event loop runs while this waits."""
        return await self.schedule_async(fn, args, kwargs)

    async def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Submit the call and await its result. Cancelling the await aborts the task."""
        future = await self.schedule_async(fn, args, kwargs)
        try:
            return await future
        finally:
            future.abort("the await was cancelled")

    def run_on_each(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[TaskFuture[T]]:
        """Run the call once in each worker, and return a future for each, in order of index.

        A worker runs it after the tasks that were submitted earlier, and before any later one.
        """
        manager, futures = self._start(), []
        dispatcher, message = manager.dispatcher, None
        for worker in range(self._max_workers):
            future: TaskFuture[T] = TaskFuture(manager.stopper, id := next(dispatcher.ids))
            futures.append(future)
            try:
                if message is None or getattr(message, "needs_descriptors", False):
                    message = manager.pack_call(fn, args, kwargs)
            except Unpicklable as unpicklable:
                dispatcher.reject(future, unpicklable.args[0])
            else:
                dispatcher.admit_addressed(Task(id, future, message, self._task_timeout), worker)
        dispatcher.post()
        return futures

    def stream(
        self, fn: Callable[P, Iterable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> TaskStream[T]:
        """Run a generator in a worker, which pauses when it is far enough ahead of the reader."""
        manager = self._start()
        try:
            message = manager.pack_call(fn, args, kwargs)
        except Unpicklable as unpicklable:
            raise unpicklable.args[0] from None
        task = StreamTask(manager, message, self._task_timeout)
        stream: TaskStream[T] = TaskStream(task, self)
        task.start()
        return stream

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
        ordered: bool = True,
    ) -> Iterator[T]:
        """Take the items, and return an iterator of the results. All run, even if it is not read.

        Chunks size themselves, unless `chunksize` is given. With `buffersize`, only that many
        items, or chunks of the given size, are taken ahead of the results that have been read.
        """
        deadline, window = deadline_for(timeout, None), None
        if chunksize is not None:
            chunksize = whole_number(chunksize, "chunksize", 1)
        if buffersize is not None:
            window = min(whole_number(buffersize, "buffersize", 1) * (chunksize or 1), sys.maxsize)
        manager = self._start()
        source = input_of(iterables, manager.pack, lazily=window is not None)
        job = self._mapping(manager, fn, source, len(iterables) != 1, chunksize)
        return Results(job, ordered, window, deadline).start()

    def _map(
        self,
        fn: Callable[..., Any],
        iterable: Iterable[Any],
        star: bool,
        chunksize: int | None,
        deliver: Callable[[int, list[Any], BaseException | None], None],
        finish: Callable[[int, BaseException | None], None],
    ) -> None:
        """As `map`, but the pool's thread calls these, which mapping.Recipient describes."""
        manager = self._start()
        is_whole = isinstance(iterable, list | tuple | range)
        source = Input(iterable[:]) if is_whole else IteratorInput(iter(iterable), manager.pack)  # type: ignore[index]
        Callbacks(deliver, finish).start(self._mapping(manager, fn, source, star, chunksize))

    def _mapping(
        self, manager: Manager, fn: object, source: Input, star: bool, chunksize: int | None
    ) -> mapping.Mapping:
        if self._spec.max_tasks is not None:  # Each item counts as one of a worker's tasks.
            chunksize = chunksize or 1
        return mapping.Mapping(self, manager, fn, source, star, chunksize, self._task_timeout)

    def statistics(self) -> PoolStatistics:
        """A snapshot of the pool's counts."""
        if self._manager is None:
            return PoolStatistics(0, 0, 0, 0, 0, 0, 0, 0.0)
        return self._manager.statistics()

    def _processes(self) -> list[BaseProcess]:
        workers = self._manager.supervisor.workers if self._manager else []
        return [process for worker in workers if (process := worker.process) is not None]

    def _linger(self) -> None:
        if self._manager is not None:
            self._manager.dispatcher.linger()

    def _manager_to_end(self) -> Manager | None:
        with self._starting, one_at_a_time(self._starting):
            self._is_shut_down, manager = True, self._manager
        return manager if manager is not None and manager.dispatcher.is_ours else None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accept no more tasks, and let the workers go once the accepted ones have ended."""
        if (manager := self._manager_to_end()) is None:
            return
        if cancel_futures or not wait:
            ending.stop_accepting(manager)
        if cancel_futures:
            manager.stopper.stop_all(None)
        if wait:
            ending.shut_down_and_wait(manager)

    async def shutdown_async(self, *, cancel_futures: bool = False) -> None:
        """Cancelling this await aborts the remaining work."""
        self.shutdown(wait=False, cancel_futures=cancel_futures)
        if (manager := self._manager_to_end()) is not None:
            try:
                await manager.stopping.wait_until_async(manager.has_stopped)
            except BaseException as error:
                self._abort_all(summarize(error))
                raise

    def _abort_all(self, reason: str, grace: float | None = None) -> None:
        if (manager := self._manager_to_end()) is not None:
            ending.stop_accepting(manager)
            manager.abort_all(reason, grace)

    def _terminate(self, reason: str) -> None:
        """Kill the workers now, fail what is left with Aborted, and wait for the pool to go."""
        self._abort_all(reason, grace=0)
        self.shutdown()

    def __enter__(self) -> Self:
        if self._manager is None and not self._is_shut_down:
            with self._starting, one_at_a_time(self._starting):
                self._manager or self._start_workers()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._abort_all(summarize(error))
        self.shutdown()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, error_type: object, error: BaseException | None, traceback: object
    ) -> None:
        if error is not None:
            self._abort_all(summarize(error))
        await self.shutdown_async()
