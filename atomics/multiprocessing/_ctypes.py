"""ctypes objects in shared memory, bare or behind a lock."""

from __future__ import annotations

import ctypes
import weakref
from functools import cache
from multiprocessing import sharedctypes as standard
from typing import Any

from .._memory.creation import Specification, create
from .._memory.segments import Segment
from .._os import program
from .._os.mutex import Mutex
from .._os.native import core
from .._sync.claim import Forwarded
from ._mirror import Namesake, in_module
from .synchronize import RLock

_public = in_module("sharedctypes")

# Small objects share a segment, because a process can have only some 65,000 mappings.
_ARENA_BYTES = 3968  # With its header, this is one page.
_ALIGNMENT = 64  # Each has a cache line to itself.


def _new_segment(size: int) -> Segment:
    return create(Specification("ctypes", 1, {}, size, b"", False))


class _Arena:
    """Hands out zeroes, each byte once. A segment goes when every object in it has gone."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = Mutex()
        self._segment: weakref.ref[Segment] | None = None
        self._used = 0

    def allocate(self, size: int) -> tuple[Segment, int]:
        size = max(size + -size % _ALIGNMENT, _ALIGNMENT)
        if size > _ARENA_BYTES:
            return _new_segment(size), 0
        with self._lock:
            segment = self._segment() if self._segment else None
            if segment is None or self._used + size > _ARENA_BYTES:
                segment = _new_segment(_ARENA_BYTES)
                self._segment, self._used = weakref.ref(segment), 0
            self._used += size
            return segment, self._used - size


_arena = _Arena()
program.register_at_fork(after_in_child=_arena.forget)


def _describe(ctype: Any) -> Any:
    """A picklable form of a type, since those made by `element * length` cannot be imported."""
    if issubclass(ctype, ctypes.Array) and ctype is ctype._type_ * ctype._length_:
        return _describe(ctype._type_), ctype._length_
    return ctype


def _described(form: Any) -> Any:
    return _described(form[0]) * form[1] if isinstance(form, tuple) else form


def _private_copy(self: Any, memo: object = None) -> Any:
    return _described(self._form).from_buffer_copy(self)


def _reduce(self: Any) -> tuple[Any, ...]:
    if not hasattr(self, "_place"):  # It was made by calling type(shared), in private memory.
        return _private_copy(self).__reduce__()  # type: ignore[no-any-return]
    return rebuild_shared, (self._form, *self._place)


@cache
def _shared_type(ctype: Any) -> Any:
    """A subclass that pickles by reference. The type itself has to go on pickling by value."""
    members = {"_form": _describe(ctype), "__reduce__": _reduce, "__module__": ctype.__module__}
    members |= {"__copy__": _private_copy, "__deepcopy__": _private_copy}
    if issubclass(ctype, ctypes._SimpleCData):
        members["__repr__"] = lambda self: repr(ctype.from_buffer(self))
    return type(ctype)(ctype.__name__, (ctype,), members)


@_public
def rebuild_shared(form: Any, segment: Segment, offset: int) -> Any:
    """What the pickle of a shared ctypes object calls."""
    shared = _shared_type(_described(form)).from_buffer(segment.payload(), offset)
    shared._place = segment, offset
    return shared


def _zeroed(ctype: Any) -> Any:
    size = ctypes.sizeof(ctype)
    return rebuild_shared(ctype, *_arena.allocate(size))


def _type_for(typecode_or_type: Any) -> Any:
    ctype = standard.typecode_to_type.get(typecode_or_type, typecode_or_type)  # type: ignore[attr-defined]
    return _described(getattr(ctype, "_form", ctype))


@_public
def RawValue(typecode_or_type: Any, *args: Any) -> Any:
    """A ctypes object in shared memory. The arguments go to its type's constructor."""
    value = _zeroed(_type_for(typecode_or_type))
    value.__init__(*args)
    return value


@_public
def RawArray(typecode_or_type: Any, size_or_initializer: Any) -> Any:
    """A ctypes array in shared memory: that many zeroes, or a copy of that sequence."""
    element = _type_for(typecode_or_type)
    if isinstance(size_or_initializer, int):
        return _zeroed(element * size_or_initializer)
    return RawValue(element * len(size_or_initializer), *size_or_initializer)


@_public
def copy(obj: Any) -> Any:
    """A copy of a ctypes object, in shared memory."""
    shared = _zeroed(_type_for(type(obj)))
    ctypes.memmove(ctypes.addressof(shared), ctypes.addressof(obj), ctypes.sizeof(shared))
    return shared


@_public
class SynchronizedBase(core.Synchronized, standard.SynchronizedBase, metaclass=Namesake):  # type: ignore[type-arg]
    """A ctypes object and the lock that guards it."""

    __enter__: Any = Forwarded("_lock.__enter__")
    __exit__: Any = Forwarded("_lock.__exit__")

    def __init__(self, obj: Any, lock: Any = None, ctx: Any = None) -> None:
        super().__init__(obj, lock or RLock(ctx=ctx))

    def __reduce__(self) -> tuple[Any, ...]:
        return synchronized, (self._obj, self._lock)


@_public
class Synchronized(SynchronizedBase, standard.Synchronized):  # type: ignore[type-arg]
    """One number or character."""

    value: Any = core.LockedField("value")


@_public
class SynchronizedArray(SynchronizedBase, standard.SynchronizedArray):  # type: ignore[type-arg]
    """An array, whose items and slices are read and written under the lock."""

    def __getitem__(self, i: Any) -> Any:
        with self._lock:
            return self._obj[i]

    def __setitem__(self, i: Any, value: Any) -> None:
        with self._lock:
            self._obj[i] = value


@_public
class SynchronizedString(SynchronizedArray, standard.SynchronizedString):
    """An array of bytes."""

    value: Any = core.LockedField("value")
    raw: Any = core.LockedField("raw")


@cache
def _wrapper_for(structure: Any) -> Any:
    declared = [field for base in structure.__mro__ for field in vars(base).get("_fields_", ())]
    fields = {name: core.LockedField(name) for name, *_ in declared}
    return type(f"Synchronized{structure.__name__}", (SynchronizedBase,), fields)


@_public
def synchronized(obj: Any, lock: Any = None, ctx: Any = None) -> Any:
    """Wrap a ctypes object so that each access holds the lock, by default a new RLock."""
    assert not isinstance(obj, standard.SynchronizedBase), "object already synchronized"
    if isinstance(obj, ctypes._SimpleCData):
        return Synchronized(obj, lock)
    if isinstance(obj, ctypes.Array):
        return (SynchronizedString if obj._type_ is ctypes.c_char else SynchronizedArray)(obj, lock)
    if not hasattr(obj, "_fields_"):
        raise AttributeError(f"{type(obj).__name__} has no _fields_ to synchronize")
    return _wrapper_for(obj.__class__)(obj, lock)


def _behind(lock: Any, obj: Any) -> Any:
    if lock is False:
        return obj
    if lock in (True, None):
        return synchronized(obj)
    if not hasattr(lock, "acquire"):
        raise AttributeError(f"lock must be True, False or a lock, and {lock!r} has no `acquire`")
    return synchronized(obj, lock)


@_public
def Value(typecode_or_type: Any, *args: Any, lock: Any = True, ctx: Any = None) -> Any:
    """A RawValue behind a lock, unless `lock` is False."""
    return _behind(lock, RawValue(typecode_or_type, *args))


@_public
def Array(
    typecode_or_type: Any, size_or_initializer: Any, *, lock: Any = True, ctx: Any = None
) -> Any:
    """A RawArray behind a lock, unless `lock` is False."""
    return _behind(lock, RawArray(typecode_or_type, size_or_initializer))
