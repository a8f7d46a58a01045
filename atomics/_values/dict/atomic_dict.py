"""A mapping that processes share, for counters, limits and caches by key."""

from __future__ import annotations

import errno
import numbers
import operator
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar

from ..._codec.message import CopyingPacker, import_stable, loads
from ..._errors import Corrupt
from ..._memory.header import Traits
from ..._memory.options import integer_from, whole_number
from ..._memory.shared import ClosesOnExit, State
from ..._naming import public
from ..._os.files import new_nonce
from ..._os.native import LAYOUT, core, lib, pointer
from ..._wait.drivers import run
from ..._wait.gates import Bell, Steps

K = TypeVar("K")
V = TypeVar("V")

DEFAULT_CAPACITY = 16 << 20
_LEAST, _MOST = lib.at_dict_layout.min_capacity, lib.at_dict_layout.max_capacity


@public
class DictStatistics(NamedTuple):
    """A snapshot of an AtomicDict. Entries that have expired do not count."""

    entries: int
    used_bytes: int
    capacity_bytes: int
    evictions: int


class _Items(ItemsView[K, V]):
    """Unlike its base, this passes over a key that goes while we iterate."""

    __slots__ = ()
    _mapping: AtomicDict[K, V]

    def __iter__(self) -> Iterator[tuple[K, V]]:
        return iter(self._mapping._snapshot(True))


class _Values(ValuesView[V]):
    __slots__ = ()
    _mapping: AtomicDict[Any, V]

    def __iter__(self) -> Iterator[V]:
        return (value for _, value in self._mapping._snapshot(True))

    def __contains__(self, value: object) -> bool:
        return value in list(self)


@public
class AtomicDict(ClosesOnExit, core.Dict[K, V], Mapping[K, V]):
    """A shared mapping from str, bytes, int or tuple keys to copies of picklable values.

    Each call on a key is atomic. When the dict is full, expired entries go first. Then a write
    raises OSError (ENOSPC), or with `evict=True` takes the room of entries that are little used.
    A new dict has 16 MiB and does not evict; an option that is left out matches any existing one.
    """

    __slots__ = ()
    _kind = "AtomicDict"
    _trait_rules: ClassVar = {
        "capacity_bytes": integer_from(_LEAST, _MOST),
        "evict": lambda value: isinstance(value, bool),
    }
    _loads = staticmethod(loads)

    def __init__(
        self,
        capacity_bytes: int | None = None,
        evict: bool | None = None,
        *,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        stated: Traits = {}
        if capacity_bytes is not None:
            stated["capacity_bytes"] = whole_number(capacity_bytes, "capacity_bytes", _LEAST, _MOST)
        if evict is not None:
            if not isinstance(evict, bool):
                raise TypeError(f"evict must be True or False, not {type(evict).__name__}")
            stated["evict"] = evict
        seed = b"".join(new_nonce().to_bytes(8) for _ in range(lib.at_dict_layout.seed_bytes // 8))
        defaults = {"capacity_bytes": DEFAULT_CAPACITY, "evict": False}
        self._create(name, persist, stated, defaults, seed)

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(lib.at_dict_bytes(traits["capacity_bytes"]))

    def _configure(self, traits: Traits) -> None:
        import_stable()
        self._rules = CopyingPacker.rules
        self._attach(traits["capacity_bytes"], traits["evict"])

    @property
    def capacity_bytes(self) -> int:
        """The room for entries, each of which takes up to 64 bytes beyond its key and value."""
        return int(self._origin.traits["capacity_bytes"])

    @property
    def evict(self) -> bool:
        """Whether a write to a full dict takes the room of entries that are little used."""
        return bool(self._origin.traits["evict"])

    def __iter__(self) -> Iterator[K]:
        return iter(self._snapshot(False))

    def items(self) -> ItemsView[K, V]:
        """A view of the keys and values. Iterating reads them all first, one entry at a time."""
        return _Items(self)

    def values(self) -> ValuesView[V]:
        """A view of the values. Iterating reads them all first, one entry at a time."""
        return _Values(self)

    def copy(self) -> dict[K, V]:
        """The entries as a plain dict. `dict(d)` would raise KeyError if a key went meanwhile."""
        return dict(self.items())

    def statistics(self) -> DictStatistics:
        """How full the dict is, and how many entries it has evicted."""
        entries, used_bytes, evictions = self._measure()
        return DictStatistics(entries, used_bytes, self.capacity_bytes, evictions)

    def _state(self) -> State:
        return self.statistics()._asdict()

    def _summary(self) -> str:
        return f"len={len(self)}"

    # The native methods call the rest.

    def _wait_for_lock(self, offset: int) -> None:
        """Sleep until a lock has been released once. A busy writer may soon have it again."""

        def steps() -> Steps[None]:
            gate = Bell(self, offset + LAYOUT.lock_bell)
            yield gate
            if lib.at_lock_probe(pointer(self, offset)) == lib.AT_BUSY:
                yield gate

        run(steps(), None, None)

    @staticmethod
    def _as_number(value: Any, what: str) -> int | float:
        if isinstance(value, numbers.Integral):
            return operator.index(value)
        if isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational):
            return float(value)
        raise TypeError(f"{what} must be an int or a float, not {type(value).__name__}")

    def _label(self) -> str:
        return "this AtomicDict" if self.name is None else f"AtomicDict {self.name!r}"

    def _error(self, status: int) -> Exception:
        return Corrupt(f"{self._label()} has been overwritten with nonsense")

    def _refuse(self, status: int, needed: int, room: int) -> NoReturn:
        if status == lib.AT_DICT_OVERFLOW:
            raise OverflowError("the sum does not fit in int64")
        if status == lib.AT_DICT_TOO_LARGE:
            raise ValueError(
                f"an entry of {needed} bytes can never fit in {self._label()}, whose "
                f"capacity_bytes of {self.capacity_bytes} allow one of {room} at most"
            )
        raise OSError(
            errno.ENOSPC,
            f"{self._label()} has {room} bytes of room for an entry of {needed}, and a "
            f"capacity_bytes of {self.capacity_bytes}: remove entries. A dict that is larger"
            + ("" if self.evict else ", or has evict=True,")
            + " needs a new name, and starts empty",
        )
