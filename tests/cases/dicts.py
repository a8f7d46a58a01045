"""What the shared tests need to know of AtomicDict."""

import threading
import warnings
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

import atomics
from atomics._dict import updates

from . import Blocked, Claim, Interrupted, Kind, every_tenth
from .sync import Seconds, drive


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


def growing():
    shared = atomics.AtomicDict()

    def work():
        shared.set("large", bytes(200_000))
        len(shared), shared.clear()

    def check():
        assert shared.get("large", bytes(200_000)) == bytes(200_000)
        work()
        assert not shared._folder().contents()

    return Interrupted(work, check, shared.close)


def is_locked(shared, key="key"):
    with suppress(TimeoutError, RuntimeError), shared.lock(key, timeout=0.001):
        return False
    return True


def locking():
    shared = atomics.AtomicDict()
    # An interrupt can come between making a coroutine and starting it.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")

    async def awaited():
        async with shared.lock_async("key"):
            await shared.get_or_compute_async("key", int, ttl=0)
            await shared.modify_async("count", abs, 0)

    def work():
        for timeout in None, Seconds(1):
            with shared.lock("key", timeout):
                shared.get_or_compute("key", int, ttl=0)
                shared.modify("count", abs, 0)
        drive(awaited())

    def check():
        assert not is_locked(shared) and shared.get_or_compute("key", int, 0, timeout=0) == 0

    return Interrupted(work, check, trials=1000)


def behind_another_thread(method, purpose, arguments, result, **details):
    shared = atomics.AtomicDict()
    shared.set("stored", -7)
    block = shared._lock_for(purpose, arguments[0], None, None)
    thread = threading.Thread(target=block.__enter__)
    thread.start()
    thread.join()
    release = partial(block.__exit__, None, None, None)
    return Blocked(shared, method, arguments, release, result, TimeoutError, **details)


def lock_key(shared):
    stack = ExitStack()
    stack.enter_context(shared.lock("key"))
    return stack


CLAIMS = {"AtomicDict": Claim(lock_key, is_locked)}

CALLS = {
    f"AtomicDict.{method}": partial(behind_another_thread, method, *rest, is_block=method == "lock")
    for method, *rest in [
        ("lock", 0, ("key",), False),
        ("get_or_compute", updates._COMPUTING, ("key", lambda: 7), 7),
        ("modify", updates._MODIFYING, ("stored", abs), 7),
    ]
}

KINDS = {
    "AtomicDict": Kind(
        partial(atomics.AtomicDict, capacity_bytes=4096),
        lambda d: d.set("mark", 7),
        lambda d: d.get("mark") == 7,
    )
}

STATES = {
    "AtomicDict": {
        "home_bytes": 4096,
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
    "AtomicDict, growing": growing,
    "AtomicDict, by key": locking,
}

SABOTAGE = {
    "increments were lost": ("dicts", every_tenth(atomics.AtomicDict, "increment", lambda *_: 0)),
    "two processes held one key": (
        "key_locks",
        every_tenth(atomics.AtomicDict, "lock", lambda real, d, key: real(d, (key, "another"))),
    ),
    "a value is torn": (
        "dicts",
        every_tenth(atomics.AtomicDict, "set", lambda real, d, key, v: real(d, key, v[:-1])),
    ),
}
