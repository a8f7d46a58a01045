"""The table of kinds, and what the code that keeps segments needs of each."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Protocol

from .._os.files import Parts
from .._os.native import core
from .header import Header, Traits
from .pins import Pin

# Each kind that can have a name, and the module of the public class that is called the same.
MODULES = {
    "AbortFlag": "_values.abort",
    "Atomic": "_values.atomic",
    "AtomicArray": "_values.atomic_array",
    "AtomicDict": "_dict.atomic_dict",
    "Barrier": "_sync.barrier",
    "Broadcast": "_channels.broadcast.broadcast",
    "Condition": "_sync.condition",
    "Counter": "_values.counter",
    "Event": "_sync.event",
    "Lock": "_sync.lock",
    "Queue": "_channels.queue.queue",
    "RLock": "_sync.rlock",
    "Ring": "_channels.ring.ring",
    "Semaphore": "_sync.semaphore",
    "SharedArray": "_values.shared_array",
    "SharedList": "_values.shared_list",
}


class Kind(Protocol):
    """A subclass of Shared, which says what these mean."""

    _version: int
    _folders_at: int | None

    def _size(self, traits: Traits) -> int: ...

    def _check(self, header: Header, label: str) -> None: ...

    def _peek(self, fd: int, header: Header) -> Any: ...

    def _stray_pins(self, fd: int, header: Header) -> list[Pin]: ...

    def _migrate(self, payload: core.Memory, old: Header) -> list[Parts]: ...


def class_of(kind: str) -> Kind | None:
    """None for a kind that is private to another, or that only a later release knows."""
    if kind not in MODULES:
        return None
    return getattr(import_module(f"atomics.{MODULES[kind]}"), kind)  # type: ignore[no-any-return]


def require_known_version(header: Header, label: str) -> None:
    if (cls := class_of(header.kind)) and not 1 <= header.version <= cls._version:
        raise ValueError(
            f"{label} has layout version {header.version}, and this release of atomics has version "
            f"{cls._version} of {header.kind}: upgrade atomics in this process"
        )
