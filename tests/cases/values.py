"""What the shared tests need to know of numbers, flags and arrays."""

import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import atomics

from . import Blocked, Interrupted, Kind, settable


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
    # Nothing changes a list, so its mark is made behind its back, in the pickle of its item.
    "SharedList": Kind(
        partial(atomics.SharedList, [0]),
        lambda items: memoryview(items._memory).__setitem__(3, 7),
        lambda items: items[0] == 7,
    ),
}

STATES = {"SharedList": {"length": 1}}

CALLS = {
    "Atomic.wait": partial(cell, "int64"),
    "Atomic.wait, 32 bits": partial(cell, "int32"),
    "AtomicArray.wait": element,
    "Counter.wait_at_least": counter,
    "AbortFlag.wait": partial(settable, atomics.AbortFlag),
}

OPERATIONS = ["store", "exchange"] + [name for name in dir(atomics.Atomic) if "fetch_" in name]


def operate(cell, *index):
    for name in OPERATIONS:
        getattr(cell, name)(*index, 1)
    cell.compare_exchange(*index, 1, 2)
    cell.compare_and_set(*index, 2, 1)
    cell.wait(*index, cell.load(*index), 1e-5)
    cell.notify(*index)


def in_buffer(cls, *shape):
    return cls.from_buffer(bytearray(cls.buffer_size(*shape)))


def numbers():
    def work():
        operate(in_buffer(atomics.Atomic))
        count = in_buffer(atomics.Counter)
        count.try_increment(count.increment(2) + count.decrement(), limit=9)
        count.wait_at_least(count.reset(), 1e-5)

    return Interrupted(work)


def flags():
    spared, handlers = (
        atomics.AbortFlag(),
        [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))],
    )

    def work():
        flag = in_buffer(atomics.AbortFlag)
        with flag.on_signals(), flag.on_error():
            flag.check()
            flag.wait(1e-5)
        flag.set("done")
        assert flag.is_set()
        with spared.on_error():
            pass

    def check():
        assert [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))] == handlers
        assert "GeneratorExit" not in (spared.reason or "")

    return Interrupted(work, check)


def arrays(cls, dtype):
    source = np.ones((2, 3), dtype)

    def work():
        in_buffer(cls, 3).close()
        with cls.from_array(source) as shared, shared[1].readonly() as row:
            assert row.tobytes() == row.array.tobytes()

    return Interrupted(work)


def atomic_array():
    cells, batch = atomics.AtomicArray((2, 3)), np.arange(30) % 3

    def work():
        operate(cells, (0, 1))
        cells[1].add_at(batch)

    def check():
        assert len(set(cells.snapshot()[1])) == 1  # A batch is added whole or not at all.

    return Interrupted(lambda: (work(), cells.snapshot()), check)


def lists():
    def work():
        with atomics.SharedList(Path(str(number)) for number in range(3)) as items:
            assert items[1:] == [*items][1:]
            assert items.index(items[2]) == 2 and items.count(None) == 0

    return Interrupted(work)


def computing():
    shared = atomics.SharedArray.from_array(np.ones((2, 3)))

    def work():
        np.multiply(shared.T.reshape(3, 2) / 2, 2, out=shared.view().T)
        with suppress(ValueError):
            shared.resize(1)

    return Interrupted(work)


INTERRUPTED = {
    "values: SharedList": lists,
    "values: computing with an array": computing,
    "values: numbers": numbers,
    "values: flags": flags,
    "values: SharedArray": partial(arrays, atomics.SharedArray, "f4"),
    "values: structured SharedArray": partial(arrays, atomics.SharedArray, np.dtype("i4,f4")),
    "values: AtomicArray": partial(arrays, atomics.AtomicArray, "i8"),
    "values: operations on an AtomicArray": atomic_array,
}
