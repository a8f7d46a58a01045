"""Jobs that outlive their worker: Queue.borrow."""

import pickle
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import monotonic

import numpy as np
from harness.model import Contender, Ratio, Row, duration
from harness.processes import FORK
from harness.timing import effort, seconds_each, timed

from atomics import Queue

from .channels import QUEUE, Channel, both_ends
from .dict_peers import redis_holding
from .traffic import stream

JOB, LAST = {"task": "resize", "id": 1, "width": 640}, {"task": "resize", "id": 2, "width": 640}

BORROW = replace(QUEUE, name="borrow", receive="with rx.borrow() as received: pass")
JOINABLE = Channel(
    "mp.JoinableQueue",
    lambda _: both_ends(FORK.JoinableQueue()),
    receive="received = rx.get(); rx.task_done()",
)


def through_redis() -> float:
    """Only the worker is timed. The jobs are there before it starts."""

    def elapsed(count: int) -> float:
        client.rpush("jobs", *[pickle.dumps(JOB)] * count)
        start = monotonic()
        for _ in range(count):
            job = pickle.loads(data := client.lmove("jobs", "taken"))
            client.lrem("taken", 1, data)
        assert job == JOB
        return monotonic() - start

    with redis_holding(0) as client:
        return seconds_each(elapsed)


def frames(channel: Channel) -> float:
    first, last = (np.full((1080, 1920, 3), number, "u1") for number in (1, 2))
    return stream(channel, first, last, 2, least=20, summarize=np.min)


def with_open_borrows(count: int) -> float:
    """As each job is put and borrowed, the oldest that is open ends."""

    def work(jobs: int) -> None:
        for _ in range(jobs):
            queue.put(JOB)
            blocks.append(block := queue.borrow())
            assert block.__enter__() == JOB
            if len(blocks) > count:
                blocks.popleft().__exit__(None, None, None)

    queue, blocks = Queue(), deque()
    return seconds_each(timed(work), least=10 * count)


def from_a_backlog(count: int) -> float:
    queue, total = Queue(), 0
    queue.put_many(range(count := effort.of(count)))
    start = monotonic()
    for _ in range(count):
        with queue.borrow() as number:
            total += number
    assert total == count * (count - 1) // 2
    return (monotonic() - start) / count


def scale_row(id: str, title: str, measure: Callable[[int], float], large: int, small: int) -> Row:
    contenders = [Contender(f"{n:,}", partial(measure, n), "ours") for n in (large, small)]
    return Row(id, title, duration, contenders, [Ratio(1 / 1.25, f"{small:,}")], rounds=3)


ROWS = [
    Row(
        "jobs_small",
        "A small job through borrow",
        duration,
        [
            BORROW.doing(stream, JOB, LAST),
            JOINABLE.doing(stream, JOB, LAST),
            Contender("Redis", through_redis, needs="redis"),
        ],
        [Ratio(5, JOINABLE.name), Ratio(30, "Redis")],
    ),
    Row(
        "jobs_frame",
        "A 1080p frame through borrow",
        duration,
        [BORROW.doing(frames), replace(QUEUE, name="get", role="reference").doing(frames)],
        [Ratio(1 / 1.2, "get")],
    ),
    scale_row("jobs_open", "A job, with so many borrows open", with_open_borrows, 1000, 10),
    scale_row("jobs_backlog", "A job, from so long a backlog", from_a_backlog, 10**7, 10**6),
]
