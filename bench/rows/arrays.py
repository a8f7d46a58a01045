"""SharedArray, and AtomicArray from Python, in batches and inside Numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness.model import Contender, Ratio, Row, duration
from harness.timing import effort, seconds_each, timed

from atomics import AtomicArray, SharedArray

from . import ceilings
from .statements import alone, returning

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


def weighted_histogram(atomic: bool, dtype: str, cells: int) -> float:
    """The time per index. Small whole weights keep the sums exact."""
    length, chance = effort.of(10**6), np.random.default_rng(0)
    indices, weights = chance.integers(cells, size=length), chance.integers(4, size=length)
    values = weights.astype(dtype)
    bins = AtomicArray(cells, dtype) if atomic else np.zeros(cells, dtype)
    add_at, view = (bins.add_at, bins.unsafe_array) if atomic else (partial(np.add.at, bins), bins)

    def work(count: int) -> None:
        view[...] = 0
        for _ in range(count):
            add_at(indices, values)
        assert view.sum(dtype="float64") == count * weights.sum()

    return seconds_each(timed(work)) / length


def float_row(dtype: str, cells: int) -> Row:
    return Row(
        f"array_add_at_{dtype}_{cells}",
        f"add_at, per index, of a million {dtype} weights into {cells:,} bins",
        duration,
        [
            Contender("AtomicArray", partial(weighted_histogram, True, dtype, cells), "ours"),
            Contender("np.add.at", partial(weighted_histogram, False, dtype, cells), "reference"),
        ],
        [Ratio(1 / 2, "np.add.at")],
        rounds=3,
    )


def element_row(label: str, workload: Callable[[Callable[[], Any]], Callable[[], float]]) -> Row:
    return Row(
        f"shared_array_{label}",
        f"SharedArray[i], {label}",
        duration,
        [
            Contender("SharedArray", workload(partial(SharedArray, BINS)), "ours"),
            Contender("ndarray", workload(partial(np.zeros, BINS)), "reference"),
        ],
        [Ratio(1 / 1.5, "ndarray")],
    )


def writing(make: Callable[[], Any]) -> Callable[[], float]:
    def filled() -> Any:
        array = make()
        array[7] = 2.5
        return array

    return alone("x[7] = 2.5", filled, lambda x: x[7])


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
    element_row("read", lambda make: returning("x[7]", make, 0)),
    element_row("write", writing),
    float_row("float64", BINS),
    float_row("float32", BINS),
    float_row("float64", 10**6),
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
