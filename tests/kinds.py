"""Every shared class, with a change that one handle can make and another can see."""

import queue
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pytest

import atomics


class Kind(NamedTuple):
    make: Callable
    mark: Callable
    is_marked: Callable


def _send(ring):
    with ring.producer() as tx:
        tx.put(b"mark")


def _has_mark(shared_queue):
    with suppress(queue.Empty):
        return shared_queue.get_nowait() == "mark"
    return False


KINDS = {
    "Atomic": Kind(atomics.Atomic, lambda a: a.store(7), lambda a: a.load() == 7),
    "Counter": Kind(atomics.Counter, lambda c: c.increment(7), lambda c: c.value == 7),
    "AbortFlag": Kind(atomics.AbortFlag, lambda f: f.set("mark"), lambda f: f.reason == "mark"),
    "Ring": Kind(
        lambda **options: atomics.Ring(capacity_bytes=64, **options),
        _send,
        lambda ring: ring.qsize() == 1,
    ),
    "SharedArray": Kind(
        lambda **options: atomics.SharedArray((2, 3), "int16", **options),
        lambda s: s.array.fill(7),
        lambda s: s[1, 2] == 7,
    ),
    "AtomicArray": Kind(
        lambda **options: atomics.AtomicArray(3, "int32", **options),
        lambda h: h.store(2, 7),
        lambda h: h.load(2) == 7,
    ),
    "Queue": Kind(
        lambda **options: atomics.Queue(5, capacity_bytes=128, **options),
        lambda q: q.put("mark"),
        _has_mark,
    ),
    "Lock": Kind(atomics.Lock, lambda lock: lock.acquire(), lambda lock: lock.locked()),
    "Event": Kind(atomics.Event, lambda event: event.set(), lambda event: event.is_set()),
    "Semaphore": Kind(atomics.Semaphore, lambda s: s.release(), lambda s: s.get_value() == 2),
    "Barrier": Kind(
        lambda **options: atomics.Barrier(2, **options), lambda b: b.abort(), lambda b: b.broken
    ),
}

each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def one_of_each():
    return {label: kind.make() for label, kind in KINDS.items()}


def mark_all(objects):
    for label, shared in objects.items():
        KINDS[label].mark(shared)


def marked(objects):
    return {label for label, shared in objects.items() if KINDS[label].is_marked(shared)}
