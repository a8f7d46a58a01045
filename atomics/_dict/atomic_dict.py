"""A mapping that processes share, for counters, limits and caches by key."""

from __future__ import annotations

import errno
import numbers
import operator
from collections.abc import Coroutine, ItemsView, Iterator, Mapping, ValuesView
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar

from .._codec.message import CopyingPacker, import_stable, loads
from .._errors import Corrupt
from .._memory import pins
from .._memory.header import Header, Traits
from .._memory.options import integer_from, whole_number
from .._memory.shared import ClosesOnExit, State
from .._memory.shared_folder import NAMES_BYTES, SharedFolder
from .._naming import public
from .._os import files, greenlets, spare
from .._os.native import SYNC_LAYOUT, core, ffi, lib, pointer
from .._sync.claim import current_task
from .._wait.drivers import run
from .._wait.gates import Bell, Steps
from . import growth, parts
from .key_locks import KeyWait
from .updates import Updates

K = TypeVar("K")
V = TypeVar("V")

CACHE_CAPACITY = 16 << 20
# This size gives the extents a bucket for each 370 bytes. With fewer, filling is slower.
HOME_BYTES = 88 << 10
LEAST_CAPACITY, MOST_CAPACITY = lib.at_dict_layout.min_capacity, lib.at_dict_layout.max_capacity
_is_capacity = integer_from(LEAST_CAPACITY, MOST_CAPACITY)


def _home_bytes(traits: Traits) -> int:
    """A dict of version 1 has all the capacity that it was made with in its home."""
    if (size := traits.get("home_bytes") or traits.get("capacity_bytes")) is None:
        raise Corrupt("a dict has a header without a valid home_bytes")
    return int(size)


@public
class DictStatistics(NamedTuple):
    """A snapshot of an AtomicDict. Entries that have expired do not count."""

    entries: int
    used_bytes: int
    capacity_bytes: int | None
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
class AtomicDict(ClosesOnExit, Updates[K, V], Mapping[K, V]):
    """A shared mapping from str, bytes, int or tuple keys to copies of picklable values.

    Each call on a key is atomic. It grows up to `capacity_bytes`, or as far as the host can spare.
    When it is full, expired entries go first. Then a write raises OSError (ENOSPC), or with
    `evict=True` takes the room of entries that are little used. A new dict that evicts has 16 MiB
    unless that is stated. Stating either option for an existing dict changes it for all its users.
    """

    __slots__ = ()
    _kind = "AtomicDict"
    _version = 2
    _trait_rules: ClassVar = {
        "home_bytes": lambda value: value is None or _is_capacity(value),
        "capacity_bytes": lambda value: value is None or _is_capacity(value),
        "evict": lambda value: value is None or isinstance(value, bool),
    }
    _folders_at = lib.at_dict_layout.folders

    def __init__(
        self,
        capacity_bytes: int | None = None,
        evict: bool | None = None,
        *,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        stated = 0
        if capacity_bytes is not None:
            stated = whole_number(capacity_bytes, "capacity_bytes", LEAST_CAPACITY, MOST_CAPACITY)
        if evict is not None and not isinstance(evict, bool):
            raise TypeError(f"evict must be True or False, not {type(evict).__name__}")
        capacity = stated or (CACHE_CAPACITY if evict else 0)
        nonces = range(lib.at_dict_layout.seed_bytes // 8)
        seed = b"".join(files.new_nonce().to_bytes(8) for _ in nonces)
        head = bytearray(seed.ljust(self._folders_at, b"\0"))
        lib.at_dict_set_bounds(ffi.from_buffer(head), capacity, bool(evict))
        home = {"home_bytes": min(capacity or HOME_BYTES, HOME_BYTES)}
        self._create(name, persist, defaults=home, initial=bytes(head))
        if not self.created:
            lib.at_dict_set_bounds(pointer(self), stated, -1 if evict is None else evict)

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(lib.at_dict_bytes(_home_bytes(traits)))

    @classmethod
    def _stored_size(cls, header: Header) -> int:
        if header.version == 1:
            return int(lib.at_dict_locks_offset(_home_bytes(header.traits)))
        return cls._size(header.traits)

    @classmethod
    def _migrate(cls, payload: core.Memory, old: Header) -> list[files.Parts]:
        bounds = _home_bytes(old.traits), bool(old.traits.get("evict"))
        lib.at_dict_set_bounds(ffi.from_buffer(payload), *bounds)
        return []

    def _configure(self, traits: Traits) -> None:
        """The first call that needs an extent maps it."""
        import_stable()
        spare.keep_one()
        self._rules = CopyingPacker.rules
        self._view = core.DictView(self._memory, self._home_bytes, 0, 0, (), ())

    @classmethod
    def _stray_pins(cls, fd: int, header: Header) -> list[pins.Pin]:
        return parts.strays(cls._peek(fd, header))

    @property
    def _home_bytes(self) -> int:
        return _home_bytes(self._origin.traits)

    def _folder(self) -> SharedFolder:
        names = core.Memory(self._memory, self._folders_at, NAMES_BYTES)
        return SharedFolder(self._id, names)

    def _facts(self) -> Any:
        return lib.at_dict_read_facts(pointer(self))

    @property
    def capacity_bytes(self) -> int | None:
        """The most room for entries, or None. Each takes up to 64 bytes beyond key and value."""
        return int(self._facts().capacity_bytes) or None

    @property
    def evict(self) -> bool:
        """Whether a write to a full dict takes the room of entries that are little used."""
        return bool(self._facts().evicts)

    def clear(self) -> None:
        """Remove every entry. One that is stored meanwhile may stay, and keeps the memory."""
        try:
            self._empty()
        finally:
            parts.remove_strays(self)
        self._renew_view()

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
        state = self.statistics()._asdict() | {"evict": self.evict}
        is_migrated = self._origin.header is None or self._origin.header.version > 1
        return state if is_migrated else state | self._origin.traits

    def _summary(self) -> str:
        return f"len={len(self)}"

    # The native methods call the rest.

    _loads, _task = staticmethod(loads), staticmethod(current_task)
    _greenlet_number = staticmethod(greenlets.number)
    _renew_view, _grow, _add_key_table = parts.renew_view, growth.grow, growth.add_key_table

    def _wait_for_key(self, *arguments: Any) -> bool:
        return KeyWait(self, *arguments).__enter__()

    def _wait_for_key_async(self, *arguments: Any) -> Coroutine[Any, Any, bool]:
        return KeyWait(self, *arguments).__aenter__()

    def _wait_for_lock(self, memory: core.Memory, offset: int) -> None:
        """Sleep until a lock has been released once. A busy writer may soon have it again."""

        def steps() -> Steps[None]:
            gate = Bell(part, offset + SYNC_LAYOUT.lock_bell)
            yield gate
            if lib.at_lock_probe(pointer(part, offset)) == lib.AT_BUSY:
                yield gate

        part = core.Handle()
        try:
            part._bind(memory)
            run(steps(), None, None)
        finally:  # A traceback would keep the memory.
            del memory
            part._unbind()

    def _name_the_key(self, error: BaseException, key: object) -> None:
        if isinstance(error, Exception):
            with suppress(AttributeError, TypeError):  # It may be a frozen dataclass.
                error.add_note(
                    f"The value of key {key!r} in {self._label()} could not be loaded. To remove "
                    f"it, use del d[{key!r}]."
                )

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
        bound = f"capacity_bytes of {self.capacity_bytes or MOST_CAPACITY}"
        if status == lib.AT_DICT_TOO_LARGE:
            raise ValueError(
                f"an entry of {needed} bytes can never fit in {self._label()}, whose {bound} "
                f"allow one of {room} at most"
            )
        raise OSError(
            errno.ENOSPC,
            f"{self._label()} has {room} bytes of room for an entry of {needed}, and a {bound}: "
            "remove entries, or state a larger capacity_bytes"
            + ("" if self.evict else " or evict=True")
            + ", which takes effect at once for all who use its name",
        )
