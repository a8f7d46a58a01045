"""Each ordinary way to spell a task, on pools that are kept.

multiprocessing.Pool has a fast and a slow state, and a fresh one may be in either. So here the
pools live side by side and take turns, and the figure is our median time over the fastest peer's.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from time import monotonic
from typing import Any

import numpy as np
from harness.model import Contender, Limit, Row
from harness.timing import effort

from .pool import KINDS, OURS, Started, started
from .tasks import Job, echo, first

TURNS = 7
PEERS = {kind.name: kind for kind in KINDS}
CALLS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "a function": (echo, 1),
    "a builtin": (abs, 1),
    "a partial": (partial(first, scale=2), 1),
    "a dataclass": (echo, Job("resize", 7, 0.5)),
    "a 1 KB array": (echo, np.arange(128.0)),
    "a lambda": (lambda value: value, 1),
}


def throughput(pool: Started, fn: Callable[[Any], Any], arg: Any, count: int) -> Any:
    return pool.together(count, fn, arg)[-1]


def round_trip(pool: Started, fn: Callable[[Any], Any], arg: Any, count: int) -> Any:
    return pool.in_turn(count, fn, arg)


def contender(call: str, work: Callable[..., Any], count: int, peers: list[str]) -> Contender:
    fn, arg = CALLS[call]

    def seconds(pool: Started) -> float:
        start = monotonic()
        result = work(pool, fn, arg, effort.of(count))
        took = monotonic() - start
        assert np.array_equal(result, arg)
        return took

    def measure() -> float:
        with ExitStack() as stack:
            # The pools that fork come first, while this process has no threads.
            pools = [stack.enter_context(started(kind)) for kind in (*map(PEERS.get, peers), OURS)]
            turns = [[seconds(pool) for pool in pools] for _ in range(1 + TURNS)][1:]
        *theirs, ours = map(median, zip(*turns, strict=True))
        return ours / min(theirs)

    return Contender(call, measure, "ours", "loky" if "loky" in peers else None)


def row(id: str, title: str, work: Callable[..., Any], count: int, peers: list[str]) -> Row:
    contenders = [
        contender(call, work, count, ["loky"] if call == "a lambda" else peers) for call in CALLS
    ]
    targets = [Limit(1 / 3, call) for call in CALLS]
    return Row(id, title, lambda share: f"{share:.2f} of its time", contenders, targets, rounds=1)


ROWS = [
    row(
        "pool_kept_submit",
        "submit, against mp.Pool (a lambda: loky)",
        throughput,
        1500,
        ["mp.Pool"],
    ),
    row(
        "pool_kept_trip",
        "One task's round trip, against the fastest peer",
        round_trip,
        150,
        ["mp.Pool", "ProcessPoolExecutor", "loky"],
    ),
]
