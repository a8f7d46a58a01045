"""The pool as its users see it."""

from __future__ import annotations

import math
import multiprocessing
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import cached_property, partial
from multiprocessing.context import BaseContext
from typing import Any, ParamSpec, Self, TypeVar

from .._errors import summarize
from .._memory.options import whole_number
from .._naming import public
from .._os.exit import ExitHook
from .._os.mutex import Mutex
from .._values.abort import AbortFlag
from .._wait.drivers import check_abort, require_flag, run, run_async, seconds
from . import mapping
from .board import MAX_SEATS
from .channels import enclose
from .dispatch import Dispatcher, PoolStatistics, Task
from .functions import pack_call
from .future import TaskFuture
from .manager import Manager
from .seat import Recipe

P = ParamSpec("P")
T = TypeVar("T")

_managers: weakref.WeakSet[Manager] = weakref.WeakSet()


def _shut_down() -> RuntimeError:
    return RuntimeError("cannot schedule new futures after shutdown")


def _stop_accepting(manager: Manager) -> None:
    if manager.dispatcher.is_ours:
        manager.dispatcher.refuse(_shut_down)


def _join(manager: Manager) -> None:
    """Wait for the workers to go. Being interrupted in that aborts their work."""
    if manager.dispatcher.is_interrupted:  # the pool's thread needs the lock that this one holds
        return
    if manager.thread.is_alive() and manager.thread is not threading.current_thread():
        try:
            manager.stopped.wait()
        except BaseException as error:
            manager.abort_all(summarize(error))
            raise
        finally:
            manager.stopped.wait()
            manager.thread.join()


def _finish_all() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    managers = [manager for manager in _managers if manager.dispatcher.is_ours]
    for manager in managers:
        _stop_accepting(manager)
        if interrupted:
            manager.abort_all("KeyboardInterrupt")
    for manager in managers:
        _join(manager)


# Before multiprocessing waits for its children, which the workers are.
_exit_hook = ExitHook(_finish_all, priority=20)


def _checked_task_timeout(task_timeout: float | None) -> float | None:
    if (limit := seconds(task_timeout, "task_timeout")) <= 0:
        raise ValueError(f"task_timeout must be above 0 or None, not {task_timeout}")
    return None if limit == math.inf else limit


def _checked_context(mp_context: BaseContext | str | None) -> BaseContext:
    if mp_context is None or isinstance(mp_context, str):
        return multiprocessing.get_context("forkserver" if mp_context is None else mp_context)
    if not hasattr(mp_context, "Process"):
        raise TypeError(f"mp_context must be a multiprocessing context, not {mp_context!r}")
    return mp_context


@public
class ProcessPool(Executor):
    """An Executor whose queue is bounded, whose tasks can be stopped, and that replaces workers.

    Leaving its `with` block normally finishes the queued work. Leaving it by an exception, or
    setting the `abort` flag, aborts all of it.
    """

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
            max_workers = len(os.sched_getaffinity(0))
        self._max_workers = whole_number(max_workers, "max_workers", 1, MAX_SEATS)
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be callable, not {type(initializer).__name__}")
        if not isinstance(initargs, Iterable):
            raise TypeError(f"initargs must be iterable, not {type(initargs).__name__}")
        if max_tasks_per_child is not None:
            max_tasks_per_child = whole_number(
                max_tasks_per_child, "max_tasks_per_child", 1, sys.maxsize
            )
        max_queue = whole_number(max_queue, "max_queue", 1)
        self._task_timeout = _checked_task_timeout(task_timeout)
        if not 0 <= seconds(grace, "grace") < math.inf:
            raise ValueError(f"grace must be a finite number of seconds, 0 or more, not {grace}")
        if abort is not None:
            require_flag(abort)
            # A handle of our own, since the caller may close theirs.
            abort = AbortFlag.__new__(AbortFlag)._bind_to(abort._memory, abort._origin)
        self._abort = abort
        context = _checked_context(mp_context)
        recipe = Recipe(context, initializer, tuple(initargs), max_tasks_per_child)
        recipe.rehearse()

        self._new_manager = partial(
            Manager, recipe, self._max_workers, max_queue, float(grace), abort
        )
        self._started = False
        self._starting = Mutex()

    # Made on first use: a pool at the top of a module is made again in every worker that imports
    # the module, and may be inherited by the workers of a pre-forking server.
    @cached_property
    def _manager(self) -> Manager:
        with self._starting:  # cached_property lets two threads in at once
            if "_manager" not in vars(self):
                self._manager = self._new_manager()
            return self._manager

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        return self._manager.dispatcher

    def _start(self) -> None:
        with self._starting:
            if not self._started:
                _exit_hook.install()
                _managers.add(manager := self._manager)
                weakref.finalize(self, _stop_accepting, manager).atexit = False
                try:
                    self._started = True
                    manager.start()
                except BaseException:
                    _stop_accepting(manager)
                    raise

    def _prepare(
        self, call: tuple[Any, ...], task_timeout: float | None
    ) -> tuple[TaskFuture[Any], Task | None]:
        """The future, and its task unless that has failed already."""
        if self._abort is not None:
            self._abort.check()
        if not self._started:
            self._start()
        future = self._dispatcher.new_future()
        try:
            payload, parcel = enclose(pack_call(*call))
        except Exception as error:
            self._dispatcher.reject(future, error)
            return future, None
        if parcel is not None and isinstance(payload, int):
            parcel.freeze()
        return future, Task(future, payload, parcel, task_timeout)

    def _schedule(
        self,
        call: tuple[Any, ...],
        task_timeout: float | None,
        timeout: float | None = None,
        abort: AbortFlag | None = None,
    ) -> TaskFuture[Any]:
        future, task = self._prepare(call, task_timeout)
        if task is not None and not self._dispatcher.admit(task):
            if threading.current_thread() is self._manager.thread:
                # A done-callback: it runs in the very thread that would have to make room.
                self._dispatcher.admit(task, beyond_limit=True)
            else:
                run(self._dispatcher.admitting(task), timeout, abort)
        return future

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        """Pickle the call now and queue it, waiting while the queue is full."""
        return self._schedule((fn, args, kwargs), self._task_timeout)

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
        seconds(timeout)
        check_abort(abort)
        call = fn, tuple(args), dict(kwargs or {})
        return self._schedule(call, self._timeout_for(task_timeout), timeout, abort)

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
        call = fn, tuple(args), dict(kwargs or {})
        future, task = self._prepare(call, self._timeout_for(task_timeout))
        if task is not None:
            await run_async(self._dispatcher.admitting(task), timeout, abort)
        return future

    async def submit_async(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> TaskFuture[T]:
        return await self.schedule_async(fn, args, kwargs)

    async def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Submit the call and await its result. Cancelling the await aborts the task."""
        future = await self.schedule_async(fn, args, kwargs)
        try:
            return await future
        finally:
            future.abort("the await was cancelled")

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Results in order. With `buffersize`, only that many chunks are submitted ahead."""
        chunksize = whole_number(chunksize, "chunksize", 1)
        if buffersize is not None:
            buffersize = whole_number(buffersize, "buffersize", 1)

        def schedule(chunk: mapping.Chunk, wait: float | None) -> TaskFuture[list[T]]:
            return self._schedule((mapping.run_chunk, (fn, chunk), {}), self._task_timeout, wait)

        return mapping.results(schedule, iterables, timeout, chunksize, buffersize)

    def statistics(self) -> PoolStatistics:
        return self._manager.statistics()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accept no more tasks, and let the workers go once the accepted ones have ended."""
        if not self._dispatcher.is_ours:
            return
        _stop_accepting(self._manager)
        with self._starting:
            if not self._started:
                self._started = True
                self._manager.close()
        if cancel_futures:
            self._dispatcher.stop(None, None)
        if wait:
            _join(self._manager)

    async def shutdown_async(self, *, cancel_futures: bool = False) -> None:
        """Cancelling this await aborts the remaining work."""
        self.shutdown(wait=False, cancel_futures=cancel_futures)
        try:
            await self._manager.stopped.wait_async()
        except BaseException as error:
            self._abort_for(error)
            raise

    def _abort_for(self, error: BaseException | None) -> None:
        if error is not None and self._dispatcher.is_ours:
            _stop_accepting(self._manager)
            self._manager.abort_all(summarize(error))

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._abort_for(error)
        self.shutdown()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, error_type: object, error: BaseException | None, traceback: object
    ) -> None:
        self._abort_for(error)
        await self.shutdown_async()
