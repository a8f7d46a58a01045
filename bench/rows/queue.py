"""What people send through a default Queue, and what a backlog and an idle queue cost."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from harness.model import Contender, Limit, Ratio, Row, Unit, duration, rate, size
from harness.processes import FORK

from atomics import Queue

from .channels import CLOUDTOID, FASTER_FIFO, MP_QUEUE, PIPE, PYZMQ, QUEUE, ZEROQ, Channel
from .footprint import making
from .traffic import crowd, stream

# They pickle to the same length, which zeroq needs.
MESSAGE, LAST = (1, "task", 2.5), (2, "last", 3.5)
SHARED_BY_MANY = [QUEUE, MP_QUEUE, FASTER_FIFO, ZEROQ.pickling(), CLOUDTOID.pickling()]
SIX_MB_ROWS = 187_500  # of four 8-byte columns


@dataclass
class Task:
    number: int
    name: str
    weight: float


def columns(number: int) -> dict[str, Any]:
    return {name: np.full(SIX_MB_ROWS, number, "f8") for name in "abcd"}


def streamed(
    channel: Channel, make: Callable[[int], Any], read_number: Callable[[Any], Any]
) -> float:
    return stream(channel, make(1), make(2), 2, least=20, summarize=read_number)


def message_row(
    key: str,
    title: str,
    least: float,
    make: Callable[[int], Any],
    read_number: Callable[[Any], Any],
    needs: str | None = None,
) -> Row:
    contenders = [
        replace(channel, needs=needs).doing(streamed, make, read_number)
        for channel in (QUEUE, MP_QUEUE)
    ]
    return Row(f"queue_{key}", f"Queue: {title}", duration, contenders, [Ratio(least)], rounds=3)


def shared_bytes() -> int:
    return shutil.disk_usage("/dev/shm").used


def backlog(count: int, what: str) -> float:
    """Put them all and then get them all. Time and memory are for one message."""
    before, start = shared_bytes(), time.monotonic()
    with Queue[tuple[int, str]]() as queue:
        for number in range(count):
            queue.put((number, "task"))
        peak = shared_bytes() - before
        assert sum(queue.get()[0] for _ in range(count)) == count * (count - 1) // 2
        seconds, left = time.monotonic() - start, shared_bytes() - before
    return {"time": seconds / count, "memory": 1000 * peak / count, "left": left}[what]


def backlog_row(what: str, title: str, unit: Unit) -> Row:
    contenders = [
        Contender(f"{count:,} messages", partial(backlog, count, what), "ours")
        for count in (10_000_000, 1_000_000)
    ]
    linear = [Ratio(1 / 1.25, "1,000,000 messages")]
    return Row(f"queue_backlog_{what}", f"Queue: {title}", unit, contenders, linear, rounds=1)


def idle_when_new() -> float:
    before = shared_bytes()
    with Queue():
        return shared_bytes() - before


def idle_after_a_stream() -> float:
    """A second after the last frame, while both ends still hold the queue."""
    before = shared_bytes()
    with Queue[Any]() as queue:
        sender = FORK.Process(target=queue.put_many, args=([np.ones((1080, 1920, 3), "u1")] * 50,))
        sender.start()
        assert all(queue.get()[-1, -1, -1] for _ in range(50))
        sender.join()
        time.sleep(1)
        return shared_bytes() - before


ROWS = [
    Row(
        "queue_tuples",
        "Queue: small pickled tuples",
        rate,
        [
            channel.doing(stream, MESSAGE, LAST)
            for channel in (*SHARED_BY_MANY, PIPE.pickling(), PYZMQ.pickling())
        ],
        [Ratio(20, "mp.Queue", headline=True), Ratio(1)],
    ),
    Row(
        "queue_crowd",
        "Queue: 4 producers and 4 consumers on two cores",
        rate,
        [channel.doing(crowd, 4, MESSAGE) for channel in SHARED_BY_MANY],
        [Ratio(5, "mp.Queue")],
        cpus=2,
    ),
    message_row(
        "dict",
        "a small dict",
        12,
        lambda n: {"id": n, "name": "task", "weight": 2.5, "tags": ["a", "b"]},
        lambda got: got["id"],
    ),
    message_row(
        "dataclass", "a dataclass", 4.5, lambda n: Task(n, "task", 2.5), lambda got: got.number
    ),
    message_row("array", "a 1 KB array", 6, lambda n: np.full(256, n, "f4"), np.mean),
    message_row(
        "array_in_dict",
        "a 1 KB array in a dict",
        6,
        lambda n: {"id": 7, "data": np.full(256, n, "f4")},
        lambda got: got["data"].mean(),
    ),
    message_row(
        "tensor",
        "a 1 KB tensor",
        10,
        lambda n: import_module("torch").full((256,), float(n)),
        lambda got: got.mean().item(),
        needs="torch",
    ),
    message_row("frame", "a 1080p frame", 12, lambda n: np.full((1080, 1920, 3), n, "u1"), np.min),
    message_row(
        "dataframe",
        "a 6 MB DataFrame",
        5,
        lambda n: import_module("pandas").DataFrame(columns(n)),
        lambda got: got.iloc[-1, -1],
        needs="pandas",
    ),
    message_row(
        "arrow",
        "a 6 MB Arrow table",
        5,
        lambda n: import_module("pyarrow").table(columns(n)),
        lambda got: got["d"][-1].as_py(),
        needs="pyarrow",
    ),
    message_row("bytes", "6 MB of bytes", 5, lambda n: bytes([n]) * 6_000_000, lambda got: got[-1]),
    Row(
        "queue_making",
        "Making and closing a queue",
        duration,
        [
            Contender("Queue", partial(making, lambda: Queue().close(), 1000), "ours"),
            Contender("mp.Queue", partial(making, lambda: FORK.Queue().close(), 1000)),
        ],
        [Ratio(0.5)],
    ),
    backlog_row("time", "a backlog's time for each message", duration),
    backlog_row("memory", "a backlog's memory for 1,000 messages", size),
    Row(
        "queue_idle",
        "Queue: the shared memory of an idle one",
        size,
        [
            Contender("new", idle_when_new, "ours"),
            Contender("after a backlog", partial(backlog, 1_000_000, "left"), "ours"),
            Contender("after a stream", idle_after_a_stream, "ours"),
        ],
        [Limit(512 << 10, state) for state in ("new", "after a backlog", "after a stream")],
        rounds=1,
    ),
]
