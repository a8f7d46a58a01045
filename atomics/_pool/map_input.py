"""The items that a map has yet to send.

Items that cannot change are taken whole, and the rest are copied one by one. An iterator is read by
the caller's thread where that is possible, since it may be a database cursor, or a file that the
caller is about to close.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from time import monotonic
from types import NoneType
from typing import Any

from .._codec.message import Message
from .._os.greenlets import one_at_a_time
from .._os.mutex import Mutex
from . import arguments
from .calls import Unpicklable
from .protocol import flatten

# Reading stops while this much waits to be sent.
_MOST_ITEMS, _MOST_BYTES = 1 << 20, 1 << 30
_NUMBERS = frozenset({NoneType, bool, int, float})
_IMMUTABLE = _NUMBERS | {str, bytes}


class Copy:
    """An object as it was when it was packed. It arrives as that object."""

    __slots__ = ("_held", "payload")

    def __init__(self, message: Message) -> None:
        self.payload, self._held = flatten(message), getattr(message, "segments", ())

    def __reduce__(self) -> tuple[Any, ...]:
        return arguments.load, (self.payload,)


class Input:
    """Items that are all there from the start, and are pickled a chunk at a time."""

    error: Exception | None = None
    is_complete = True

    def __init__(self, items: Sequence[Any]) -> None:
        self._items, self.taken = items, 0

    @property
    def available(self) -> int:
        return len(self._items) - self.taken

    def take(self, count: int) -> Sequence[Any]:
        items = self._items[self.taken : self.taken + count]
        self.taken += len(items)
        return items


class IteratorInput(Input):
    """Each item is copied as it is read, because its owner may go on to change it."""

    # This is called when `enough` items have come to wait, and at the end.
    on_enough: Callable[..., object] = int
    enough = 1

    def __init__(
        self, source: Iterator[Any], pack: Callable[[object], Message], any_thread: bool = False
    ) -> None:
        self.suits_any_thread = any_thread
        self._ready: deque[Any] = deque()
        self._source, self._pack, self._lock = source, pack, Mutex()
        self.taken = self.count = self._bytes = 0
        self.is_complete = self._is_reading = False
        self.is_slow = False

    @property
    def available(self) -> int:
        return len(self._ready)

    @property
    def has_room(self) -> bool:
        waiting = len(self._ready)
        return waiting < _MOST_ITEMS and self._bytes * waiting <= _MOST_BYTES * self.count

    def take(self, count: int) -> Sequence[Any]:
        items = [self._ready.popleft() for _ in range(min(count, len(self._ready)))]
        self.taken += len(items)
        return items

    def read(self, seconds: float, most: int = _MOST_ITEMS) -> None:
        """Read for about this long. The source's exception becomes `error`."""
        with self._lock, one_at_a_time(self._lock):
            if self._is_reading or self.is_complete:  # A signal handler has come in.
                return
            try:
                self._is_reading = True
                self._read(monotonic() + seconds, most)
            except Exception as error:
                self.error, self.is_complete = error, True
            finally:
                self._is_reading = False
            if self.is_complete:
                self.on_enough()

    def _read(self, deadline: float, most: int) -> None:
        ready, first = self._ready, self.count
        for item in islice(self._source, most):
            ready.append(item if type(item) in _NUMBERS else self._copy(item))
            self.count += 1
            if len(ready) == self.enough:
                self.on_enough()
            if monotonic() > deadline or (self._bytes > _MOST_BYTES and not self.has_room):
                self.is_slow = self.count - first < 3
                return
        self.is_complete = self.count - first < most

    def _copy(self, item: Any) -> Any:
        parts = item if type(item) is tuple else (item,)
        if _IMMUTABLE.issuperset(map(type, parts)):
            self._bytes += sum([len(part) for part in parts if type(part) not in _NUMBERS])
            return item
        try:
            copy = Copy(self._pack(item))
        except Unpicklable:  # It fails again in its chunk, and is reported in its place.
            return item
        self._bytes += len(copy.payload)
        return copy


def _cannot_change(items: list[Any]) -> bool:
    kinds = set(map(type, items))
    return (kinds if kinds != {tuple} else set(map(type, chain.from_iterable(items)))) <= _IMMUTABLE


def _is_modest_array(items: Any) -> bool:
    """One copy of it is much quicker than one of each row."""
    is_array = type(items) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_array and not items.dtype.hasobject and items.nbytes <= _MOST_BYTES


def input_of(
    iterables: tuple[Iterable[Any], ...], pack: Callable[[object], Message], lazily: bool
) -> Input:
    """With several iterables, each item is a tuple of arguments."""
    source = iter(iterables[0]) if len(iterables) == 1 else zip(*iterables, strict=False)
    finite = [isinstance(each, Collection) for each in iterables if type(each) is not repeat]
    if lazily or not finite or not all(finite):
        return IteratorInput(source, pack)
    if len(iterables) == 1 and isinstance(iterables[0], range):
        return Input(iterables[0])
    if len(iterables) == 1 and _is_modest_array(iterables[0]):
        return Input(list(iterables[0].copy()))  # type: ignore[attr-defined]
    items = list(source)
    return Input(items) if _cannot_change(items) else IteratorInput(iter(items), pack, True)
