"""Executor.map as in Python 3.14, for every version."""

from __future__ import annotations

import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from time import monotonic
from typing import Any

from .._wait.drivers import seconds
from .future import TaskFuture

Chunk = tuple[tuple[Any, ...], ...]


def run_chunk(function: Callable[..., Any], chunk: Chunk) -> list[Any]:
    return [function(*args) for args in chunk]


def results(
    schedule: Callable[[Chunk, float | None], TaskFuture[list[Any]]],
    iterables: tuple[Iterable[Any], ...],
    timeout: float | None,
    chunksize: int,
    buffersize: int | None,
) -> Iterator[Any]:
    """Submits the first chunks now, and one more for each that the iterator hands out."""
    deadline = monotonic() + seconds(timeout)
    arguments = zip(*iterables, strict=False)
    chunks = iter(lambda: tuple(islice(arguments, chunksize)), ())
    pending: deque[TaskFuture[list[Any]]] = deque()

    def time_left() -> float | None:
        return None if deadline == float("inf") else deadline - monotonic()

    def submit(count: int | None) -> None:
        for chunk in islice(chunks, count):
            try:
                pending.append(schedule(chunk, time_left()))
            except queue.Full:
                raise TimeoutError("map timed out waiting for room in the pool") from None

    def cancel_pending() -> None:
        while pending:
            pending.pop().cancel()

    def iterate() -> Iterator[Any]:
        try:
            while pending:
                values = pending[0].result(time_left())
                pending.popleft()
                submit(1)
                yield from values
        finally:
            cancel_pending()

    try:
        submit(buffersize)
    except BaseException:
        cancel_pending()
        raise
    return iterate()
