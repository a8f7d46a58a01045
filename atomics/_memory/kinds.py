"""The table of kinds. A kind is a subclass of Shared, which declares everything about it."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .shared import Shared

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


def class_of(kind: str) -> type[Shared] | None:
    """None for a kind that is private to another, or that only a later release knows."""
    if kind not in MODULES:
        return None
    return getattr(import_module(f"atomics.{MODULES[kind]}"), kind)  # type: ignore[no-any-return]
