"""Four processes fill one histogram. Neither the samples nor the bins are ever copied."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

from atomics import AtomicArray, SharedArray

WORKERS = 4
SAMPLES = 4_000_000


def count(samples: SharedArray, bins: AtomicArray) -> None:
    bins.add_at(samples.array)  # np.add.at would lose counts to the other workers


def main() -> None:
    samples, bins = SharedArray(SAMPLES, "uint8"), AtomicArray(256)
    samples[:] = np.random.default_rng(0).normal(128, 20, SAMPLES).clip(0, 255)
    with ProcessPoolExecutor(WORKERS) as pool:
        tasks = [pool.submit(count, samples[n::WORKERS], bins) for n in range(WORKERS)]
        for task in tasks:
            task.result()
    wrong = np.count_nonzero(bins.array != np.bincount(samples.array, minlength=256))
    print(f"{bins.array.sum()} samples counted, {wrong} bins wrong")


if __name__ == "__main__":
    main()
