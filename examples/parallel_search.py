"""Search for a number whose SHA-256 begins with a prefix. The first hit, or Ctrl-C, stops everyone.

Usage: python parallel_search.py [HEX_PREFIX]
"""

import hashlib
import multiprocessing
import signal
import sys

from atomics import AbortFlag, Counter

WORKERS = 4
CHUNK = 2_000
BAR_WIDTH = 30


def search(prefix: str, chunks: Counter, tried: Counter, stop: AbortFlag) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent turns Ctrl-C into `stop`
    with stop.on_error():
        while not stop.is_set():
            first = next(chunks) * CHUNK  # no two workers draw the same ticket
            for number in range(first, first + CHUNK):
                if hashlib.sha256(b"%d" % number).hexdigest().startswith(prefix):
                    stop.set(f"found {number}")  # only the first reason stays
                    return
            tried += CHUNK


def main(prefix: str = "00000") -> int:
    chunks, tried, stop = Counter(), Counter(), AbortFlag()
    workers = [
        multiprocessing.Process(target=search, args=(prefix, chunks, tried, stop))
        for _ in range(WORKERS)
    ]
    with stop.on_signals():
        for worker in workers:
            worker.start()
        while not stop.wait(timeout=0.1):
            done = min(tried.value / 16 ** len(prefix), 1)  # of the tries that a hit tends to take
            bar = "#" * round(done * BAR_WIDTH)
            print(f"\r[{bar:{BAR_WIDTH}}] {tried:,} tried", end="", flush=True)
        for worker in workers:
            worker.join()
    print(f"\nstopped: {stop.reason}")
    return 128 + stop.signal if stop.signal else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
