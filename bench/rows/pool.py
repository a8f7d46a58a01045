"""ProcessPool beside other pools, each with two workers."""

import concurrent.futures
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

import numpy as np
from harness.model import Contender, Limit, Ratio, Row, core_share, duration, rate, size
from harness.processes import FORK
from harness.timing import effort, loop, seconds_each, timed
from harness.usage import growth, idle_share

import atomics

from .tasks import burn, echo, pid_after

WORKERS = 2
TASK_SECONDS = 0.010


@dataclass(frozen=True)
class Kind:
    name: str
    make: Callable[[], Any]
    submit: str = "pool.submit(fn, arg)"
    result: str = "result()"
    role: Literal["ours", "peer"] = "peer"
    needs: str | None = None

    def doing(self, workload: Callable[["Started"], float]) -> Contender:
        def measure() -> float:
            with started(self) as pool:
                return workload(pool)

        return Contender(self.name, measure, self.role, self.needs)


class Started:
    def __init__(self, kind: Kind, pool: Any) -> None:
        self.pool = pool
        names = {"pool": pool, "fn": None, "arg": None}
        self._call = loop(f"result = {kind.submit}.{kind.result}", **names)
        self._submit = loop(f"keep({kind.submit})", keep=None, **names)
        self._collect = loop(f"keep(next(pending).{kind.result})", keep=None, pending=None)

    def in_turn(self, count: int, fn: Callable[[Any], Any], arg: Any) -> Any:
        """Wait for each task before submitting the next; return the last result."""
        return self._call(count, fn=fn, arg=arg)["result"]

    def together(self, count: int, fn: Callable[[Any], Any], arg: Any) -> list[Any]:
        """Submit the tasks one by one, then wait for them all."""
        pending, results = [], []
        self._submit(count, keep=pending.append, fn=fn, arg=arg)
        self._collect(count, keep=results.append, pending=iter(pending))
        return results


@contextmanager
def started(kind: Kind) -> Iterator[Started]:
    with kind.make() as pool:
        running = Started(kind, pool)
        while len(set(running.together(2 * WORKERS, pid_after, 0.005))) < WORKERS:
            pass  # until every worker has taken a task
        yield running


def throughput(pool: Started) -> float:
    def work(count: int) -> None:
        assert pool.together(count, echo, 1) == [1] * count

    return seconds_each(timed(work), least=effort.of(500))


def round_trip(pool: Started) -> float:
    def work(count: int) -> None:
        assert pool.in_turn(count, echo, count) == count

    return seconds_each(timed(work))


def array_round_trip(pool: Started) -> float:
    array = np.arange(1_000_000, dtype="float64")
    seconds = seconds_each(timed(lambda count: pool.in_turn(count, echo, array)), least=WORKERS)
    assert np.array_equal(pool.in_turn(1, echo, array), array)
    return seconds


def cpu_bound(pool: Started) -> float:
    count = WORKERS * effort.of(60)
    start = time.monotonic()
    assert pool.together(count, burn, TASK_SECONDS) == [TASK_SECONDS] * count
    return (time.monotonic() - start) / count


def ideal_scaling() -> float:
    return seconds_each(timed(lambda count: [burn(TASK_SECONDS) for _ in range(count)])) / WORKERS


def idle(pool: Started) -> float:
    assert pool.together(100, echo, 1) == [1] * 100
    return idle_share(effort.share)


def memory_growth(pool: Started) -> float:
    def work(count: int) -> None:
        assert sum(pool.pool.map(echo, range(count), buffersize=1000)) == count * (count - 1) // 2

    return growth(work, effort.of(1_000_000))


APPLY = "pool.apply_async(fn, (arg,))", "get()"
OURS = Kind("ProcessPool", lambda: atomics.ProcessPool(WORKERS), role="ours")
MP_POOL = Kind("mp.Pool", lambda: FORK.Pool(WORKERS), *APPLY)
KINDS = [
    OURS,
    MP_POOL,
    Kind("ProcessPoolExecutor", lambda: concurrent.futures.ProcessPoolExecutor(WORKERS, FORK)),
    Kind("loky", lambda: import_module("loky").ProcessPoolExecutor(WORKERS), needs="loky"),
    Kind(
        "pebble",
        lambda: import_module("pebble").ProcessPool(WORKERS, context=FORK),
        "pool.schedule(fn, (arg,))",
        needs="pebble",
    ),
    Kind(
        "mpire",
        lambda: import_module("mpire").WorkerPool(WORKERS, start_method="fork"),
        *APPLY,
        needs="mpire",
    ),
]

ROWS = [
    Row(
        "pool_throughput",
        "ProcessPool: empty tasks",
        rate,
        [kind.doing(throughput) for kind in KINDS],
        [Ratio(3, "mp.Pool", headline=True)],
    ),
    Row(
        "pool_round_trip",
        "ProcessPool: one task's round trip",
        duration,
        [kind.doing(round_trip) for kind in KINDS],
        [Ratio(3, headline=True)],
    ),
    Row(
        "pool_array",
        "ProcessPool: 8 MB there and back",
        duration,
        [kind.doing(array_round_trip) for kind in KINDS],
        [Ratio(3, headline=True)],
        rounds=3,
    ),
    Row(
        "pool_scaling",
        "10 ms CPU-bound tasks on two cores",
        duration,
        [
            *(kind.doing(cpu_bound) for kind in KINDS),
            Contender("ideal", ideal_scaling, "reference"),
        ],
        [Ratio(0.95, "ideal")],
        rounds=3,
        cpus=WORKERS,
    ),
    Row(
        "pool_idle",
        "An idle pool, in all its processes",
        core_share,
        [OURS.doing(idle), MP_POOL.doing(idle)],
        [Limit(0.01)],
        rounds=3,
    ),
    Row(
        "pool_memory",
        "Memory gained over a million tasks",
        size,
        [OURS.doing(memory_growth)],
        [Limit(2 << 20)],
        rounds=1,
    ),
]
