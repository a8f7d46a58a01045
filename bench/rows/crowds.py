"""Thousands of tasks or greenlets that wait on one object. Linear is the same time for each."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from harness.model import Contender, Ratio, Row, duration
from harness.timing import effort

from atomics import Condition, Lock, Queue, Semaphore


class Guarded:
    """Each waiter holds it across one turn of the loop."""

    def __init__(self, guard: Any) -> None:
        self.guard = guard

    def wait(self, pause: Callable[[float], object]) -> None:
        with self.guard:
            pause(0)

    async def wait_async(self) -> None:
        async with self.guard:
            await asyncio.sleep(0)

    def serve(self) -> None:
        pass

    async def serve_async(self) -> None:
        pass


class Queued:
    def __init__(self) -> None:
        self.queue = Queue()
        self.wait_async = self.queue.get_async

    def wait(self, pause: object) -> None:
        self.queue.get()

    def serve(self) -> None:
        self.queue.put(0)

    async def serve_async(self) -> None:
        self.serve()


class Notified:
    def __init__(self) -> None:
        self.condition, self.jobs = Condition(Lock()), 0

    def wait(self, pause: object) -> None:
        with self.condition:
            self.condition.wait_for(lambda: self.jobs)
            self.jobs -= 1

    async def wait_async(self) -> None:
        async with self.condition:
            await self.condition.wait_for_async(lambda: self.jobs)
            self.jobs -= 1

    def serve(self) -> None:
        with self.condition:
            self.jobs += 1
            self.condition.notify()

    async def serve_async(self) -> None:
        async with self.condition:
            self.jobs += 1
            self.condition.notify()


def with_tasks(make: Callable[[], Any], count: int) -> float:
    async def main(crowd: Any, count: int) -> float:
        start, served = monotonic(), asyncio.Semaphore(0)

        async def wait() -> None:
            await crowd.wait_async()
            served.release()

        tasks = asyncio.gather(*[wait() for _ in range(count)])
        await asyncio.sleep(0)
        for _ in range(count):
            await crowd.serve_async()
            await served.acquire()
        await tasks
        return (monotonic() - start) / count

    return asyncio.run(main(make(), effort.of(count)))


def with_greenlets(make: Callable[[], Any], count: int) -> float:
    import gevent.lock  # Other rows must run without it.

    crowd, count = make(), effort.of(count)
    start, served = monotonic(), gevent.lock.Semaphore(0)
    waiters = [
        gevent.spawn(lambda: (crowd.wait(gevent.sleep), served.release())) for _ in range(count)
    ]
    gevent.sleep(0)
    for _ in range(count):
        crowd.serve()
        served.acquire()
    gevent.joinall(waiters, raise_error=True)
    return (monotonic() - start) / count


CROWDS = {
    "Lock": lambda: Guarded(Lock()),
    "Semaphore": lambda: Guarded(Semaphore(4)),
    "Condition": Notified,
    "Queue": Queued,
}
WAITERS = {"tasks": with_tasks, "greenlets": with_greenlets}
# Ten times the waiters may each take half as long again, since they no longer fit in the caches.
LEAST_RATIO = 0.67

ROWS = [
    Row(
        f"many_waiters_{label.lower()}",
        f"Time for each of the waiters on one {label}",
        duration,
        [
            Contender(f"{count:,} {waiters}", partial(measure, make, count), "ours")
            for waiters, measure in WAITERS.items()
            for count in (10_000, 1_000)
        ],
        [Ratio(LEAST_RATIO, f"1,000 {waiters}", f"10,000 {waiters}") for waiters in WAITERS],
        rounds=3,
    )
    for label, make in CROWDS.items()
]
