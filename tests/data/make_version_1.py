"""How version_1.tar.gz was made. Run it with release 0.1.0 and an empty /dev/shm.

The archive stands for what users have stored, so it is never made again with a later release.
"""

import os
import sys
import tarfile

import numpy as np

import atomics

RECORD = np.dtype([("time", "M8[s]"), ("place", "f4", (2,))])


def store_numbers():
    atomics.Atomic(-2.5, "float32", name="atomic")
    atomics.Counter(2**40, name="counter")
    atomics.AbortFlag(name="flag").set("disk full")
    atomics.AtomicArray((2, 3), "uint16", name="cells").add_at(([0, 1, 1], [2, 0, 0]), 7)
    atomics.SharedArray(2, RECORD, name="array")[:] = [(10, (1, 2)), (20, (3, 4))]


def store_locks():
    atomics.Lock(name="free-lock")
    atomics.Lock(name="held-lock").acquire()
    atomics.Event(name="event").set()
    atomics.Semaphore(5, name="semaphore").acquire()
    atomics.Barrier(3, name="barrier")
    atomics.Barrier(2, name="broken-barrier").abort()


def store_rings():
    ring = atomics.Ring(capacity_bytes=4096, name="ring")
    lost = ring.producer()
    lost.put(b"before the cut")
    del lost
    with ring.producer() as tx:
        tx.put(b"after the cut")
        tx.put_array(np.asfortranarray(np.arange(6, dtype="int32").reshape(2, 3)))
        tx.put_array(np.array([(10, (1, 2))], RECORD))


def unnamed_objects():
    grid, cells = atomics.SharedArray((3, 4), "int8"), atomics.AtomicArray(2)
    grid[:] = np.arange(12).reshape(3, 4)
    cells.store(1, 9)
    flag, event, inner = atomics.AbortFlag(), atomics.Event(), atomics.Queue(capacity_bytes=1024)
    flag.set("inside")
    event.set()
    inner.put(atomics.Counter(3))
    return {
        "Atomic": atomics.Atomic(11),
        "Counter": atomics.Counter(12),
        "AbortFlag": flag,
        "SharedArray": grid[1:, ::2],
        "AtomicArray": cells,
        "Ring": atomics.Ring(capacity_bytes=64),
        "Queue": inner,
        "Lock": atomics.Lock(),
        "Event": event,
        "Semaphore": atomics.Semaphore(2),
        "Barrier": atomics.Barrier(2, timeout=0.01),
    }


def store_queues():
    queue = atomics.Queue(10, capacity_bytes=16384, name="queue")
    queue.put((1, "plain"))
    queue.put({1, 2})
    queue.put({"c": np.arange(4.0), "f": np.asfortranarray(np.eye(2, 3, dtype="uint8"))})
    queue.put((np.arange(50_000) % 7, atomics.Counter(13)))
    queue.put(unnamed_objects())
    queue.put([atomics.Aborted("why"), atomics.WorkerDied(7, -9), atomics.WaitResult.OK])
    queue.put([atomics.PoolStatistics(*range(8)), atomics.PeerLost("cut")])
    finished = atomics.Queue(name="shut-queue")
    finished.put("last")
    finished.shutdown()


if __name__ == "__main__":
    assert not os.listdir("/dev/shm")
    for store in store_numbers, store_locks, store_rings, store_queues:
        store()
    with tarfile.open(sys.argv[1], "w:gz") as archive:
        for filename in sorted(os.listdir("/dev/shm")):
            archive.add(f"/dev/shm/{filename}", filename)
