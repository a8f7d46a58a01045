"""AtomicArray from Python, in batches and inside Numba."""

from functools import partial
from typing import Any

import numpy as np
from harness.model import Contender, Ratio, Row, duration
from harness.timing import effort, seconds_each, timed

from atomics import AtomicArray

from . import ceilings
from .statements import alone

BINS = 256


def histogram(atomic: bool, length: int, index_dtype: str) -> float:
    """The time per index."""
    length = effort.of(length)
    indices = np.random.default_rng(0).integers(BINS, size=length, dtype=index_dtype)
    bins = AtomicArray(BINS) if atomic else np.zeros(BINS, "int64")
    add_at, view = (bins.add_at, bins.array) if atomic else (partial(np.add.at, bins), bins)

    def work(count: int) -> None:
        before = view.sum()
        for _ in range(count):
            add_at(indices, 1)
        assert view.sum() == before + count * length

    return seconds_each(timed(work)) / length


def numba_add() -> float:
    from numba import njit

    from atomics.numba import fetch_add

    @njit
    def add_ones(array: Any, index: int, count: int) -> None:
        for _ in range(count):
            fetch_add(array, index, 1)

    bins = AtomicArray(BINS)

    def work(count: int) -> None:
        add_ones(bins.unsafe_array, 7, count)
        assert bins.exchange(7, 0) == count

    return seconds_each(timed(work))


ROWS = [
    Row(
        "array_fetch_add",
        "AtomicArray.fetch_add(i, 1)",
        duration,
        [
            Contender(
                "AtomicArray",
                alone("x.fetch_add(7, 1)", lambda: AtomicArray(BINS), lambda x: x.load(7), 1),
                "ours",
            ),
            Contender(
                "NumPy a[i] += 1",
                alone("x[7] += 1", lambda: np.zeros(BINS, "int64"), lambda x: x[7], 1),
                "reference",
            ),
        ],
        [Ratio(3, "NumPy a[i] += 1")],
    ),
    Row(
        "array_add_at",
        "add_at, per index, of a million into 256 bins",
        duration,
        [
            Contender("AtomicArray", partial(histogram, True, 10**6, "int64"), "ours"),
            Contender("np.add.at", partial(histogram, False, 10**6, "int64"), "reference"),
        ],
        [Ratio(1 / 4, "np.add.at")],
    ),
    Row(
        "array_add_scaling",
        "add_at, per index, as a batch of uint8 indices grows",
        duration,
        [
            Contender(f"10^{power} indices", partial(histogram, True, 10**power, "uint8"), "ours")
            for power in (8, 6)
        ],
        [Ratio(1 / 1.5, "10^6 indices")],
        rounds=3,
    ),
    Row(
        "numba_add",
        "An add inside Numba",
        duration,
        [
            Contender("atomics.numba", numba_add, "ours", "numba"),
            Contender("C loop", ceilings.add, "reference"),
        ],
        [Ratio(1 / 1.5, "C loop")],
        rounds=3,
    ),
]
