"""Workloads that move messages over a channel, between processes."""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from harness.processes import Team
from harness.timing import effort, loop, seconds_each

from .channels import Channel

Work = Callable[[int], Any]
Summary = Callable[[Any], Any]

_loop = partial(loop, dumps=pickle.dumps, loads=pickle.loads)


def _itself(received: Any) -> Any:
    return received


@contextmanager
def streaming(
    channel: Channel, message: Any, last: Any, expected: Any = None, summarize: Summary = _itself
) -> Iterator[Callable[[int], float]]:
    """Yields what times a stream of `count` messages.

    Only the final one differs, so a loss or a repeat shows with no check in the timed loop.
    `expected` is what the receiving statement makes of it, if not the message itself, and
    `summarize` turns the last one into something that is quick to compare and to send.
    """
    make_tx, make_rx = channel.open(message)

    def producer() -> Work:
        run = _loop(channel.send, tx=make_tx(), message=message)

        def send(count: int) -> None:
            run(count - 1)
            run(1, message=last)

        return send

    def consumer() -> Work:
        run = _loop(channel.receive, rx=make_rx())
        return lambda count: summarize(run(count)["received"])

    def elapsed(count: int) -> float:
        seconds, (_, received) = team.run(count)
        assert np.array_equal(received, last if expected is None else expected)
        return seconds

    with Team(producer, consumer) as team:
        yield elapsed


def stream(
    channel: Channel,
    message: Any,
    last: Any,
    expected: Any = None,
    least: int = 1,
    summarize: Summary = _itself,
) -> float:
    with streaming(channel, message, last, expected, summarize) as elapsed:
        return seconds_each(elapsed, least)


def crowd(channel: Channel, pairs: int, message: tuple[Any, ...]) -> float:
    """As many consumers as producers. Each producer puts its own number first in its messages."""
    make_tx, make_rx = channel.open(message)

    def producer(number: int) -> Work:
        run = _loop(channel.send, tx=make_tx(), message=(number, *message[1:]))
        return lambda count: -number * run(count)["count"]

    def consumer() -> Work:
        run = _loop(f"{channel.receive}\ntotal += received[0]", rx=make_rx(), total=0)
        return lambda count: run(count)["total"]

    def elapsed(count: int) -> float:
        seconds, balances = team.run(count)
        assert sum(balances) == 0
        return seconds

    producers = [partial(producer, number + 1) for number in range(pairs)]
    with Team(*producers, *[consumer] * pairs) as team:
        return seconds_each(elapsed, least=effort.of(1000)) / pairs


def round_trip(channel: Channel, message: Any) -> float:
    there, back = channel.open(message), channel.open(message)

    def side(statement: str, make_tx: Callable[[], Any], make_rx: Callable[[], Any]) -> Work:
        run = _loop(statement, tx=make_tx(), rx=make_rx(), message=message)
        return lambda count: run(count)["received"]

    def elapsed(count: int) -> float:
        seconds, received = team.run(count)
        assert received == [message, message]
        return seconds

    ask = partial(side, f"{channel.send}\n{channel.receive}", there[0], back[1])
    answer = partial(side, f"{channel.receive}\n{channel.send}", back[0], there[1])
    with Team(ask, answer) as team:
        return seconds_each(elapsed)


def reader_share(channel: Channel, message: Any, gap: float, count: int) -> float:
    """The share of a core that a reader uses, given a message every `gap` seconds."""
    make_tx, make_rx = channel.open(message)

    def producer() -> Work:
        run = _loop(
            f"sleep(gap)\n{channel.send}", tx=make_tx(), message=message, sleep=time.sleep, gap=gap
        )
        return lambda count: run(count)["count"]

    def consumer() -> Work:
        run = _loop(channel.receive, rx=make_rx())

        def cpu_seconds(count: int) -> float:
            start = time.process_time()
            assert run(count)["received"] == message
            return time.process_time() - start

        return cpu_seconds

    with Team(producer, consumer) as team:
        team.run(1)
        seconds, (_, used) = team.run(effort.of(count))
        return used / seconds
