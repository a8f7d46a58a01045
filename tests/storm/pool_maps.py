"""A pool whose workers are struck while they run maps and streams."""

import multiprocessing
import random
import threading
import time

from atomics import AtomicArray, ProcessPool, WorkerDied

from .round import require

WORKERS = 3
ITEMS = 3000
FATES = 1 << 23

_runs = None


def _set_up(runs):
    global _runs
    _runs = runs


def _value(number):
    """Most are small, and some overflow the journal or a ring."""
    return number, bytes([number % 251]) * {1: 30_000, 2: 900_000}.get(number % 997, 3)


def _item(number):
    _runs.fetch_add(number, 1)
    if number % 2999 == 0:
        time.sleep(0.05)  # Its chunk is cut.
    return _value(number)


def _generate(first):
    yield from map(_item, range(first, first + ITEMS))


def _check_map(pool, runs, first, draw):
    numbers, chunksize = range(first, first + ITEMS), draw.choice([None, None, 400])
    fates = list(pool.map(_item, numbers, chunksize=chunksize, return_exceptions=True))
    require(len(fates) == ITEMS, "an item did not end exactly once")
    deaths = []
    for number, fate in zip(numbers, fates, strict=True):
        require(runs[number] <= 1, f"rerun: an item of a map, {number}")
        if isinstance(fate, WorkerDied):
            deaths.append(fate.pid)
        else:
            require((fate, runs[number]) == (_value(number), 1), f"torn: item {number}")
    return deaths


def _check_sequence(results, runs, first, is_stream):
    number = first
    try:
        for result in results:
            require((result, runs[number]) == (_value(number), 1), f"torn: item {number}")
            number += 1
    except WorkerDied as error:
        lost = is_stream and runs[number + 1]
        require(not lost, f"lost: a stream ended before item {number}, which was sent")
        return [error.pid]
    require(number == first + ITEMS, f"lost: the items from {number} on")
    return []


def play(this):
    runs, struck, blamed = AtomicArray(FATES, "uint8"), set(), []
    starts = iter(range(0, FATES - 2 * ITEMS, ITEMS + 1))

    def client(role, draw):
        with this.blaming(role):
            while not this.over:
                first = next(starts)
                if role == "stream":
                    deaths = _check_sequence(pool.stream(_generate, first), runs, first, True)
                elif draw.random() < 0.7:
                    deaths = _check_map(pool, runs, first, draw)
                else:
                    results = pool.map(_item, iter(range(first, first + ITEMS)))
                    deaths = _check_sequence(results, runs, first, False)
                blamed.extend(deaths)
                require(struck.issuperset(deaths), f"false WorkerDied: {deaths}")
                require(len(set(blamed)) == len(blamed), "one death has failed two items")
                this.operations.increment()

    def is_whole():
        return pool.statistics()[5:7] == (WORKERS, len(struck))

    with ProcessPool(WORKERS, "fork", _set_up, (runs,), grace=this.patience) as pool:
        clients = [
            threading.Thread(target=client, args=(role, random.Random(seed)), daemon=True)
            for role, seed in zip(("map", "stream"), this.random.randbytes(2), strict=True)
        ]
        try:
            for thread in clients:
                thread.start()
            while this.raging:
                this.wait_until(is_whole, "the pool to return to its full size")
                this.expect_progress(1)
                pids = sorted(child.pid for child in multiprocessing.active_children())
                most = min(WORKERS, this.kills_wanted - this.kills.value)
                for pid in this.random.sample(pids, this.random.randint(1, most)):
                    this.strike(pid, lambda pid=pid: struck.add(pid))
        finally:
            this.over.set()
        this.wait_until(lambda: not any(each.is_alive() for each in clients), "the last items")
