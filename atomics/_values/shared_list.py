"""A read-only list in shared memory. csrc/core/values/list.h has its layout."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Generator, Iterable, Iterator, Sequence
from operator import eq
from pickle import PicklingError
from typing import TYPE_CHECKING, Any, NoReturn, Self, SupportsIndex, TypeVar, overload

from .._codec.message import CopyingPacker, import_stable, packing_with
from .._errors import Corrupt
from .._memory.header import Traits
from .._memory.shared import ClosesOnExit, State
from .._naming import public
from .._os.native import core

T = TypeVar("T")

_WORD_BYTES, _PAGE_BYTES = 8, 4096
_PIECE_BYTES = 1 << 20  # Items are written once this much of them has gathered.


class _ItemPacker(CopyingPacker):
    inline_below = sys.maxsize  # Every item is one pickle.


_pack: Any = packing_with(_ItemPacker)


class _Carrier(Exception):
    """This takes the caller's own OSError past the code that would take it for the folder's."""


def _name_item(error: Exception, index: int) -> None:
    text = f"item {index} cannot be pickled"
    if type(error) in (PicklingError, TypeError, AttributeError, RecursionError):
        error.args = (f"{text}: {error}",)
    else:
        error.add_note(text)


def _pieces(items: Iterator[object]) -> Generator[memoryview, None, None]:
    """The list's payload."""
    offsets, piece, size = array("Q", [0]), bytearray(), 0
    try:
        for item in items:
            try:
                data = _pack(item)
            except Exception as error:
                _name_item(error, len(offsets) - 1)
                raise
            piece += data
            offsets.append(size := size + len(data))
            if len(piece) >= _PIECE_BYTES:
                yield memoryview(piece)
                piece = bytearray()
    except OSError as error:
        raise _Carrier(error) from None
    yield memoryview(piece + bytes(-size % _WORD_BYTES))
    offsets.append(len(offsets) - 1)
    yield memoryview(offsets).cast("B")


@public
class SharedList(ClosesOnExit, core.List, Sequence[T]):
    """A read-only sequence of picklable items, which any number of processes read in one place.

    An item is a copy. A slice is a handle on the same memory. If the name exists, that list is
    attached, and the items are not read.
    """

    __slots__ = ()
    _kind = "SharedList"
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, items: Iterable[T] = (), *, name: str | None = None, persist: bool | None = None
    ) -> None:
        import_stable()
        error = None
        try:
            self._create(name, persist, initial=_pieces(iter(items)))
        except _Carrier as carrier:
            (error,) = carrier.args
        if error is not None:
            raise error
        if self.created:
            # Monitors count a page that only one worker has read as that worker's private memory.
            memoryview(self._memory)[::_PAGE_BYTES].tobytes()

    @classmethod
    def _size(cls, traits: Traits) -> int:
        """This is the size of an empty list. Each has a size of its own."""
        return 2 * _WORD_BYTES

    def _configure(self, traits: Traits) -> None:
        """A slice's handle has the trait `slice`, which travels with it and is never stored."""
        self._select(slice(*traits.get("slice", [None])))

    def _slice(self, index: object) -> Self:
        if not isinstance(index, slice):
            raise TypeError(f"list indices must be integers or slices, not {type(index).__name__}")
        part = self._range[index] or range(0)
        bounds = [part.start, part.stop if part.stop >= 0 else None, part.step]
        origin = self._origin._replace(traits={"slice": bounds}, created=False)
        return type(self).__new__(type(self))._bind_to(self._memory, origin)

    # The ways of the base class would take an item's own IndexError for the end of the list.
    def __iter__(self) -> Iterator[T]:
        for place in range(len(self)):
            yield self[place]

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """The place of the first item that equals the value, as in a list."""
        for place in range(len(self))[start:stop]:
            if (item := self[place]) is value or item == value:
                return place
        raise ValueError(f"{value!r} is not in this SharedList")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | SharedList):
            return NotImplemented
        return self is other or (len(self) == len(other) and all(map(eq, self, other)))

    def _refuse(self, *arguments: object) -> NoReturn:
        raise TypeError("a SharedList is read-only: make a new one, or take a copy with list()")

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def _error(self, status: int) -> Exception:
        label = "this SharedList" if self.name is None else f"SharedList {self.name!r}"
        return Corrupt(f"{label} has been overwritten with nonsense")

    def _state(self) -> State:
        return {"length": len(self)}

    def _summary(self) -> str:
        return f"len={len(self)}"

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: SupportsIndex) -> T: ...
        @overload
        def __getitem__(self, index: slice) -> Self: ...
        def __getitem__(self, index: SupportsIndex | slice) -> T | Self: ...
