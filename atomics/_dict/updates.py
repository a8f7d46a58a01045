"""The calls of a dict that run a function of the caller's.

Each has a lock of its own for each key, so both can be used inside `with d.lock(key)`.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterable
from copy import deepcopy
from itertools import count
from time import monotonic
from typing import Any, TypeVar

from .._os.greenlets import inside_hub
from .._os.native import core, lib
from .._values.abort import AbortFlag
from .._wait.drivers import check_abort, deadline_for
from .._wait.watcher import let_tasks_run

K = TypeVar("K")
V = TypeVar("V")

_COMPUTING, _MODIFYING = 1, 2
# Those who have been overtaken this often take turns, so that all get through in linear time.
_TRIES_OUT_OF_TURN = 2


class _Missing:
    def __repr__(self) -> str:
        return "..."


_MISSING: Any = _Missing()


async def _awaited(result: V | Awaitable[V]) -> V:
    return await result if isinstance(result, Awaitable) else result


def _tries_out_of_turn(turn: core.KeyLock, awaited: bool) -> Iterable[int]:
    """A turn is only for fairness, so a call that could never get one goes without."""
    if (holder := turn._peek()) == lib.AT_KEY_OK:
        return range(_TRIES_OUT_OF_TURN)
    is_stuck = (holder == lib.AT_KEY_HELD_BY_THREAD and not awaited) or inside_hub()
    return count() if is_stuck or holder == lib.AT_KEY_HELD_BY_CALLER else ()


def _time_left(key: object, deadline: float, abort: AbortFlag | None) -> float | None:
    """Call this before `modify` tries again."""
    check_abort(abort)
    if (left := deadline - monotonic()) <= 0:
        raise TimeoutError(f"key {key!r} kept changing while fn ran, and nothing has been stored")
    return None if left == math.inf else left


class Updates(core.Dict[K, V]):
    __slots__ = ()

    def _check_call(
        self, fn: object, ttl: float | None, timeout: float | None, abort: AbortFlag | None
    ) -> float:
        """Give the deadline. A mistake has to show before fn runs, and also if it never does."""
        if not callable(fn):
            raise TypeError(f"fn must be callable, not {type(fn).__name__}")
        if ttl is not None:
            self._check_ttl(ttl)
        return math.inf if timeout is None and abort is None else deadline_for(timeout, abort)

    def _value_and_witness(self, key: K, default: V) -> tuple[V, object]:
        if (found := self._read(key)) is None and default is _MISSING:
            raise KeyError(key)
        return found or (deepcopy(default), None)

    def modify(
        self,
        key: K,
        fn: Callable[[V], V],
        default: V = _MISSING,
        *,
        ttl: float | None = None,
        timeout: float | None = None,
        abort: AbortFlag | None = None,
    ) -> V:
        """Store and return `fn(value)`, atomically. If the value changes meanwhile, fn runs again.

        The expiry stays. Only a missing key takes the `ttl`, and starts at a copy of `default`.
        """
        deadline = self._check_call(fn, ttl, timeout, abort)
        for _ in _tries_out_of_turn(self._lock_for(_MODIFYING, key, None, None), awaited=False):
            old, witness = self._value_and_witness(key, default)
            if self._replace(key, witness, new := fn(old), ttl):
                return new
            timeout = _time_left(key, deadline, abort)
        with self._lock_for(_MODIFYING, key, timeout, abort):
            timeout = None if timeout is None else deadline - monotonic()
            return self.modify(key, fn, default, ttl=ttl, timeout=timeout, abort=abort)

    async def modify_async(
        self,
        key: K,
        fn: Callable[[V], V | Awaitable[V]],
        default: V = _MISSING,
        *,
        ttl: float | None = None,
        timeout: float | None = None,
        abort: AbortFlag | None = None,
    ) -> V:
        """As `modify`. If fn gives an awaitable, that is awaited."""
        deadline = self._check_call(fn, ttl, timeout, abort)
        for _ in _tries_out_of_turn(self._lock_for(_MODIFYING, key, None, None), awaited=True):
            await let_tasks_run()
            old, witness = self._value_and_witness(key, default)
            if self._replace(key, witness, new := await _awaited(fn(old)), ttl):
                return new
            timeout = _time_left(key, deadline, abort)
        async with self._lock_for(_MODIFYING, key, timeout, abort):
            timeout = None if timeout is None else deadline - monotonic()
            return await self.modify_async(key, fn, default, ttl=ttl, timeout=timeout, abort=abort)

    def get_or_compute(
        self,
        key: K,
        fn: Callable[[], V],
        ttl: float | None = None,
        *,
        timeout: float | None = None,
        abort: AbortFlag | None = None,
    ) -> V:
        """The key's value. If it is missing, one caller stores `fn()` while the others wait.

        If that raises or its process dies, the next caller tries. `timeout` bounds the waiting.
        """
        self._check_call(fn, ttl, timeout, abort)
        if (value := self.get(key, _MISSING)) is _MISSING:
            with self._lock_for(_COMPUTING, key, timeout, abort):
                if (value := self.get(key, _MISSING)) is _MISSING:
                    value = self.setdefault(key, fn(), ttl)
        return value

    async def get_or_compute_async(
        self,
        key: K,
        fn: Callable[[], V | Awaitable[V]],
        ttl: float | None = None,
        *,
        timeout: float | None = None,
        abort: AbortFlag | None = None,
    ) -> V:
        """As `get_or_compute`. If fn gives an awaitable, that is awaited."""
        self._check_call(fn, ttl, timeout, abort)
        await let_tasks_run()
        if (value := self.get(key, _MISSING)) is _MISSING:
            async with self._lock_for(_COMPUTING, key, timeout, abort):
                if (value := self.get(key, _MISSING)) is _MISSING:
                    value = self.setdefault(key, await _awaited(fn()), ttl)
        return value
