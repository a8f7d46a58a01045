"""The items that a map has read and not yet sent. Each is pickled once, as it is read.

An item is kept as the bytes of its message, or as itself if nothing in it can change: a number, a
str, or a tuple of those and bytes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ..._codec.message import Message, Parcel
from ..._os.greenlets import one_at_a_time
from ..._os.mutex import Mutex
from ..._os.native import core
from ..functions.calls import CallPacker, Unpicklable
from ..shared.recurring import Recurring

# `map` itself reads this many items. An input that has more may be endless.
FIRST_READ_ITEMS = 1 << 20
# Reading stops while this much waits to be sent.
_MOST_ITEMS, _MOST_BYTES = 1 << 20, 1 << 30
# Between reads of this length, the reader looks for results and the pool's thread for items.
READ_SECONDS = 0.001


class _Holding(bytes):
    """A message that keeps the shared objects inside it."""

    held: object

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


def iterator_over(iterables: tuple[Iterable[Any], ...], is_read_at_once: bool) -> Iterator[Any]:
    """With several iterables, each item is a tuple of arguments."""

    def lasting(items: Iterable[Any]) -> Iterable[Any]:
        """The caller may change a collection once `map` has returned."""
        may_change = isinstance(items, Collection) and not isinstance(items, range | tuple)
        is_long = is_read_at_once and may_change and len(items) > FIRST_READ_ITEMS  # type: ignore[arg-type]
        return list(items) if is_long and not isinstance(items, core.List) else items

    sources = [*map(lasting, iterables)]
    return iter(sources[0]) if len(sources) == 1 else zip(*sources, strict=False)


class Input:
    """Any thread may read into it, and the pool's thread takes from it."""

    def __init__(self, source: Iterator[Any], packer: CallPacker) -> None:
        self._source, self._packer, self._lock = source, packer, Mutex()
        self.recurring: list[bytes] = []
        self._recurring = Recurring(packer.rules, packer.pack_definition, self.recurring)
        # Each read adds a list, after how many items and bytes came before. The last one stays.
        self._blocks: deque[tuple[int, int, list[Any]]] = deque([(0, 0, [])])
        self._newest = self._blocks[0]  # Without the GIL, [-1] can fail beside a popleft.
        self.taken = self._bytes = 0
        self.is_complete = self.is_slow = self._is_reading = False
        self.error: Exception | None = None
        # These items go as messages that fail to load, and so have a failure to be replaced.
        self.unpicklable: dict[int, Exception] = {}

    @property
    def count(self) -> int:
        first, _, items = self._newest
        return first + len(items)

    @property
    def available(self) -> int:
        return self.count - self.taken

    @property
    def has_room(self) -> bool:
        waiting = self.available
        is_light = self._bytes - self._blocks[0][1] <= _MOST_BYTES
        return not waiting or (waiting < _MOST_ITEMS and is_light)

    def take(self, most: int) -> list[Any]:
        taken: list[Any] = []
        while True:
            is_whole, (first, _, items) = len(self._blocks) > 1, self._blocks[0]
            start = self.taken - first
            part = items[start : start + most - len(taken)]
            items[start : start + len(part)] = [None] * len(part)
            self.taken += len(part)
            taken += part
            if not is_whole or start + len(part) < len(items):
                return taken
            self._blocks.popleft()

    def discard(self) -> None:
        self.take(self.available)

    def read(self, most: float) -> None:
        """Read for a moment. The source's exception becomes `error`."""
        with self._lock, one_at_a_time(self._lock):
            if self._is_reading or self.is_complete:  # A signal handler has come in.
                return
            try:
                self._is_reading = True
                self._read(int(min(most, _MOST_ITEMS)))
            except Exception as error:
                self.error, self.is_complete = error, True
            finally:
                self._is_reading = False

    def _read(self, most: int) -> None:
        rules, items = self._recurring.rules(), list[Any]()
        self._newest = self.count, self._bytes, items
        self._blocks.append(self._newest)
        size, has_ended, is_late = core.read_items(
            self._source, items, most, READ_SECONDS, rules, self._flatten, self._pack_after
        )
        self._bytes += size
        self.is_complete, self.is_slow = has_ended, is_late and len(items) < 3

    @staticmethod
    def _flatten(message: Message) -> bytes:
        if not isinstance(message, Parcel) or not message.segments:
            return bytes(message)
        item = _Holding(message)
        item.held = message.segments
        return item

    def _pack_after(self, item: Any, error: Exception) -> bytes:
        try:
            return self._flatten(self._packer.pack_after(item, error))
        except Unpicklable:
            self.unpicklable[self.count] = error
            return b""
