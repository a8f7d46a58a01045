"""AtomicDict as it grows and expires, and its locks by key."""

import fcntl
import os
import random
import tempfile
import time
from functools import partial
from statistics import median
from typing import Any
from unittest.mock import patch

from harness.model import Contender, Limit, Ratio, Row, duration, on
from harness.timing import effort, loop, seconds_each, timed

from atomics import AtomicDict, Lock
from atomics._dict import atomic_dict

from .dict import keys_for, memory_of

FILLS = {
    "ints by int": "x.set(number, number)",
    "counters by str": "x.increment(f'k{number}')",
    "strings by str": "x.set(f'k{number}', 'value')",
}


def presized(entries: int) -> AtomicDict[Any, Any]:
    """It has all its room in its home from the start, as a dict of release 0.2 has."""
    with patch.object(atomic_dict, "HOME_BYTES", capacity := 64 * entries + 4096):
        return AtomicDict(capacity)


def filling(grows: bool, entries: int, statement: str) -> float:
    entries = effort.of(entries)
    with AtomicDict() if grows else presized(entries) as x:
        seconds = timed(loop(f"for number in range({entries}): {statement}", x=x))(1)
        assert len(x) == entries
    return seconds / entries


def fill_row(id: str, entries: int, rounds: int) -> Row:
    contenders = [
        Contender(on(name, label), partial(filling, grows, entries, statement), role)
        for label, statement in FILLS.items()
        for name, grows, role in [("growing", True, "ours"), ("presized", False, "reference")]
    ]
    ratio = partial(Ratio, 1 / 1.5, "presized", "growing", inputs=tuple(FILLS))
    title = f"Fill a dict from empty to {entries:,} keys"
    return Row(id, title, duration, contenders, [ratio(), ratio(pick="worst")], rounds=rounds)


def longest_call() -> float:
    longest, now = 0.0, time.perf_counter
    with AtomicDict() as x:
        for number in range(effort.of(10_000_000)):
            began = now()
            x.set(number, number)
            longest = max(longest, now() - began)
    return longest


def most_memory(largest_value: int) -> float:
    """The highest ratio of its memory to the room of its entries, from 10,000 keys on."""
    x, chance, ratios = AtomicDict(), random.Random(0), []
    for number in range(10_001 + effort.of(300_000)):
        x.set(number, bytes(chance.randrange(largest_value)))
        if number >= 10_000 and number % 100 == 0:
            ratios.append(memory_of(x) / x.statistics().used_bytes)
    return max(ratios)


def len_while_expiring(entries: int, for_each_call: int) -> float:
    """The time of `len`, for each entry that has expired since the last."""
    x, chance, pause = AtomicDict(), random.Random(0), 0.02
    entries = max(effort.of(entries), 20 * for_each_call)
    for number in range(entries):
        x.set(number, 0, ttl=chance.uniform(0, entries / for_each_call * pause))
    left, costs = len(x), []
    for _ in range(9):
        time.sleep(pause)
        before, began = left, time.perf_counter()
        left = len(x)
        costs.append((time.perf_counter() - began) / max(before - left, 1))
    return median(costs)


def locking(statement: str) -> float:
    keys = keys_for(range(1000))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        names = {"x": AtomicDict(), "lock": Lock(), "os": os, "fcntl": fcntl, "folder": folder}
        run = loop(f"for key in keys:\n    {statement}", keys=keys, **names)
        return seconds_each(timed(run)) / len(keys)


FLOCK = (
    "fd = os.open(f'{folder}/{key}', os.O_RDWR | os.O_CREAT); "
    "fcntl.flock(fd, fcntl.LOCK_EX); os.close(fd)"
)

ROWS = [
    fill_row("dict_fill_million", 1_000_000, rounds=3),
    fill_row("dict_fill_ten_million", 10_000_000, rounds=1),
    Row(
        "dict_fill_longest",
        "The longest call while a dict grows to 10,000,000 keys",
        duration,
        [Contender("AtomicDict", longest_call, "ours")],
        [Limit(0.01)],
        rounds=1,
    ),
    Row(
        "dict_memory",
        "A growing dict's memory over the room of its entries, at its worst",
        lambda ratio: f"{ratio:.2f} times",
        [
            Contender("small values", partial(most_memory, 20), "ours"),
            Contender("values up to 1 KB", partial(most_memory, 1000), "ours"),
        ],
        [Limit(1.5), Limit(1.5, "values up to 1 KB")],
        rounds=1,
    ),
    Row(
        "dict_len_expiring",
        "len() of a million keys, for each that has newly expired",
        duration,
        [
            Contender("100 for each call", partial(len_while_expiring, 1_000_000, 100), "ours"),
            Contender("1,000 for each call", partial(len_while_expiring, 1_000_000, 1000)),
        ],
        [Ratio(1 / 1.5, "1,000 for each call")],
        rounds=3,
    ),
    Row(
        "dict_lock",
        "An uncontended lock, on a different key each time",
        duration,
        [
            Contender("AtomicDict.lock", partial(locking, "with x.lock(key): pass"), "ours"),
            Contender("Lock", partial(locking, "with lock: pass"), "reference"),
            Contender("flock", partial(locking, FLOCK)),
        ],
        [Ratio(1 / 4, "Lock"), Ratio(20, "flock")],
    ),
]
