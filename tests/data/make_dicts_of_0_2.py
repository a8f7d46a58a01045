"""How dicts_of_0_2.tar.gz was made. Run it with release 0.2.0 and an empty /dev/shm.

The archive stands for what users have stored, so it is never made again with a later release.
"""

import sys
import tarfile

import atomics

CENTURY = 100 * 365 * 86400


def store_default():
    entries = atomics.AtomicDict(name="default")
    for number in range(3000):
        entries.set(("session", number), {"id": number}, ttl=CENTURY if number % 2 else None)
    entries.set("expired", 1, ttl=0)
    entries.set("in pieces", bytes(range(256)) * 4000)


def store_full_cache():
    entries = atomics.AtomicDict(capacity_bytes=10_000, evict=True, name="cache")
    for number in range(1000):
        entries.increment(number, number)


if __name__ == "__main__":
    store_default()
    store_full_cache()
    with tarfile.open(sys.argv[1], "w:gz") as archive:
        for name in "default", "cache":
            archive.add(f"/dev/shm/atomics.name.{name}", name)
            atomics.AtomicDict.open(name).unlink()
