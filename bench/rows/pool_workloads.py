"""Maps over everyday data, with large functions, and of numerical work, all by default."""

import itertools
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from time import monotonic, sleep
from typing import Any

import numpy as np
from harness.model import Contender, Limit, Ratio, Row, duration, size
from harness.processes import FORK, scratch_name
from harness.timing import effort, seconds_each, timed
from harness.usage import private_bytes

import atomics.multiprocessing

from .corpus import Maker
from .everyday import Side, corpus_row
from .numerical import Model, column_sum, largest_singular_value
from .pool import MP_POOL, OURS, WORKERS, Kind, Started, started
from .pool_map import median_seconds
from .tasks import echo, nothing

DROP_IN = Kind(
    "atomics.multiprocessing",
    lambda: atomics.multiprocessing.get_context(FORK.get_start_method()).Pool(WORKERS),
    MP_POOL.submit,
    MP_POOL.result,
    "ours",
)
MOST_ITEMS, MOST_BYTES = 10_000, 4 << 20
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def generated(items: list[Any]) -> Iterator[Any]:
    yield from items


def mapped(kind: Kind, source: Callable[[list[Any]], Iterable[Any]], function: Any) -> Side:
    def measure(make: Maker) -> float:
        def work(times: int) -> None:
            for _ in range(times):
                results = list(pool.pool.map(function, source(items)))
                assert (len(results), repr(results[-1])) == (count, expected)

        with started(kind) as pool:
            count = effort.of(min(MOST_ITEMS, MOST_BYTES // len(pickle.dumps(make(1)))))
            expected = repr(function((items := [*map(make, range(count))])[-1]))
            return seconds_each(timed(work)) / count

    return kind.name, measure, None


def everyday_map(id: str, kind: Kind, source: Any, function: Any, title: str) -> Row:
    sides = mapped(kind, source, function), mapped(MP_POOL, source, function)
    return corpus_row(id, f"{kind.name}: {title}", *sides, least=(1.2, 0.9))


@contextmanager
def our_map() -> Iterator[Map]:
    with started(OURS) as pool:
        yield pool.pool.map


@contextmanager
def joblib_map() -> Iterator[Map]:
    joblib = import_module("joblib")
    try:
        with joblib.Parallel(WORKERS, temp_folder=f"/dev/shm/{scratch_name()}") as parallel:
            parallel(joblib.delayed(sleep)(0.2) for _ in range(2 * WORKERS))
            yield lambda function, items: parallel(map(joblib.delayed(function), items))
    finally:
        # It keeps its workers for the next call.
        import_module("joblib.externals.loky").get_reusable_executor(reuse=True).shutdown()


def beside_joblib(workload: Callable[[Map], float]) -> list[Contender]:
    def measure(open_map: Any) -> float:
        del os.environ["OPENBLAS_NUM_THREADS"]  # The harness has set it, and a user has not.
        with open_map() as run:
            list(run(largest_singular_value, [2] * 100))  # Each worker imports NumPy.
            return workload(run)

    return [
        Contender(OURS.name, partial(measure, our_map), "ours"),
        Contender("joblib", partial(measure, joblib_map), needs="joblib"),
    ]


def model_method(pool: Started) -> float:
    def work() -> None:
        assert list(pool.pool.map(model.score, range(2000))) == [1] * 2000

    model = Model(np.ones(effort.of(20_000_000 // 8)))
    return median_seconds(work, 3)


def large_partial(run: Map, gives_memory: bool = False) -> float:
    rows, start = len(table := np.ones((effort.of(1 << 24), 8))), monotonic()
    sums, sizes = zip(*run(partial(column_sum, table), range(8)), strict=True)
    assert sums == (rows,) * 8
    return max(sizes) if gives_memory else monotonic() - start


def decompositions(run: Map) -> float:
    return median_seconds(lambda: list(run(largest_singular_value, [300] * effort.of(16))), 3)


def scaling(count: int, ordered: bool, is_read_late: bool) -> Callable[[Started], float]:
    """With `chunksize=1`, each item is a run of results of its own."""

    def seconds_per_item(pool: Started) -> float:
        items, start = effort.of(count), monotonic()
        results = pool.pool.map(echo, range(items), chunksize=1, ordered=ordered)
        while is_read_late and pool.pool.statistics().queued:
            sleep(0.01)
        assert sum(results) == items * (items - 1) // 2
        return (monotonic() - start) / items

    return seconds_per_item


def scaling_row() -> Row:
    contenders, targets = [], []
    for ordered, late in itertools.product((True, False), (False, True)):
        how = f"{'ordered' if ordered else 'unordered'}, read {'late' if late else 'at once'}"
        for count in 100_000, 10_000:
            kind = Kind(f"{count:,} {how}", OURS.make, role="ours")
            contenders.append(kind.doing(scaling(count, ordered, late)))
        targets.append(Ratio(1 / 1.5, contenders[-1].name, ours=contenders[-2].name))
    return Row("pool_map_scale", "map, an item", duration, contenders, targets, rounds=1)


def endless_growth(pool: Started) -> float:
    """This is what ten times as many results add, when the first is read late."""
    results, count = pool.pool.map(echo, itertools.count()), effort.of(3_000_000)
    sleep(1.5 * effort.share)
    assert next(itertools.islice(results, count, None)) == count
    before = private_bytes()
    assert next(itertools.islice(results, 9 * count - 1, None)) == 10 * count
    gained = private_bytes() - before
    results.close()
    return max(gained, 0)


ROWS = [
    everyday_map("corpus_map", OURS, list, echo, "map over a list, there and back"),
    everyday_map("corpus_map_generator", OURS, generated, nothing, "map over a generator, one way"),
    everyday_map("corpus_mp_map", DROP_IN, list, echo, "map over a list, there and back"),
    everyday_map("corpus_mp_generator", DROP_IN, generated, nothing, "a generator, one way"),
    Row(
        "pool_map_model",
        "map of a 20 MB model's method over 2,000 items",
        duration,
        [OURS.doing(model_method), MP_POOL.doing(model_method)],
        [Ratio(1, MP_POOL.name)],
        rounds=3,
    ),
    Row(
        "pool_map_partial",
        "map of a partial with a 1 GB array over 8 items",
        duration,
        beside_joblib(large_partial),
        [Ratio(0.95, "joblib")],
        rounds=2,
    ),
    Row(
        "pool_map_partial_memory",
        "A worker's private memory in that map",
        size,
        beside_joblib(partial(large_partial, gives_memory=True))[:1],
        [Limit(100e6)],
        rounds=1,
    ),
    Row(
        "pool_svd",
        "16 SVDs of 300 by 300",
        duration,
        beside_joblib(decompositions),
        [Ratio(0.95, "joblib")],
        rounds=3,
    ),
    scaling_row(),
    Row(
        "pool_map_endless",
        "Memory that an endless map gains from 3 to 30 million results",
        size,
        [OURS.doing(endless_growth)],
        [Limit(16 << 20)],
        rounds=1,
    ),
]
