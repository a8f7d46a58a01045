"""Waiting from asyncio."""

import asyncio
import time
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from harness.model import Contender, Limit, Ratio, Row, duration
from harness.processes import FORK, Team
from harness.timing import effort

from atomics import Queue, Ring

GAP = 0.001  # long enough for the loop to fall asleep
WARM_UP = 10
MESSAGE = b"m" * 64


def in_executor(queue: Any) -> Awaitable[Any]:
    return asyncio.get_running_loop().run_in_executor(None, queue.get)


def wake_latency(make: Callable[[], Any], get: Callable[[Any], Awaitable[float]]) -> float:
    """The median time from just before `put` until the awaiting task runs."""
    queue = make()

    def send(count: int) -> None:
        for _ in range(count):
            time.sleep(GAP)
            queue.put(time.monotonic())

    async def receive(count: int) -> list[float]:
        return [-await get(queue) + time.monotonic() for _ in range(count)]

    with Team(lambda: send, lambda: lambda count: asyncio.run(receive(count))) as team:
        _, (_, latencies) = team.run(WARM_UP + effort.of(200))
    assert min(latencies) > 0
    return median(latencies[WARM_UP:])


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
            Contender("Queue", partial(wake_latency, Queue, Queue.get_async), "ours"),
            Contender("mp.Queue in executor", partial(wake_latency, FORK.Queue, in_executor)),
        ],
        [Ratio(1)],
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
