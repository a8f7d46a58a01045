"""Reading everyday values that another handle has stored, each under a key of its own.

Each is read once, so that no cache in the reader stands in for the store. UltraDict keeps a copy
of everything in each process, which it brings up to date at the first read.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from harness.processes import scratch_name
from harness.timing import effort, loop, timed

from atomics import AtomicDict

from .corpus import Maker
from .dict import keys_for
from .everyday import Side, corpus_row

Values = dict[str, Any]
BYTES_FOR_A_ROUND, MOST_KEYS = 4 << 20, 4000


@contextmanager
def atomics_with(values: Values, largest: int) -> Iterator[Any]:
    with AtomicDict() as store:
        for key, value in values.items():
            store.set(key, value)
        yield store


@contextmanager
def lmdb_with(values: Values, largest: int) -> Iterator[Any]:
    import lmdb

    with lmdb.open(f"/dev/shm/{scratch_name()}", 1 << 30, sync=False, writemap=True) as store:
        with store.begin(write=True) as transaction:
            for key, value in values.items():
                transaction.put(key.encode(), pickle.dumps(value, 5))
        yield store


@contextmanager
def ultradict_with(values: Values, largest: int) -> Iterator[Any]:
    from UltraDict import UltraDict

    writer = UltraDict(name=(name := scratch_name()), buffer_size=(largest + 64) * len(values))
    reader = UltraDict(name=name)
    for key, value in values.items():
        writer[key] = value
    yield reader
    writer.unlink()


@contextmanager
def warp_cache_with(values: Values, largest: int) -> Iterator[Any]:
    from warp_cache import cache

    def function(key: str) -> Any:
        return values[key]

    function.__qualname__ = scratch_name()  # This names its file.
    cached = cache(len(values), backend="shared", max_value_size=largest)(function)
    for key in values:
        cached(key)
    yield cached
    assert cached.cache_info().misses == len(values)


def read_once(
    holding: Callable[[Values, int], AbstractContextManager[Any]], statement: str, make: Maker
) -> float:
    largest = len(pickle.dumps(make(1))) * 5 // 4 + 256
    keys = keys_for(range(effort.of(min(BYTES_FOR_A_ROUND // largest, MOST_KEYS)) + 1))
    values, seen = {key: make(1) for key in keys}, []
    with holding(values, largest) as x:
        run = loop(f"for key in keys:\n    {statement}", x=x, keys=keys, loads=pickle.loads)
        seconds = timed(lambda times: seen.append(run(times)["got"]))(1)
    assert repr(seen[0]) == repr(values[keys[-1]])
    return seconds / len(keys)


OURS: Side = "AtomicDict", partial(read_once, atomics_with, "got = x[key]"), None
IN_LMDB = "with x.begin(buffers=True) as t: got = loads(t.get(key.encode()))"
PEERS: list[Side] = [
    ("lmdb", partial(read_once, lmdb_with, IN_LMDB), "lmdb"),
    ("UltraDict", partial(read_once, ultradict_with, "got = x[key]"), "UltraDict"),
    ("warp-cache", partial(read_once, warp_cache_with, "got = x(key)"), "warp_cache"),
]

ROWS = [
    corpus_row(f"corpus_read_{peer[2].lower()}", "Read everyday values", OURS, peer, least=(1, 0))
    for peer in PEERS
    if peer[2]
]
