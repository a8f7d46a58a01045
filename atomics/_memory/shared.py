"""What every shared object can do: be created, named, opened, pickled and closed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from .._errors import Corrupt
from .._naming import stable
from .._os.files import Parts
from .._os.native import core
from . import names, paths
from .buffers import borrow
from .creation import Initial, Specification, create
from .header import Header, Traits, map_payload
from .kinds import require_known_version
from .pins import Pin
from .segments import Segment

Handle = TypeVar("Handle", bound="Shared")
State = dict[str, Any]

# These run after a handle has closed, so that a higher layer can drop what it keeps of the memory.
after_close: list[Callable[[], object]] = []


class Origin(NamedTuple):
    """Where a handle came from. It outlasts close(), so that unlink() still works."""

    traits: Traits
    header: Header | None = None  # None in a user's buffer
    name: str | None = None
    created: bool = False


class Native(core.Handle):
    """A Python class on a native type, whose methods stay as fast as on that type itself."""

    __slots__ = ("__weakref__",)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in reversed(cls.__mro__):
            if base.__module__ == core.__name__:
                core.adopt(cls, base)


class Shared(Native):
    """The base of every kind. A subclass declares the kind with the members up to `_migrate`."""

    __slots__ = ()
    _kind: ClassVar[str]
    # The version of this kind's layout. Segments of earlier ones are migrated on attaching.
    _version: ClassVar[int] = 1
    # A rule for each trait (dtype, shape, capacity) in the header. A missing trait is None.
    _trait_rules: ClassVar[Mapping[str, Callable[[Any], object]]] = {}
    # If it owns pins, which have to go with it, the payload names their SharedFolder here.
    _folders_at: ClassVar[int | None] = None

    @classmethod
    def _size(cls, traits: Traits) -> int:
        """The bytes of a payload of the present version."""
        raise NotImplementedError

    @classmethod
    def _stored_size(cls, header: Header) -> int:
        """The bytes that a payload of the header's version has at least."""
        return cls._size(header.traits)

    def _configure(self, traits: Traits) -> None:
        """Finish a handle that has just been bound to its memory."""

    def _state(self) -> State:
        """What `ls` shows besides the traits. The memory is read-only, and may not be migrated."""
        return {}

    def _is_drained(self) -> bool:
        """Whether it needs none of its pins. Nobody holds it, and the memory is as for `_state`."""
        return False

    @classmethod
    def _stray_pins(cls, fd: int, header: Header) -> list[Pin]:
        """Pins that it no longer needs, even while it is held. The descriptor has no lock."""
        return []

    @classmethod
    def _migrate(cls, payload: core.Memory, old: Header) -> list[Parts]:
        """Update an earlier version's payload, which has been extended with zeroes to `_size`.

        Nobody holds it. At every step it has to remain valid for the old version. It returns
        the files that only the old version needs.
        """
        return []

    @classmethod
    def _check(cls, header: Header, label: str) -> None:
        """Raise unless the header describes an object of this kind that we can use."""
        require_known_version(header, label)
        for trait, rule in cls._trait_rules.items():
            try:
                valid = rule(header.traits.get(trait))
            except (TypeError, ValueError, LookupError, OverflowError):
                valid = False
            if not valid:
                raise Corrupt(f"{label} has a header without a valid {trait}")
        if header.payload_bytes < cls._stored_size(header):
            raise Corrupt(f"{label} is smaller than its header says")

    @classmethod
    def _peek(cls, fd: int, header: Header) -> Self:
        """A handle for looking only, which takes no hold."""
        cls._check(header, "it")
        return cls.__new__(cls)._bind_to(map_payload(fd, header), Origin(header.traits, header))

    @classmethod
    def _require_match(cls, name: str, stated: Traits, header: Header) -> None:
        if header.kind != cls._kind:
            raise _mismatch(name, f"is of kind {header.kind}, not {cls._kind}")
        cls._check(header, repr(name))
        found = {**header.traits, "persist": header.transient_name is None}
        for trait, wanted in stated.items():
            if found.get(trait) != wanted:
                raise _mismatch(name, f"has {trait} {found.get(trait)}, not {wanted}")

    def _create(
        self,
        name: str | None,
        persist: bool | None = None,
        stated: Traits | None = None,
        defaults: Traits | None = None,
        initial: Initial = b"",
    ) -> None:
        """Create or attach. An existing object must have the traits that the caller stated."""
        if persist is not None and not isinstance(persist, bool):
            raise TypeError(f"persist must be True, False or None, not {type(persist).__name__}")
        traits = {**(defaults or {}), **(stated or {})}
        spec = Specification(
            self._kind,
            self._version,
            traits,
            self._size(traits),
            initial,
            self._folders_at is not None,
        )
        if name is not None:
            wanted = {**(stated or {}), **({} if persist is None else {"persist": persist})}
            check = partial(self._require_match, name, wanted)
            segment, created = names.create_or_attach(name, spec, persist is not False, check)
        elif persist:
            raise ValueError(
                "persist=True needs a name: an unnamed object goes with its last holder"
            )
        else:
            segment, created = create(spec), True
        self._bind_to(
            segment.payload(), Origin(segment.header.traits, segment.header, name, created)
        )

    def _bind_to(self, memory: core.Memory, origin: Origin) -> Self:
        self._bind(memory)
        self._origin = origin
        self._configure(origin.traits)
        return self

    @classmethod
    def _in_buffer(
        cls, buffer: Any, offset: int, traits: Traits, alignment: int = 8, size: int | None = None
    ) -> Self:
        memory = borrow(buffer, offset, size or cls._size(traits), alignment)
        return cls.__new__(cls)._bind_to(memory, Origin(traits))

    @classmethod
    def open(cls, name: str) -> Self:
        """Attach to the object of this name, or raise FileNotFoundError."""
        segment = names.by_name(name, partial(cls._require_match, name, {}))
        return restore_handle(cls, segment, segment.header.traits, name)

    @property
    def name(self) -> str | None:
        """The name that the object was made or opened with."""
        return self._origin.name

    @property
    def created(self) -> bool:
        """Whether making this handle initialised the object."""
        return self._origin.created

    @property
    def segment_name(self) -> str | None:
        """The object's file in /dev/shm or ATOMICS_DIR; None in a user's buffer."""
        _, header, name, _ = self._origin
        if header is None:
            return None
        return paths.SEGMENT + header.id if name is None else paths.NAME + name

    @property
    def _id(self) -> str:
        """This object as the owner of pins."""
        assert self._origin.header is not None
        return self._origin.header.id

    def unlink(self) -> None:
        """Free the name, if it is still this object's. Holders keep their memory."""
        _, header, name, _ = self._origin
        if name is not None and header is not None:
            names.unlink(name, header)

    def close(self) -> None:
        """End this handle. Other handles and views keep the memory."""
        self._unbind()
        for hook in after_close:
            hook()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin.header is None:
            raise TypeError(
                f"this {self._kind} lives in a buffer of yours and cannot be pickled: "
                "send the buffer's owner, and call from_buffer on the other side"
            )
        arguments = (type(self), self._memory.source, self._origin.traits, self.name)
        return restore_handle, arguments, getattr(self, "__dict__", None) or None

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
        self._memory  # noqa: B018 - This raises if the handle is closed.
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _mismatch(name: str, difference: str) -> ValueError:
    # shlex is slow to import, and may be out of reach for a process that has dropped root.
    word = name if name.replace("-", "").replace(".", "").isidentifier() else "NAME"
    return ValueError(
        f"{name!r} {difference}: ask for what is there. To replace it, stop every process that "
        f"uses it, and discard it and its contents with: python -m atomics rm {word}"
    )


@stable
def restore_handle(cls: type[Handle], segment: Segment, traits: Traits, name: str | None) -> Handle:
    return cls.__new__(cls)._bind_to(segment.payload(), Origin(traits, segment.header, name))
