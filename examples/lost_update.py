"""Four processes count to a million. A plain shared integer loses updates; a Counter does not."""

import ctypes
import multiprocessing

from atomics import Counter

WORKERS = 4
STEPS = 250_000


def count(plain: ctypes.c_int64, counter: Counter, ready: Counter) -> None:
    ready += 1
    ready.wait_at_least(WORKERS)  # start together
    for _ in range(STEPS):
        plain.value += 1  # a read, then a write: another process can come in between
        counter += 1  # one indivisible step


def main() -> None:
    plain, counter, ready = multiprocessing.RawValue(ctypes.c_int64), Counter(), Counter()
    workers = [
        multiprocessing.Process(target=count, args=(plain, counter, ready)) for _ in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(f"expected {WORKERS * STEPS}")
    print(f"plain    {plain.value}")
    print(f"Counter  {counter}")


if __name__ == "__main__":
    main()
