"""What the shared tests need to know of the queue."""

import queue
from contextlib import suppress
from functools import partial

import numpy as np

import atomics
from atomics import Queue

from . import Blocked, Kind, every_tenth


def empty_queue(method, args, result):
    q = atomics.Queue(capacity_bytes=1024)
    return Blocked(q, method, args, partial(q.put, "hello"), result, queue.Empty)


def full_queue(method, message):
    q = atomics.Queue(1, capacity_bytes=1024)
    q.put(0)
    return Blocked(q, method, (message,), q.get_nowait, None, queue.Full)


def _has_mark(shared_queue):
    with suppress(queue.Empty):
        return shared_queue.get_nowait() == "mark"
    return False


KINDS = {
    "Queue": Kind(
        lambda **options: atomics.Queue(5, capacity_bytes=128, **options),
        lambda q: q.put("mark"),
        _has_mark,
    ),
}

CALLS = {
    "Queue.get": partial(empty_queue, "get", (), "hello"),
    "Queue.get_many": partial(empty_queue, "get_many", (5,), ["hello"]),
    "Queue.put": partial(full_queue, "put", 1),
    "Queue.put, large": partial(full_queue, "put", np.zeros(999)),
    "Queue.put_many": partial(full_queue, "put_many", [1]),
}

SABOTAGE = {
    "lost": ("queues", every_tenth(Queue, "put", lambda put, *args: None)),
    "doubled": ("queues", every_tenth(Queue, "put", lambda put, *args: (put(*args), put(*args)))),
}
