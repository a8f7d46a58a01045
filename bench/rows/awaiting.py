"""Waiting from asyncio, and from greenlets."""

import asyncio
import time
import warnings
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any

import numpy as np
from harness.model import Contender, Limit, Ratio, Row, duration
from harness.processes import FORK, Team
from harness.timing import effort

from atomics import Queue, Ring

GAP = 0.001  # long enough for the loop to fall asleep
WARM_UP = 10
HUBS = "gevent", "eventlet"
MESSAGE = b"m" * 64


def in_executor(queue: Any) -> Awaitable[Any]:
    return asyncio.get_running_loop().run_in_executor(None, queue.get)


def in_task(get: Callable[[Any], Awaitable[float]], queue: Any, count: int) -> list[float]:
    async def receive() -> list[float]:
        return [-await get(queue) + time.monotonic() for _ in range(count)]

    return asyncio.run(receive())


def in_greenlet(library: str, queue: Any, count: int) -> list[float]:
    with warnings.catch_warnings(action="ignore"):
        spawn = import_module(library).spawn  # Other rows must run without it.
    job = spawn(lambda: [-queue.get() + time.monotonic() for _ in range(count)])
    return job.get() if library == "gevent" else job.wait()


def wake_latency(make: Callable[[], Any], receive: Callable[[Any, int], list[float]]) -> float:
    """The median time from just before `put` until the waiting task or greenlet runs."""
    queue = make()

    def send(count: int) -> None:
        for _ in range(count):
            time.sleep(GAP)
            queue.put(time.monotonic())

    with Team(lambda: send, lambda: partial(receive, queue)) as team:
        team.run(WARM_UP)
        _, (_, latencies) = team.run(WARM_UP + effort.of(200))
    assert min(latencies) > 0
    return median(latencies[WARM_UP:])


asyncio_wake = partial(wake_latency, Queue, partial(in_task, Queue.get_async))


async def _delays_beside(stream: AsyncIterable[bytes], count: int) -> list[float]:
    """How late another task wakes from each short sleep, while the stream is read."""

    async def drain() -> int:
        return sum([message == MESSAGE async for message in stream])

    draining, delays = asyncio.create_task(drain()), []
    while not draining.done():
        due = time.monotonic() + GAP
        await asyncio.sleep(GAP)
        delays.append(time.monotonic() - due)
    assert draining.result() == count
    return delays


def loop_delay(
    make_tx: Callable[[], Any], finish: Callable[[Any], None], make_rx: Callable[[], Any]
) -> float:
    def flood(tx: Any, count: int) -> None:
        for _ in range(count):
            tx.put(MESSAGE)
        finish(tx)

    def watch(rx: Any, count: int) -> list[float]:
        return asyncio.run(_delays_beside(rx, count))

    with Team(lambda: partial(flood, make_tx()), lambda: partial(watch, make_rx())) as team:
        _, (_, delays) = team.run(effort.of(200_000))
    return float(np.percentile(delays, 99))


def queue_delay() -> float:
    queue = Queue()
    return loop_delay(lambda: queue, Queue.shutdown, lambda: queue)


def ring_delay() -> float:
    ring = Ring()
    return loop_delay(ring.producer, lambda tx: tx.close(), ring.consumer)


ROWS = [
    Row(
        "async_wake",
        "An awaited get, woken by another process",
        duration,
        [
            Contender("Queue", asyncio_wake, "ours"),
            Contender(
                "mp.Queue in executor",
                partial(wake_latency, FORK.Queue, partial(in_task, in_executor)),
            ),
        ],
        [Ratio(1)],
    ),
    Row(
        "greenlet_wake",
        "A greenlet's get, woken by another process",
        duration,
        [
            *(
                Contender(name, partial(wake_latency, Queue, partial(in_greenlet, name)), "ours")
                for name in HUBS
            ),
            Contender("asyncio", asyncio_wake, "reference"),
        ],
        [Ratio(1, "asyncio", name) for name in HUBS],
    ),
    Row(
        "async_fairness",
        "Delay to the loop's other tasks beside a saturated stream, at p99",
        duration,
        [Contender("Queue", queue_delay, "ours"), Contender("Ring", ring_delay, "ours")],
        [Limit(0.005), Limit(0.005, "Ring")],
        rounds=3,
    ),
]
