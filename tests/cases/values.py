"""What the shared tests need to know of numbers, flags and arrays."""

from functools import partial

import atomics

from . import Blocked, Kind, settable


def cell(dtype):
    atomic = atomics.Atomic(0, dtype)
    top = 1 << 8 * atomic.buffer_size(dtype) - 2
    return Blocked(
        atomic, "wait", (0,), lambda: (atomic.store(top), atomic.notify()), "ok", "timed-out"
    )


def element():
    cells = atomics.AtomicArray(3)
    return Blocked(
        cells, "wait", (2, 0), lambda: (cells.store(2, 1), cells.notify(2)), "ok", "timed-out"
    )


def counter():
    count = atomics.Counter()
    return Blocked(count, "wait_at_least", (1,), count.increment, True)


KINDS = {
    "Atomic": Kind(atomics.Atomic, lambda a: a.store(7), lambda a: a.load() == 7),
    "Counter": Kind(atomics.Counter, lambda c: c.increment(7), lambda c: c.value == 7),
    "AbortFlag": Kind(atomics.AbortFlag, lambda f: f.set("mark"), lambda f: f.reason == "mark"),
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
}

CALLS = {
    "Atomic.wait": partial(cell, "int64"),
    "Atomic.wait, 32 bits": partial(cell, "int32"),
    "AtomicArray.wait": element,
    "Counter.wait_at_least": counter,
    "AbortFlag.wait": partial(settable, atomics.AbortFlag),
}
