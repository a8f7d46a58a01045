"""A storage for the `limits` package, and so for slowapi and Flask-Limiter.

Importing this module registers the scheme `atomics://NAME`. All processes that use one name share
their limits, which are kept in the AtomicDict of that name.
"""

from __future__ import annotations

import hashlib
import math
import time
from array import array
from bisect import bisect_left
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from limits.errors import ConfigurationError
from limits.storage import MovingWindowSupport, SlidingWindowCounterSupport, Storage

from ._dict.atomic_dict import MOST_CAPACITY, AtomicDict
from ._errors import AtomicsError
from ._os import folder, room

__all__ = ["AtomicsStorage"]

_FIXED, _SLIDING, _MOVING = _STRATEGIES = "fixed", "sliding", "moving"
# This holds some two million limits. A small host gives them half of its shared memory instead.
_GENEROUS_CAPACITY = 256 << 20
_DEFAULTS_OF_0_2 = 16 << 20, False
# A limit's key can include a path or a header, so a long one is replaced by its digest.
_LONGEST_KEY = 200
_BOOLEANS = {"true": True, "false": False}
_OPTIONS: dict[str, Callable[[str], object]] = {
    "capacity_bytes": int,
    "evict": _BOOLEANS.__getitem__,
    "persist": _BOOLEANS.__getitem__,
}

# A sliding window is stored as one value, so that a hit is judged and counted in one step:
# the number of the current window, the hits in the window before it, and its own.
_Stored = tuple[int, int, int]
_NO_HITS = array("d", [0]).tobytes()


class _Window(NamedTuple):
    number: int
    previous: int
    current: int
    seconds_left: float


def _key(strategy: str, key: str) -> tuple[str, str | bytes]:
    if len(key) <= _LONGEST_KEY:
        return strategy, key
    return strategy, hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def _window_now(stored: _Stored, expiry: int) -> _Window:
    """The clock is read after the counts, so a delayed process cannot turn the window back."""
    number, previous, current = stored
    windows, elapsed = divmod(time.time(), expiry)
    if windows > number:
        previous, current = current if windows == number + 1 else 0, 0
    return _Window(int(windows), previous, current, expiry - elapsed)


def _moving_window(stored: bytes, since: float) -> array[float]:
    """It has a running total of hits, and then the time of each later hit and the total with it."""
    window = array("d", stored)
    expired = bisect_left(range(1, len(window), 2), since, key=window.__getitem__)
    return window[2 * expired :]


def _open(name: str, options: dict[str, Any]) -> AtomicDict[Any, Any]:
    """A dict that exists keeps its bounds, unless they are stated or are the defaults of 0.2."""
    defaults: dict[str, Any] = {"evict": True}
    with ExitStack() as held:
        capacity = MOST_CAPACITY
        with suppress(FileNotFoundError):
            old: AtomicDict[Any, Any] = held.enter_context(AtomicDict.open(name))
            bounds = old.capacity_bytes or MOST_CAPACITY, old.evict
            if "evict" in old._origin.traits and bounds == _DEFAULTS_OF_0_2:
                defaults["capacity_bytes"] = MOST_CAPACITY
            else:
                capacity, defaults["evict"] = bounds
        if (defaults | options)["evict"] and capacity == MOST_CAPACITY:
            half_the_host = room.measure(folder.path()).total / 2
            defaults["capacity_bytes"] = int(min(_GENEROUS_CAPACITY, half_the_host))
        return AtomicDict(name=name, **defaults | options)


def _parse(uri: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    parts = urlsplit(uri)
    if not parts.netloc or parts.path.strip("/"):
        raise ConfigurationError(f"{uri!r} must have the form atomics://NAME")
    parsed = {}
    for option, value in [*parse_qsl(parts.query, keep_blank_values=True), *options.items()]:
        try:
            convert = _OPTIONS[option]
            parsed[option] = convert(value.lower()) if isinstance(value, str) else value
        except (KeyError, ValueError):
            raise ConfigurationError(
                f"atomics:// does not take {option}={value!r}: its options are "
                "capacity_bytes=N, evict=true or false, and persist=true or false"
            ) from None
    return parts.netloc, parsed


class AtomicsStorage(Storage, MovingWindowSupport, SlidingWindowCounterSupport):  # type: ignore[misc]
    """Serves all three strategies, exactly, across processes.

    It grows with its clients, and at 256 MiB forgets the least active. AtomicDict's
    `capacity_bytes`, `evict` and `persist` may be given as options or in the URI.
    """

    STORAGE_SCHEME = ["atomics"]  # noqa: RUF012 - The base class declares it.

    def __init__(self, uri: str, wrap_exceptions: bool = False, **options: Any) -> None:
        super().__init__(uri, wrap_exceptions=wrap_exceptions)
        self._dict = _open(*_parse(uri, options))

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        """What `wrap_exceptions` turns into StorageError."""
        return OSError, AtomicsError

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        """Count hits in the key's fixed window, which the first one starts; return the total."""
        return int(self._dict.increment(_key(_FIXED, key), amount, expiry))

    def get(self, key: str) -> int:
        """The hits in the key's fixed window."""
        return int(self._dict.get(_key(_FIXED, key), 0))

    def get_expiry(self, key: str) -> float:
        """When the key's fixed window ends, as a `time.time()`; now, if it has none."""
        try:
            return (self._dict.time_left(_key(_FIXED, key)) or 0) + time.time()
        except KeyError:
            return time.time()

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        """Count hits and return True, unless the last `expiry` seconds would exceed the limit."""
        if amount > limit:
            return False
        entry = _key(_MOVING, key)
        while amount > 0:
            stored = self._dict.setdefault(entry, _NO_HITS, expiry)
            window = _moving_window(stored, (now := time.time()) - expiry)
            if window[-1] - window[0] + amount > limit:
                return False
            # The times have to stay in order, also if the clock is set back.
            window.extend((max([now, *window[-2:-1]]), window[-1] + amount))
            if self._dict.compare_and_set(entry, stored, window.tobytes(), expiry):
                break
        return True

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        """The time of the oldest hit of the last `expiry` seconds, or now; and those hits."""
        stored = self._dict.get(_key(_MOVING, key), _NO_HITS)
        window = _moving_window(stored, (now := time.time()) - expiry)
        return window[1] if len(window) > 1 else now, int(window[-1] - window[0])

    def acquire_sliding_window_entry(
        self, key: str, limit: int, expiry: int, amount: int = 1
    ) -> bool:
        """Count hits and return True, unless the weighted count would then exceed the limit."""
        if amount > limit:
            return False
        entry = _key(_SLIDING, key)
        while True:
            stored = self._dict.setdefault(entry, (0, 0, 0), 2 * expiry)
            number, previous, current, seconds_left = _window_now(stored, expiry)
            if math.floor(previous * seconds_left / expiry) + current + amount > limit:
                return False
            counted = number, previous, current + amount
            if self._dict.compare_and_set(entry, stored, counted, seconds_left + expiry):
                return True

    def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        """The previous window's hits and for how long they count, and the same for the current."""
        stored = self._dict.get(_key(_SLIDING, key), (0, 0, 0))
        _, previous, current, seconds_left = _window_now(stored, expiry)
        return previous, seconds_left if previous else 0.0, current, seconds_left + expiry

    def clear_sliding_window(self, key: str, expiry: int) -> None:
        """Forget the key's hits."""
        self.clear(key)

    def clear(self, key: str) -> None:
        """Forget the key's hits, under every strategy."""
        for strategy in _STRATEGIES:
            self._dict.pop(_key(strategy, key), None)

    def reset(self) -> int:
        """Forget all hits, and return how many keys had some. Other entries of the dict stay."""
        ours = [k for k in self._dict if isinstance(k, tuple) and k and k[0] in _STRATEGIES]
        return sum(self._dict.pop(key, None) is not None for key in ours)

    def check(self) -> bool:
        """Whether the storage can be used. There is no server to lose."""
        return not self._dict.closed
