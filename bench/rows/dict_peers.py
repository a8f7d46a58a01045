"""The other ways to keep state by key, each set up to hold one value under one key."""

import pickle
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from harness.processes import FORK, scratch_name

from atomics import AtomicDict

KEY = "client-042"


class Store(NamedTuple):
    """Statements on `x`, which `holding(value)` gives. They use `key`, `raw_key` and `value`."""

    name: str
    holding: Callable[[Any], AbstractContextManager[Any]]
    read: str | None
    write: str | None = None
    add: str | None = None
    needs: str | None = None
    # Stores of bytes keep an int more cheaply than by pickling it.
    read_int: str | None = None


def stored_form(value: Any) -> bytes:
    return b"%d" % value if isinstance(value, int) else pickle.dumps(value)


@contextmanager
def atomics_holding(value: Any) -> Iterator[Any]:
    with AtomicDict() as store:
        store.set(KEY, value)
        yield store


@contextmanager
def warp_cache_holding(value: Any) -> Iterator[Any]:
    from warp_cache import cache

    def function(key: str) -> Any:
        return value

    function.__qualname__ = scratch_name()  # This names its file.
    cached = cache(max_size=1024, backend="shared")(function)
    cached(KEY)
    yield cached
    assert cached.cache_info().misses == 1


@contextmanager
def atomic_dict_holding(value: int) -> Iterator[Any]:
    import atomic_dict

    store = atomic_dict.AtomicDict(1024)
    store[42] = value
    yield store


@contextmanager
def lmdb_holding(value: Any) -> Iterator[Any]:
    import lmdb

    with lmdb.open(f"/dev/shm/{scratch_name()}", sync=False, writemap=True) as store:
        with store.begin(write=True) as transaction:
            transaction.put(KEY.encode(), stored_form(value))
        yield store


@contextmanager
def ultradict_holding(value: Any) -> Iterator[Any]:
    from UltraDict import UltraDict

    store = UltraDict({KEY: value}, name=scratch_name(), buffer_size=1 << 20)
    yield store
    store.unlink()


@contextmanager
def manager_holding(value: Any) -> Iterator[Any]:
    with FORK.Manager() as manager:
        yield manager.dict({KEY: value})


@contextmanager
def redis_holding(value: Any) -> Iterator[Any]:
    import redis

    path = Path(tempfile.mkdtemp(), "redis")
    command = ["redis-server", "--port", "0", "--unixsocket", str(path), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=path.parent) as server:
        try:
            while not path.exists():
                assert server.poll() is None
                time.sleep(0.005)
            client = redis.Redis(unix_socket_path=str(path))
            client.set(KEY, stored_form(value))
            yield client
        finally:
            server.terminate()


OURS = Store("AtomicDict", atomics_holding, "got = x[key]", "x.set(key, value)", "x.increment(key)")
REDIS = Store(
    "Redis",
    redis_holding,
    "got = loads(x.get(key))",
    "x.set(key, dumps(value))",
    "x.incr(key)",
    "redis",
    "got = int(x.get(key))",
)
PEERS = [
    Store("warp-cache", warp_cache_holding, "got = x(key)", needs="warp_cache"),
    Store(
        "atomic-dict",
        atomic_dict_holding,
        None,
        add="x[42].add(1)",
        needs="atomic_dict",
        read_int="got = x[42].load()",
    ),
    Store(
        "lmdb",
        lmdb_holding,
        "with x.begin() as t: got = loads(t.get(raw_key))",
        "with x.begin(write=True) as t: t.put(raw_key, dumps(value))",
        "with x.begin(write=True) as t: t.put(raw_key, b'%d' % (int(t.get(raw_key)) + 1))",
        "lmdb",
        "with x.begin() as t: got = int(t.get(raw_key))",
    ),
    Store("UltraDict", ultradict_holding, "got = x[key]", "x[key] = value", needs="UltraDict"),
    Store("Manager().dict", manager_holding, "got = x[key]", "x[key] = value"),
    *([REDIS] if shutil.which("redis-server") else []),
]
