"""What the shared tests need to know of AtomicDict."""

from dataclasses import dataclass
from functools import partial

import atomics

from . import Interrupted, Kind, every_tenth


@dataclass
class Point:
    """Storing, loading and comparing one of these runs Python code."""

    x: int


def every_call(large_bytes):
    shared = atomics.AtomicDict(capacity_bytes=4096 + 3 * large_bytes)
    values = [Point(1), {"a": [1]}, bytes(large_bytes)]

    def work():
        for value in values:
            shared.set("value", value, ttl=100)
            shared.compare_and_set("value", value, value)
            shared.setdefault("other", value)
            shared.get("other")
            shared.pop("other")
        shared.increment("count")
        shared.try_increment("count", 0.5, limit=10)
        shared.time_left("count")
        list(shared.keys()), list(shared.values()), list(shared.items())
        shared.statistics(), shared.copy()
        shared.clear()

    def check():
        assert all(shared.get(key, values[0]) in values for key in ("value", "other"))
        shared.clear()
        shared.set("all the room", bytes(shared.capacity_bytes - 1024))
        del shared["all the room"]
        assert shared.statistics().used_bytes == 0

    return Interrupted(work, check)


KINDS = {
    "AtomicDict": Kind(
        partial(atomics.AtomicDict, capacity_bytes=4096),
        lambda d: d.set("mark", 7),
        lambda d: d.get("mark") == 7,
    )
}

STATES = {
    "AtomicDict": {
        "capacity_bytes": 4096,
        "evict": False,
        "entries": 1,
        "used_bytes": 64,
        "evictions": 0,
    }
}

INTERRUPTED = {
    "AtomicDict": partial(every_call, 2000),
    "AtomicDict, without the GIL": partial(every_call, 140_000),
}

SABOTAGE = {
    "increments were lost": ("dicts", every_tenth(atomics.AtomicDict, "increment", lambda *_: 0)),
    "a value is torn": (
        "dicts",
        every_tenth(atomics.AtomicDict, "set", lambda real, d, key, v: real(d, key, v[:-1])),
    ),
}
