"""ProcessPool's map and stream with default settings, and starting and stopping a pool."""

from collections.abc import Callable
from statistics import median
from time import monotonic

from harness.model import Contender, Ratio, Row, duration
from harness.processes import FORK, Team
from harness.timing import effort, seconds_each, timed

import atomics

from .pool import KINDS, MP_POOL, OURS, WORKERS, Kind, Started
from .tasks import count_to, echo, sleep_if

LOKY = next(kind for kind in KINDS if kind.name == "loky")
FORKED = Kind("ProcessPool, forked", lambda: atomics.ProcessPool(WORKERS, FORK), role="ours")
SLOW_ITEMS, SLOW_SECONDS = 20, 0.1


def median_seconds(work: Callable[[], object], times: int) -> float:
    work()
    return median(timed(lambda _: work())(1) for _ in range(effort.of(times)))


def mapping(items: int) -> Callable[[Started], float]:
    def seconds_per_item(pool: Started) -> float:
        count = effort.of(items)
        assert list(pool.pool.map(echo, range(count))) == list(range(count))
        return median_seconds(lambda: list(pool.pool.map(echo, range(count))), 5) / count

    return seconds_per_item


def uneven(pool: Started) -> float:
    items = [0.0] * 10_000 + [SLOW_SECONDS * effort.share] * SLOW_ITEMS
    start = monotonic()
    assert list(pool.pool.map(sleep_if, items)) == items
    return monotonic() - start


def whole_life(kind: Kind) -> Contender:
    def live() -> None:
        with kind.make() as pool:
            assert Started(kind, pool).in_turn(1, abs, -1) == 1

    return Contender(kind.name, lambda: median_seconds(live, 5), kind.role, kind.needs)


def streaming(pool: Started) -> float:
    def work(count: int) -> None:
        assert sum(pool.pool.stream(count_to, count)) == count * (count - 1) // 2

    return seconds_each(timed(work), least=effort.of(1000))


def bare_queue() -> float:
    queue = atomics.Queue()

    def put_all(count: int) -> None:
        for item in count_to(count):
            queue.put(item)

    def get_all(count: int) -> None:
        assert sum(queue.get() for _ in range(count)) == count * (count - 1) // 2

    with Team(lambda: put_all, lambda: get_all) as team:
        return seconds_each(lambda count: team.run(count)[0], least=effort.of(1000))


TEN_TIMES = Kind("ten times as many", OURS.make, role="ours")

ROWS = [
    Row(
        "pool_map",
        "Default map over 100,000 ints, an item",
        duration,
        [
            OURS.doing(mapping(100_000)),
            MP_POOL.doing(mapping(100_000)),
            TEN_TIMES.doing(mapping(1_000_000)),
        ],
        [Ratio(1 / 2, "mp.Pool"), Ratio(0.8, OURS.name, ours=TEN_TIMES.name)],
        rounds=3,
    ),
    Row(
        "pool_map_uneven",
        "Default map over 10,000 instant items, then 20 of 100 ms",
        duration,
        [
            OURS.doing(uneven),
            MP_POOL.doing(uneven),
            Contender(
                "ideal", lambda: SLOW_ITEMS * SLOW_SECONDS * effort.share / WORKERS, "reference"
            ),
        ],
        [Ratio(1 / 1.3, "ideal")],
        rounds=2,
    ),
    Row(
        "pool_life",
        "Start a pool, run one task, stop",
        duration,
        [*map(whole_life, (OURS, LOKY, FORKED, MP_POOL))],
        [Ratio(1, "loky"), Ratio(1 / 2, "mp.Pool", ours=FORKED.name)],
        rounds=3,
    ),
    Row(
        "pool_stream",
        "stream of small items, an item",
        duration,
        [OURS.doing(streaming), Contender("a bare Queue", bare_queue, "reference")],
        [Ratio(1 / 6, "a bare Queue")],
        rounds=3,
    ),
]
