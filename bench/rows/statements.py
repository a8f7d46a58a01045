"""Workloads that repeat one statement on `x`, alone or from several processes."""

from collections.abc import Callable
from typing import Any

from harness.processes import Team
from harness.timing import loop, seconds_each, timed

UNROLL = 100


def alone(
    statement: str, make: Callable[[], Any], read: Callable[[Any], Any], step: int = 0
) -> Callable[[], float]:
    """Each run of the statement must raise `read(x)` by `step`."""

    def measure() -> float:
        x = make()
        run = loop("\n".join([statement] * UNROLL), x=x)

        def work(count: int) -> None:
            before = read(x)
            assert read(run(count)["x"]) == before + step * count * UNROLL

        return seconds_each(timed(work)) / UNROLL

    return measure


def returning(expression: str, make: Callable[[], Any], expected: Any) -> Callable[[], float]:
    """For an expression that changes nothing."""

    def check(x: Any) -> int:
        assert eval(expression, {"x": x}) == expected
        return 0

    return alone(expression, make, check)


def contended(
    processes: int, statement: str, make: Callable[[], Any], read: Callable[[Any], int]
) -> Callable[[], float]:
    """The statement adds one. The figure is the time per addition, over all the processes."""

    def measure() -> float:
        x = make()
        run = loop("\n".join([statement] * UNROLL), x=x)

        def work(count: int) -> None:
            run(count)

        def elapsed(count: int) -> float:
            before = read(x)
            seconds, _ = team.run(count)
            assert read(x) == before + processes * count * UNROLL
            return seconds

        with Team(*[lambda: work] * processes) as team:
            return seconds_each(elapsed) / (processes * UNROLL)

    return measure
