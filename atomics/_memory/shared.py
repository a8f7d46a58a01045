"""What every shared object can do: be created, named, opened, pickled and closed."""

from __future__ import annotations

import operator
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, Self

from .._errors import Corrupt
from .._os import files
from .._os.native import core
from .._wait import watcher
from . import segments
from .buffers import borrow
from .header import Header, Traits
from .segments import Segment


class Origin(NamedTuple):
    """Where a handle came from. It outlasts close(), so that unlink() still works."""

    traits: Traits
    header: Header | None = None  # None in a user's buffer
    name: str | None = None
    created: bool = False


def whole_number(value: Any, what: str, least: int | None = None, most: int | None = None) -> int:
    """Check an integer option."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}") from None
    if least is not None and number < least:
        raise ValueError(f"{what} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{what} must be at most {most}, not {number}")
    return number


class Native(core.Handle):
    """A Python class on a native type, whose methods stay as fast as on that type itself."""

    __slots__ = ("__weakref__",)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in cls.__mro__:
            if base.__module__ == core.__name__:
                core.adopt(cls, base)


class Shared(Native):
    """A subclass states its `_kind`, and how its traits (dtype, shape, capacity) size it."""

    __slots__ = ()
    _kind: ClassVar[str]

    @classmethod
    def _size(cls, traits: Traits) -> int:
        raise NotImplementedError

    def _configure(self, traits: Traits) -> None:
        """Finish a handle that has just been bound to its memory."""

    def _create(
        self,
        name: str | None,
        stated: Traits | None = None,
        defaults: Traits | None = None,
        initial: bytes = b"",
    ) -> None:
        """Create or attach. An existing object must have the traits that the caller stated."""
        traits = {**(defaults or {}), **(stated or {})}
        segment, created = segments.create_or_attach(
            name, self._kind, traits, self._size(traits), initial
        )
        self._join(segment, name, created, stated or {})

    def _join(self, segment: Segment, name: str | None, created: bool, stated: Traits) -> None:
        header = segment.header
        if header.kind != self._kind:
            raise ValueError(f"{name!r} is of kind {header.kind}, not {self._kind}")
        for trait, wanted in stated.items():
            if header.traits[trait] != wanted:
                raise ValueError(f"{name!r} has {trait} {header.traits[trait]}, not {wanted}")
        if header.payload_bytes < self._size(header.traits):
            raise Corrupt(f"{name!r} is smaller than its header says")
        self._bind_to(segment.payload(), Origin(header.traits, header, name, created))

    def _bind_to(self, memory: core.Memory, origin: Origin) -> Self:
        self._bind(memory)
        self._origin = origin
        self._configure(origin.traits)
        return self

    @classmethod
    def _in_buffer(cls, buffer: Any, offset: int, traits: Traits, alignment: int = 8) -> Self:
        self = cls.__new__(cls)
        return self._bind_to(borrow(buffer, offset, cls._size(traits), alignment), Origin(traits))

    @classmethod
    def open(cls, name: str) -> Self:
        """Attach to the object of this name, or raise FileNotFoundError."""
        self = cls.__new__(cls)
        self._join(segments.by_name(name), name, False, {})
        return self

    @property
    def name(self) -> str | None:
        return self._origin.name

    @property
    def created(self) -> bool:
        """Whether making this handle initialised the object."""
        return self._origin.created

    @property
    def segment_name(self) -> str | None:
        """The POSIX shared memory segment, a file in /dev/shm; None in a user's buffer."""
        _, header, name, _ = self._origin
        if header is None:
            return None
        return files.SEGMENT + header.id if name is None else files.NAME + name

    @property
    def _id(self) -> str:
        """This object as the owner of pins."""
        assert self._origin.header is not None
        return self._origin.header.id

    def unlink(self) -> None:
        """Free the name, if it is still this object's. Holders keep their memory."""
        _, header, name, _ = self._origin
        if name is not None:
            with suppress(FileNotFoundError):
                segments.unlink(name, header)

    def close(self) -> None:
        """End this handle. Other handles and views keep the memory."""
        self._unbind()
        watcher.release_dropped_words()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin.header is None:
            raise TypeError(
                f"this {self._kind} lives in a buffer of yours and cannot be pickled: "
                "send the buffer's owner, and call from_buffer on the other side"
            )
        arguments = (type(self), self._memory.source, self._origin.traits, self.name)
        return _restore, arguments, getattr(self, "__dict__", None) or None

    def _summary(self) -> str:
        return ""

    def __repr__(self) -> str:
        if self.closed:
            return f"<{type(self).__name__} closed>"
        name = "" if self.name is None else f"name={self.name!r}"
        return f"<{' '.join(filter(None, (type(self).__name__, self._summary(), name)))}>"


class ClosesOnExit(Shared):
    """`with` closes the handle. Locks and semaphores use `with` for something else."""

    __slots__ = ()

    def __enter__(self) -> Self:
        self._memory  # noqa: B018 - raises if closed
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _restore(cls: type[Shared], segment: Segment, traits: Traits, name: str | None) -> Shared:
    return cls.__new__(cls)._bind_to(segment.payload(), Origin(traits, segment.header, name))
