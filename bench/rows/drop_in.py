"""atomics.multiprocessing beside multiprocessing. Each row runs the same source on both."""

import multiprocessing
from collections.abc import Callable
from functools import partial
from typing import Any

from harness.model import Contender, Ratio, Row, duration
from harness.processes import Team
from harness.timing import loop, seconds_each, timed

import atomics.multiprocessing

from .channels import Channel, both_ends
from .statements import alone
from .traffic import round_trip, stream

Measure = Callable[[Any], float]

OURS, THEIRS = "atomics.multiprocessing", "multiprocessing"
MESSAGE, LAST = (1, 2.5, "text"), (2, 2.5, "text")


def row(name: str, title: str, measure: Measure, least: float = 1) -> Row:
    contenders = [
        Contender(OURS, partial(measure, atomics.multiprocessing.get_context("fork")), "ours"),
        Contender(THEIRS, partial(measure, multiprocessing.get_context("fork"))),
    ]
    return Row(f"mp_{name}", title, duration, contenders, [Ratio(least, THEIRS)])


def block(kind: str) -> Row:
    def is_free(lock: Any) -> bool:
        assert lock.acquire(False)
        lock.release()
        return True

    def measure(mp: Any) -> float:
        return alone("with x: pass", getattr(mp, kind), is_free)()

    return row(kind.lower(), f"{kind}: an uncontended with block", measure)


def adding(name: str, statement: str, make: Callable[[Any], Any], least: float = 1) -> Row:
    def measure(mp: Any) -> float:
        return alone(statement, partial(make, mp), read, 1)()

    def read(x: Any) -> Any:
        return x.value if hasattr(x, "value") else x[0]

    return row(name.lower(), f"{name}: {statement}", measure, least)


def queue(kind: str, receive: str = "received = rx.get()", least: float = 1) -> Row:
    def measure(mp: Any) -> float:
        channel = Channel(
            kind, lambda _: both_ends(getattr(mp, kind)()), "tx.put(message)", receive
        )
        return stream(channel, MESSAGE, LAST)

    return row(kind.lower(), f"{kind}: a stream of small tuples", measure, least)


def event_round_trip(mp: Any) -> float:
    wait = "received = rx.wait(); rx.clear()"
    return round_trip(Channel("Event", lambda _: both_ends(mp.Event()), "tx.set()", wait), True)


def in_two(statement: str, **names: Any) -> float:
    """Both sides run the statement, which advances `turns` by two between them."""

    def side(me: int) -> Callable[[int], Any]:
        run = loop(statement, me=me, **names)
        return lambda count: run(count)["count"]

    def elapsed(count: int) -> float:
        before = names["turns"].value
        seconds, _ = team.run(count)
        assert names["turns"].value == before + 2 * count
        return seconds

    with Team(partial(side, 0), partial(side, 1)) as team:
        return seconds_each(elapsed)


HAND_OFF = """\
with condition:
    while turns.value % 2 != me:
        condition.wait()
    turns.value += 1
    condition.notify()"""


def hand_off(mp: Any) -> float:
    return in_two(HAND_OFF, condition=mp.Condition(), turns=mp.RawValue("q")) / 2


def barrier_round(mp: Any) -> float:
    statement = "barrier.wait()\nif me: turns.value += 2"
    return in_two(statement, barrier=mp.Barrier(2), turns=mp.RawValue("q"))


def echo(number: int) -> int:
    return number


def pooled(name: str, use: Callable[[Any, list[int]], Any], least: float = 1) -> Row:
    def measure(mp: Any) -> float:
        def work(count: int) -> None:
            assert sum(use(pool, list(range(count)))) == count * (count - 1) // 2

        with mp.Pool(2) as pool:
            return seconds_each(timed(work), least=2000)

    return row(f"pool_{name}", f"Pool.{name}: trivial tasks on two workers, each", measure, least)


def apply_all(pool: Any, numbers: list[int]) -> list[int]:
    results = [pool.apply_async(echo, (number,)) for number in numbers]
    return [result.get() for result in results]


ROWS = [
    queue("Queue", least=10),
    queue("JoinableQueue", "received = rx.get(); rx.task_done()", least=10),
    queue("SimpleQueue"),
    *map(block, ["Lock", "RLock", "Semaphore", "BoundedSemaphore"]),
    row("condition", "Condition: a hand-off between two processes", hand_off, 2),
    row("event", "Event: a round trip", event_round_trip),
    row("barrier", "Barrier: a round of two processes", barrier_round),
    adding("Value", "with x.get_lock(): x.value += 1", lambda mp: mp.Value("q"), 2),
    adding("Array", "with x.get_lock(): x[0] += 1", lambda mp: mp.Array("q", 8)),
    # Both modules give a plain ctypes object, so these are level, give or take the noise.
    adding("RawValue", "x.value += 1", lambda mp: mp.RawValue("q"), 0.95),
    adding("RawArray", "x[0] += 1", lambda mp: mp.RawArray("q", 8), 0.95),
    pooled("imap", lambda pool, numbers: pool.imap(echo, numbers), 3),
    pooled("apply_async", apply_all, 3),
    pooled("map", lambda pool, numbers: pool.map(echo, numbers)),
]
