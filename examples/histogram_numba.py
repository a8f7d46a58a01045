"""Numba's threads and a NumPy process fill one histogram together. Needs the `numba` extra."""

import multiprocessing

import numba
import numpy as np
from numpy.typing import NDArray

from atomics import AtomicArray, SharedArray
from atomics.numba import fetch_add

SAMPLES = 4_000_000


@numba.njit(parallel=True)
def count(samples: NDArray[np.uint8], bins: NDArray[np.int64]) -> None:
    for i in numba.prange(len(samples)):
        fetch_add(bins, samples[i], 1)  # bins[samples[i]] += 1 would lose counts


def main() -> None:
    samples, bins = SharedArray(SAMPLES, "uint8"), AtomicArray(256)
    samples[:] = np.random.default_rng(0).normal(128, 20, SAMPLES).clip(0, 255)
    ours, theirs = samples[: SAMPLES // 2], samples[SAMPLES // 2 :]
    # Not fork, which is unsafe once Numba's threads have started.
    helper = multiprocessing.get_context("spawn").Process(target=bins.add_at, args=(theirs,))
    helper.start()
    count(ours.array, bins.unsafe_array)
    helper.join()
    wrong = np.count_nonzero(bins.array != np.bincount(samples.array, minlength=256))
    print(f"{bins.array.sum()} samples counted, {wrong} bins wrong")


if __name__ == "__main__":
    main()
