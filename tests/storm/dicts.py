"""Three processes count, replace, expire and evict, in dicts that are full most of the time."""

import errno
import zlib
from contextlib import suppress

from atomics import AtomicArray, AtomicDict, Counter

from .round import require

CAPACITY = 256 << 10
WRITERS, SLOTS = 3, 4


def seal(random, number, most_bytes):
    body = number.to_bytes(8) + random.randbytes(16) * random.randrange(most_bytes // 16)
    return body + zlib.crc32(body).to_bytes(4)


def unseal(value):
    require(zlib.crc32(value[:-4]).to_bytes(4) == value[-4:], "a value is torn")
    return int.from_bytes(value[:8])


def require_all_room(shared):
    require(len(shared) == len(list(shared)), "the count of entries is wrong")
    shared.clear()
    require(shared.statistics()[:2] == (0, 0), "an empty dict counts entries")
    with suppress(OSError):
        shared.set(0, bytes(CAPACITY - 1024))
        shared.set(1, bytes(512))
    require(len(shared) == 2, "room was lost")


def play(this):
    kept, cache = (
        AtomicDict(capacity_bytes=CAPACITY),
        AtomicDict(capacity_bytes=CAPACITY, evict=True),
    )
    counted, swapped, stored = Counter(), Counter(), AtomicArray(WRITERS * SLOTS)
    kept.set("count", 0)
    kept.set("pair", (0, 0))
    for slot in range(len(stored)):
        kept.set(slot, seal(this.random, 0, 100))

    def check_slot(slot):
        least = stored.load(slot)
        require(unseal(kept[slot]) >= least, "a value that had been set is gone")

    def write(random, index):
        slot = index * SLOTS + random.randrange(SLOTS)
        number = stored.load(slot) + 1
        kept.set(slot, seal(random, number, CAPACITY // 2 // len(stored)))
        stored.store(slot, number)
        kept.increment("count")
        counted.increment()
        first, second = pair = kept["pair"]
        swapped.increment(kept.compare_and_set("pair", pair, (first + 1, second - 1)))

    def actor(index):
        def act(random):
            while not this.over:
                try:
                    write(random, index)
                except OSError as error:
                    require(error.errno != errno.ENOSPC, f"room was lost: {error}")
                    raise
                check_slot(random.randrange(len(stored)))
                kept.setdefault(random.randbytes(8), seal(random, 0, 1000), ttl=0)
                cache.set(random.randrange(500), seal(random, 0, random.choice([200, 2000, 60000])))
                if value := random.choice([cache.get, cache.pop])(random.randrange(500), None):
                    unseal(value)
                this.operations.increment()

        return act

    cast = {f"writer {index}": actor(index) for index in range(WRITERS)}
    this.rage(cast, True)
    this.over.set()
    this.join(*cast)
    # A death may come between a change and the note of it.
    for found, noted in (kept["count"], counted), (kept["pair"][0], swapped):
        require(0 <= found - noted.value <= this.kills.value, "increments were lost, or repeated")
    for slot in range(len(stored)):
        check_slot(slot)
    require_all_room(kept)
    require_all_room(cache)
