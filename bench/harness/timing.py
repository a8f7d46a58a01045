"""Loops with no call between them and the work, and how long to run them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from textwrap import indent
from time import monotonic
from typing import Any

ROUND_SECONDS = 0.1


@dataclass
class Effort:
    """The share of the full work that this run does; a smoke run lowers it."""

    share: float = 1.0

    def of(self, count: int) -> int:
        return math.ceil(count * self.share)


effort = Effort()


def loop(statement: str, **names: Any) -> Callable[..., dict[str, Any]]:
    """Compile `run(count)`, which repeats the statement on these locals and returns them.

    Libraries spell the same work differently, and a wrapper would cost more than some of them do.
    """
    source = (
        f"def run(count, {', '.join(f'{name}={name}' for name in names)}):\n"
        f"    for _ in repeat(None, count):\n{indent(statement, ' ' * 8)}\n"
        "    return locals()"
    )
    scope = {"repeat": repeat, **names}
    exec(source, scope)
    return scope["run"]


def timed(work: Callable[[int], object]) -> Callable[[int], float]:
    def elapsed(count: int) -> float:
        start = monotonic()
        work(count)
        return monotonic() - start

    return elapsed


def seconds_each(elapsed: Callable[[int], float], least: int = 1) -> float:
    """Warm up while finding the count that fills a round, then time that many operations."""
    goal, count = ROUND_SECONDS * effort.share, least
    elapsed(count)
    while (seconds := elapsed(count)) < goal / 5:
        count *= 4
    while True:
        count = max(least, math.ceil(count * goal / seconds))
        if (seconds := elapsed(count)) >= goal / 2:  # or else a stall misled the search
            return seconds / count
