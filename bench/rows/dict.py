"""AtomicDict."""

import pickle
import random
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate, count
from pathlib import Path
from typing import Any

from harness.model import Contender, Limit, Ratio, Row, duration
from harness.processes import Team
from harness.timing import effort, loop, seconds_each, timed

from atomics import AtomicDict

from .dict_peers import KEY, OURS, PEERS, REDIS, Store

START = 1000  # This is above the small ints that Python keeps ready.
SMALL_DICT = {"id": 12345, "name": "Ada Lovelace", "roles": ["admin", "editor"], "score": 9.5}
UNROLL = 20
KEYS_EACH = 1000


def keys_for(numbers: Iterable[int]) -> list[str]:
    return [f"k{number:09}" for number in numbers]


def one_key(store: Store, statement: str, first: Any, value: Any, step: int = 0) -> float:
    """The key starts as `first`. It must end as `value`, and `step` more for each statement."""
    names = {"key": KEY, "raw_key": KEY.encode(), "dumps": pickle.dumps, "loads": pickle.loads}
    read = (isinstance(value, int) and store.read_int) or store.read or ""
    with store.holding(first) as x:
        run, done = loop("\n".join([statement] * UNROLL), x=x, value=value, **names), []
        seconds = seconds_each(timed(lambda times: done.append(run(times)["count"])))
        expected = value + step * UNROLL * sum(done) if step else value
        assert loop(read, x=x, **names)(1)["got"] == expected
    return seconds / UNROLL


def one_key_row(id: str, title: str, field: str, targets: list[Any], *values: Any) -> Row:
    def statement_of(store: Store) -> str | None:
        return getattr(store, field) or (store.read if field == "read_int" else None)

    contenders = [
        Contender(
            store.name,
            partial(one_key, store, statement, *values),
            "ours" if store is OURS else "peer",
            store.needs,
        )
        for store in [OURS, *PEERS]
        if (statement := statement_of(store))
    ]
    return Row(id, title, duration, contenders, targets, rounds=3)


def on_own_keys(processes: int, statement: str, value: Any, step: int) -> float:
    """The time for each call, over all the processes. Neighbours in memory go to different ones."""
    x, keys = AtomicDict(), keys_for(range(processes * KEYS_EACH))
    for key in keys:
        x.set(key, value)

    def worker(index: int) -> Any:
        run = loop(f"for key in keys: {statement}", x=x, keys=keys[index::processes], value=value)
        return lambda times: run(times)["count"]

    def elapsed(times: int) -> float:
        done.append(times)
        return team.run(times)[0]

    done: list[int] = []
    with Team(*[partial(worker, index) for index in range(processes)]) as team:
        seconds = seconds_each(elapsed)
    assert x == dict.fromkeys(keys, value + sum(done) if step else value)
    return seconds / len(keys)


def scaling_row(id: str, statement: str, value: Any, step: int = 0) -> Row:
    return Row(
        f"dict_two_processes_{id}",
        f"{statement}, each process on 1,000 keys of its own",
        duration,
        [
            Contender(name, partial(on_own_keys, processes, statement, value, step), role)
            for name, processes, role in [("2 processes", 2, "ours"), ("1 process", 1, "reference")]
        ],
        [Ratio(1.7, "1 process")],
    )


def among_many(make: Any, entries: int, statement: str) -> float:
    """Keys come in random order, and lie in that order in our own memory, as new requests would."""
    numbers = list(range(effort.of(entries)))
    x = make(capacity_bytes=max(128 * len(numbers), 1024))
    store = x.set if isinstance(x, AtomicDict) else x.__setitem__
    for key in keys_for(range(len(numbers))):
        store(key, START)
    random.Random(0).shuffle(numbers)
    run = loop(f"for key in keys: {statement}", x=x, keys=keys_for(numbers))
    seconds = min(timed(run)(1) for _ in range(2))
    assert len(x) == len(numbers)
    return seconds / len(numbers)


def growth_row(id: str, statement: str, plain_statement: str) -> Row:
    def plain(capacity_bytes: int) -> dict[str, int]:
        return {}

    return Row(
        f"dict_million_{id}",
        f"{statement}, in random order",
        duration,
        [
            Contender(f"{entries:,} keys{label}", partial(among_many, make, entries, text), role)
            for label, make, text, role in [
                ("", AtomicDict, statement, "ours"),
                (" in a private dict", plain, plain_statement, "reference"),
            ]
            for entries in (1_000_000, 100_000)
        ],
        [Ratio(1 / 2, "100,000 keys")],
        rounds=3,
    )


def memory_of(x: AtomicDict[Any, Any]) -> int:
    parts = [Path(*each) for each in x._folder().contents()]
    return x._memory.size + sum(512 * path.stat().st_blocks for path in parts)


def bytes_beyond(capacity_bytes: int) -> float:
    """This counts all its memory: the index and the reserve too."""
    x = AtomicDict(capacity_bytes=max(effort.of(capacity_bytes), 1 << 20))
    with suppress(OSError):
        for number in count():
            x.set(f"k{number:09}", number)
    return memory_of(x) / len(x) - len(KEY) - 8


def zipf_misses(ours: bool, exponent: float = 0.9, universe: int = 100_000) -> float:
    """Both caches have room for the same number of entries, a twentieth of the keys."""
    keys, room = keys_for(range(universe)), universe // 20
    weights = list(accumulate(rank**-exponent for rank in range(1, universe + 1)))
    trace = random.Random(0).choices(keys, cum_weights=weights, k=effort.of(1_000_000))
    if not ours:
        cached = lru_cache(room)(len)
        for key in trace:
            cached(key)
        return cached.cache_info().misses / len(trace)
    x, misses = AtomicDict(capacity_bytes=64 * room, evict=True), 0
    for key in trace:
        if x.get(key) is None:
            misses += 1
            x.set(key, START)
    assert len(x) <= room
    return misses / len(trace)


ROWS = [
    one_key_row(
        "dict_read_int",
        "Read an int by a 10-character key",
        "read_int",
        [Ratio(1.5, "warp-cache", headline=True)],
        START,
        START,
    ),
    one_key_row(
        "dict_increment",
        "Increment by a 10-character key",
        "add",
        [Ratio(1, "atomic-dict"), *([Ratio(200, "Redis")] if REDIS in PEERS else [])],
        START,
        START,
        1,
    ),
    one_key_row("dict_read_small", "Read a small dict", "read", [Ratio(1)], SMALL_DICT, SMALL_DICT),
    one_key_row("dict_set_small", "Set a small dict", "write", [Ratio(1)], {}, SMALL_DICT),
    scaling_row("increment", "x.increment(key)", START, 1),
    scaling_row("read", "x[key]", START),
    scaling_row("set", "x.set(key, value)", SMALL_DICT),
    growth_row("read", "x[key]", "x[key]"),
    growth_row("increment", "x.increment(key)", "x[key] += 1"),
    Row(
        "dict_entry_bytes",
        "Memory for an entry beyond its 10-character key and its int, in a full dict",
        lambda size: f"{size:.1f} bytes",
        [
            Contender(f"{entries:,} keys", partial(bytes_beyond, 64 * entries), "ours")
            for entries in (1_000_000, 100_000)
        ],
        [Limit(64), Limit(64, "100,000 keys")],
        rounds=1,
    ),
    Row(
        "dict_zipf",
        "Misses with evict=True on a Zipf trace",
        lambda share: f"{share:.1%} missed",
        [
            Contender("AtomicDict", partial(zipf_misses, True), "ours"),
            Contender("LRU", partial(zipf_misses, False)),
        ],
        [Ratio(1, "LRU")],
        rounds=1,
    ),
]
