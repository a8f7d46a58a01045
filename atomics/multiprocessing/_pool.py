"""multiprocessing's Pool, on a ProcessPool."""

from __future__ import annotations

import multiprocessing
import signal
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import CancelledError
from functools import partial
from itertools import chain, islice, starmap
from multiprocessing import pool as standard
from multiprocessing.process import BaseProcess
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

from .._os import background, cpus
from .._os.exit import ExitHook
from .._pool.executor import ProcessPool
from .._pool.maps.results import Callbacks
from ._mirror import Namesake, in_module
from ._results import ApplyResult, Callback, IMapIterator, IMapUnorderedIterator, MapResult

AsyncResult = ApplyResult

Function = Callable[..., Any]

# `map` makes as many chunks for each worker as the standard library does.
_CHUNKS_PER_WORKER = 4
_IMMUTABLE = frozenset({NoneType, bool, int, float, complex, str, bytes})
# A worker that handles SIGTERM has this long before it is killed.
_TERMINATE_SECONDS = 5.0

_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def _terminate_pools() -> None:
    for pool in list(_pools):
        pool.terminate()


# This comes before a ProcessPool would wait for its work.
_exit_hook = ExitHook(_terminate_pools, priority=30)


def _run_chunk(mapper: Any, function: Function, chunk: Sequence[Any]) -> list[Any]:
    results = list(mapper(function, chunk))
    if len(results) < len(chunk):  # The exception has passed for the end of the chunk.
        raise RuntimeError(f"{function!r} raised StopIteration")
    return results


def _chunks_of(iterable: Iterable[Any], size: int) -> Iterator[tuple[Any, ...]]:
    items = iter(iterable)
    while chunk := tuple(islice(items, size)):
        yield chunk


def _has_no_state(function: object) -> bool:
    """Whether items could share one copy of it. The standard library gives each its own."""
    if isinstance(function, partial):
        bound = *function.args, *function.keywords.values()
        return _has_no_state(function.func) and _IMMUTABLE.issuperset(map(type, bound))
    if isinstance(function, BuiltinFunctionType):
        return isinstance(function.__self__, ModuleType)
    return isinstance(function, FunctionType | type)


def _start_forked(handlers: dict[int, Any], initializer: Function | None, *initargs: Any) -> None:
    """A ProcessPool's worker forgets its parent's signal handlers, and this pool's keeps them."""
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if initializer is not None:
        initializer(*initargs)


def _own_handlers() -> dict[int, Any]:
    handlers = {
        int(each): signal.getsignal(each) for each in signal.Signals if each != signal.SIGINT
    }
    return {number: handler for number, handler in handlers.items() if callable(handler)}


def _make_worker(
    make: Function, context: Any, target: Function, args: tuple[Any, ...], name: str
) -> BaseProcess:
    process: BaseProcess = make(context, target=target, args=args)
    process.name = process.name.replace("Process", "PoolWorker")
    process.daemon = True
    return process


class _Executor(ProcessPool):
    _unpicklable_result = standard.MaybeEncodingError  # type: ignore[attr-defined]
    _copies_inherited = False


def _terminate(executor: ProcessPool) -> None:
    """This does not wait, since it also ends a pool that is dropped, in whatever thread."""
    executor._abort_all("the pool was terminated", _TERMINATE_SECONDS)
    executor._signal_workers("terminate")


@in_module("pool")
class Pool(standard.Pool, metaclass=Namesake):
    """A task whose worker dies raises WorkerDied, and one that `terminate` ends raises Aborted."""

    _state = "INIT"

    def __init__(
        self,
        processes: int | None = None,
        initializer: Function | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: Any = None,
    ) -> None:
        self._processes = cpus.usable() if processes is None else processes
        if self._processes < 1:
            raise ValueError(f"processes must be at least 1, not {processes}")
        if maxtasksperchild is not None and not (
            isinstance(maxtasksperchild, int) and maxtasksperchild > 0
        ):
            raise ValueError(f"maxtasksperchild must be above 0 or None, not {maxtasksperchild!r}")
        self._ctx = context or multiprocessing.get_context()
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be callable, not {type(initializer).__name__}")
        initargs = () if initializer is None else initargs
        if self._ctx.get_start_method() == "fork" and (handlers := _own_handlers()):
            initializer = partial(_start_forked, handlers, initializer)
        self._atomics_pool = executor = _Executor(
            self._processes, self._ctx, initializer, initargs,
            max_tasks_per_child=maxtasksperchild, max_queue=sys.maxsize,
        )  # fmt: skip
        executor._spec = executor._spec._replace(
            make_process=partial(_make_worker, self.Process), threads=dict
        )
        executor._start()
        self._state = "RUN"
        # Progress bars look here for the results that are not ready, although it is private.
        self._cache: dict[int, Any] = {}
        weakref.finalize(self, _terminate, executor).atexit = False
        _exit_hook.install()
        _pools.add(self)

    @property
    def _pool(self) -> list[BaseProcess]:
        """Programs look here for the workers, although it is private."""
        return self._atomics_pool._processes()

    @property
    def _is_terminated(self) -> bool:
        return self._state == "TERMINATE"

    def _check_running(self) -> None:
        if self._state != "RUN":
            raise ValueError("Pool not running")

    def apply_async(
        self,
        func: Function,
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> ApplyResult:
        """Queue the call, whose arguments are pickled now."""
        self._check_running()
        result = ApplyResult(self, callback, error_callback)
        try:
            call = func, tuple(args), {**kwds}
        except TypeError as error:  # The standard library finds this out in the worker.
            result.set_exception(error)
        else:
            self._atomics_pool._post(call, result)
        return result

    def _start_map(
        self,
        func: Function,
        items: Iterable[Any],
        chunksize: int | None,
        result: MapResult | IMapIterator,
        is_finite: bool,
        reads_now: bool = False,
    ) -> None:
        """A thread reads whatever the caller does not, or would have to wait to."""

        def finish(error: BaseException | None) -> None:
            result.finish(job.source.error if error is None else error)

        def read_rest() -> None:
            for has_room in job.reading():
                job.dispatcher.lock.wait_until(has_room)

        job = self._atomics_pool._map_job(func, iter(items), False, chunksize)
        try:
            job.start(Callbacks(result.deliver, finish), in_line=True, is_finite=is_finite)
            if reads_now and all(has_room() for has_room in job.reading()):
                return
            background.start(read_rest)
        except BaseException:
            job.stop(CancelledError())
            raise

    def _map_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        mapper: Any,
        chunksize: int | None,
        *callbacks: Callback,
    ) -> MapResult:
        self._check_running()
        items = iterable if isinstance(iterable, list | tuple | range) else list(iterable)
        result = MapResult(self, *callbacks)
        if chunksize is None or chunksize < 1:
            chunksize = max(-(-len(items) // (_CHUNKS_PER_WORKER * self._processes)), 1)
        chunks = [items[start : start + chunksize] for start in range(0, len(items), chunksize)]
        result._chunksize, result._number_left = chunksize if chunks else 0, len(chunks)
        result._length = len(items)
        if chunks:
            run = partial(_run_chunk, mapper, func)
            self._start_map(run, chunks, 1, result, is_finite=True, reads_now=True)
        else:
            result._end(True, [], None)
        return result

    def map_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> MapResult:
        """As `map`, but it returns at once."""
        return self._map_async(func, iterable, map, chunksize, callback, error_callback)

    def starmap_async(
        self,
        func: Function,
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> MapResult:
        """As `starmap`, but it returns at once."""
        return self._map_async(func, iterable, starmap, chunksize, callback, error_callback)

    def map(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        """The list of the function's results for each item."""
        return self.map_async(func, iterable, chunksize).get()

    def starmap(
        self, func: Function, iterable: Iterable[Iterable[Any]], chunksize: int | None = None
    ) -> Any:
        """As `map`, but each item is unpacked into arguments."""
        return self.starmap_async(func, iterable, chunksize).get()

    def _imap(
        self, func: Function, iterable: Iterable[Any], chunksize: int, kind: type[IMapIterator]
    ) -> Any:
        self._check_running()
        if chunksize < 1:
            raise ValueError(f"chunksize must be at least 1, not {chunksize}")
        results, is_finite = kind(self), isinstance(iterable, Sized)
        if chunksize == 1:  # Quick items travel together, yet each succeeds or fails alone.
            # As in the standard library, it is the reading thread that calls iter().
            items = iterable if isinstance(iterable, range) else chain.from_iterable([iterable])
            self._start_map(func, items, None if _has_no_state(func) else 1, results, is_finite)
            return results
        run, chunks = partial(_run_chunk, map, func), _chunks_of(iterable, chunksize)
        self._start_map(run, chunks, 1, results, is_finite)
        return (result for chunk in results for result in chunk)

    def imap(self, func: Function, iterable: Iterable[Any], chunksize: Any = 1) -> Any:
        """An iterator of the results, in order. A thread reads the input meanwhile."""
        return self._imap(func, iterable, chunksize, IMapIterator)

    def imap_unordered(self, func: Function, iterable: Iterable[Any], chunksize: Any = 1) -> Any:
        """As `imap`, but the results are given as they come."""
        return self._imap(func, iterable, chunksize, IMapUnorderedIterator)

    def close(self) -> None:
        """Accept no more tasks. The workers go once the accepted ones have ended."""
        if self._state == "RUN":
            self._state = "CLOSE"
            self._atomics_pool.shutdown(wait=False)

    def terminate(self) -> None:
        """Send the workers SIGTERM, and wait for them to go."""
        self._state = "TERMINATE"
        _terminate(self._atomics_pool)
        self._atomics_pool.shutdown()

    def join(self) -> None:
        """Wait for the workers to go, after `close` or `terminate`."""
        if self._state == "RUN":
            raise ValueError("Pool is still running")
        self._atomics_pool.shutdown()
