"""The pool as its users see it."""

from __future__ import annotations

import math
import multiprocessing
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

from .._errors import summarize
from .._memory.options import whole_number
from .._naming import public
from .._os import cpus, launch, usage
from .._os.greenlets import one_at_a_time
from .._os.mutex import Mutex
from .._os.program import getpid
from .._values.abort import AbortFlag
from .._wait import watcher
from .._wait.drivers import deadline_for, require_flag, seconds
from .functions.calls import Call, Unpicklable
from .maps.input import iterator_over
from .maps.job import MapJob
from .maps.results import Results
from .parent import ending
from .parent.manager import Manager
from .parent.spec import WorkerSpec
from .parent.stream import StreamTask, TaskStream
from .shared.board import MOST_WORKERS
from .tasks.future import TaskFuture
from .tasks.statistics import PoolStatistics
from .tasks.task import Sink, Task

P = ParamSpec("P")
T = TypeVar("T")


def _checked_task_timeout(task_timeout: float | None) -> float | None:
    if (limit := seconds(task_timeout, "task_timeout")) <= 0:
        raise ValueError(f"task_timeout must be above 0 or None, not {task_timeout}")
    return None if limit == math.inf else limit


def _checked_count(value: int | None, name: str) -> int | None:
    if isinstance(value, bool):  # True would be taken for "on", and mean 1.
        raise TypeError(f"{name} must be an integer or None, not {value}")
    return None if value is None else whole_number(value, name, 1, sys.maxsize)


def _checked_context(mp_context: BaseContext | str | None) -> BaseContext:
    if mp_context is None:
        return launch.FreshContext()
    if isinstance(mp_context, str):
        return multiprocessing.get_context(mp_context)
    if not hasattr(mp_context, "Process"):
        raise TypeError(f"mp_context must be a multiprocessing context, not {mp_context!r}")
    return mp_context


def _thread_variables(stated: int | None, workers: int, context: BaseContext) -> dict[str, str]:
    count, forks = stated or max(cpus.usable() // workers, 1), context.get_start_method() == "fork"
    return usage.thread_variables(count, stated is not None, forks)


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
        threads_per_worker: int | None = None,
        max_memory_per_worker: int | None = None,
    ) -> None:
        if max_workers is None:
            max_workers = cpus.usable()
        self._max_workers = whole_number(max_workers, "max_workers", 1, MOST_WORKERS)
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be callable, not {type(initializer).__name__}")
        if not isinstance(initargs, Iterable):
            raise TypeError(f"initargs must be iterable, not {type(initargs).__name__}")
        threads = _checked_count(threads_per_worker, "threads_per_worker")
        max_memory = _checked_count(max_memory_per_worker, "max_memory_per_worker")
        if max_memory is not None and not usage.private_bytes(getpid()):
            raise OSError("max_memory_per_worker needs /proc, and this host has none")
        self._max_queue = whole_number(max_queue, "max_queue", 1)
        self._task_timeout = _checked_task_timeout(task_timeout)
        if not 0 <= seconds(grace, "grace") < math.inf:
            raise ValueError(f"grace must be a finite number of seconds, 0 or more, not {grace}")
        if abort is not None:
            require_flag(abort)
            # The pool has a handle of its own, since the caller may close theirs.
            abort = AbortFlag.__new__(AbortFlag)._bind_to(abort._memory, abort._origin)
        self._grace, self._abort = float(grace), abort
        kind, context = type(self), _checked_context(mp_context)
        self._spec = WorkerSpec(
            context, initializer, tuple(initargs),
            _checked_count(max_tasks_per_child, "max_tasks_per_child"), max_memory,
            self._task_timeout, partial(_thread_variables, threads, self._max_workers, context),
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
            raise launch.MissingMainGuard(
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

    def _prepare(
        self, call: Call, task_timeout: float | None, sink: Any = None
    ) -> tuple[Manager, TaskFuture[Any], Task | None]:
        """A call's sink, by default a future, and its task, or None if the sink has an error."""
        manager = self._start()
        id = next(manager.dispatcher.ids)
        if sink is None:
            sink = TaskFuture(manager.stopper, id)
        try:
            return manager, sink, Task(id, sink, manager.packer.pack_call(call), task_timeout)
        except Unpicklable as unpicklable:
            manager.dispatcher.reject(sink, unpicklable.args[0])
            return manager, sink, None

    def _post(self, call: Call, sink: Sink) -> None:
        """As `submit`, but it never waits for room, and the sink is told how the task ends."""
        manager, _, task = self._prepare(call, self._task_timeout, sink)
        if task is not None:
            manager.dispatcher.admit(task, beyond_limit=True)

    def _submit(
        self,
        call: Call,
        task_timeout: float | None,
        deadline: float = math.inf,
        abort: AbortFlag | None = None,
    ) -> TaskFuture[Any]:
        manager, future, task = self._prepare(call, task_timeout)
        if task is None or (dispatcher := manager.dispatcher).admit(task):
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
        return self._submit((fn, args, kwargs), self._task_timeout)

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
        return self._submit((fn, tuple(args), dict(kwargs or {})), limit, deadline, abort)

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
        manager, future, task = self._prepare((fn, tuple(args), dict(kwargs or {})), limit)
        await watcher.let_tasks_run()
        if task is None or (admit := partial(manager.dispatcher.admit, task))():
            return future
        if not await manager.dispatcher.lock.wait_until_async(admit, deadline, abort, in_line=True):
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
        futures = []
        for worker in range(self._max_workers):
            manager, future, task = self._prepare((fn, args, kwargs), self._task_timeout)
            futures.append(future)
            if task is not None:
                manager.dispatcher.admit_addressed(task, worker)
        manager.dispatcher.post()
        return futures

    def stream(
        self, fn: Callable[P, Iterable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> TaskStream[T]:
        """Run a generator in a worker, which pauses when it is far enough ahead of the reader."""
        manager = self._start()
        try:
            message = manager.packer.pack_call((fn, args, kwargs))
        except Unpicklable as unpicklable:
            raise unpicklable.args[0] from None
        task = StreamTask(manager, message)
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
        return_exceptions: bool = False,
    ) -> Iterator[T]:
        """Take the items, and return an iterator of the results. All run, even if it is not read.

        Chunks size themselves, unless `chunksize` is given. With `buffersize`, only that many
        items, or chunks of the given size, are taken ahead of the results that have been read.
        With `return_exceptions`, an item that fails gives its exception, and the map goes on.
        """
        deadline, window = deadline_for(timeout, None), None
        if chunksize is not None:
            chunksize = whole_number(chunksize, "chunksize", 1)
        if buffersize is not None:
            window = min(whole_number(buffersize, "buffersize", 1) * (chunksize or 1), sys.maxsize)
        items = iterator_over(iterables, is_read_at_once=window is None)
        job = self._map_job(fn, items, len(iterables) != 1, chunksize)
        return Results(job, window, deadline, ordered, return_exceptions).start()

    def _map_job(
        self, fn: object, items: Iterator[Any], star: bool, chunksize: int | None
    ) -> MapJob:
        return MapJob(self, self._start(), fn, items, star, chunksize)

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
                for is_ready in ending.finishing_inputs(manager):
                    await manager.dispatcher.lock.wait_until_async(is_ready)
                await manager.stopping.wait_until_async(manager.has_stopped)
            except BaseException as error:
                self._abort_all(summarize(error))
                raise

    def _abort_all(self, reason: str, grace: float | None = None) -> None:
        if (manager := self._manager_to_end()) is not None:
            ending.stop_accepting(manager)
            manager.abort_all(reason, grace)

    def terminate_workers(self) -> None:
        """Shut down, cancel what has not started, and send every worker SIGTERM."""
        self.shutdown(wait=False, cancel_futures=True)
        self._signal_workers("terminate")

    def kill_workers(self) -> None:
        """As `terminate_workers`, with SIGKILL."""
        self.shutdown(wait=False, cancel_futures=True)
        self._signal_workers("kill")

    def _signal_workers(self, method: str) -> None:
        for process in self._processes() if self._manager_to_end() else ():
            with suppress(ValueError, AttributeError):  # It has ended, and been closed.
                getattr(process, method)()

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
