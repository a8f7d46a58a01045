"""How version_2.tar.gz was made. Run it with release 0.2.0, an empty /dev/shm and no TMPDIR.

The archive stands for what users have stored, so it is never made again with a later release.
"""

import glob
import os
import sys
import tarfile

import numpy as np

import atomics
from atomics._channels.queue import growth


def store_queue():
    """It has messages in its home extent, in shared memory and on disk, and a queue inside."""
    queue, inner = atomics.Queue(name="queue"), atomics.Queue()
    inner.put((bytes(100_000), atomics.Counter(3)))
    queue.put((1, "plain"))
    queue.put((np.arange(50_000) % 7, atomics.Counter(13)))
    growth._choices = lambda least, *_: [(least, True)]
    queue.put((b"on disk" * 100_000, inner))


def store_the_rest():
    atomics.Semaphore(5, name="semaphore").acquire()
    atomics.RLock(name="held-rlock").acquire()
    atomics.Condition(name="condition")
    entries = atomics.AtomicDict(capacity_bytes=4096, name="dict")
    entries.set("hits", 7)
    entries.set("user", {"id": 1})
    with atomics.Broadcast(capacity_bytes=1024, name="broadcast").publisher() as tx:
        tx.put("latest")


if __name__ == "__main__":
    assert not os.listdir("/dev/shm")
    store_queue()
    store_the_rest()
    on_disk = [atomics.Queue.open("queue")._overflow_folder]
    with tarfile.open(sys.argv[1], "w:gz") as archive:
        for path in sorted(glob.glob("/dev/shm/atomics.*")) + on_disk:
            archive.add(path)
    atomics.Queue.open("queue").unlink()
