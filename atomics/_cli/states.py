"""What each kind of object holds right now, read through a mapping that cannot be written."""

import math
from collections.abc import Callable
from typing import Any

import atomics

from .._channels.ring.capacity import damaged, measure
from .._channels.ring.end import ROLES, probe_role
from .._memory.header import Header, peek_at_payload
from .._memory.shared import Origin
from .._os.native import core, lib, pointer

State = dict[str, Any]

_ENDS = {
    lib.AT_WAIT: "unclaimed",
    lib.AT_BUSY: "alive",
    lib.AT_CLOSED: "closed",
    lib.AT_LOST: "lost",
}
_HOLDERS = {lib.AT_OK: None, lib.AT_BUSY: "alive", lib.AT_LOST: "dead"}


def _atomic(cell: atomics.Atomic) -> State:
    value = cell.load()
    return {"value": value if math.isfinite(value) else str(value)}  # JSON has no NaN or infinity


def _flag(flag: atomics.AbortFlag) -> State:
    # Reading the reason finishes the work of a killed setter, which is a write.
    copy = atomics.AbortFlag.from_buffer(bytearray(flag._memory))
    return {"set": copy.is_set(), "reason": copy.reason, "signal": copy.signal and copy.signal.name}


def _ring(ring: atomics.Ring) -> State:
    fill = measure(ring, 0, ring.capacity_bytes)
    state = {"messages": fill.messages, "used_bytes": fill.bytes}
    for side, role in ROLES.items():
        status, _ = probe_role(ring, side)
        if status not in _ENDS:
            raise damaged()
        state[role] = _ENDS[status]
    return state


def _queue(queue: Any) -> State:
    fill = queue._fill()
    return {"messages": fill.messages, "used_bytes": fill.bytes, "shut_down": bool(fill.shut)}


_READERS: dict[str, Callable[[Any], State]] = {
    "AbortFlag": _flag,
    "Atomic": _atomic,
    "Barrier": lambda barrier: {"waiting": barrier.n_waiting, "broken": barrier.broken},
    "Counter": lambda counter: {"value": counter.value},
    "Event": lambda event: {"set": event.is_set()},
    "Lock": lambda lock: {"holder": _HOLDERS[lib.at_lock_probe(pointer(lock))]},
    "Queue": _queue,
    "Ring": _ring,
    "Semaphore": lambda semaphore: {"value": semaphore.get_value()},
}


def state_of(fd: int, header: Header) -> State:
    """The object's fixed traits, then what changes."""
    if header.kind not in _READERS:
        return header.traits
    cls = getattr(atomics, header.kind)
    payload = core.Memory(peek_at_payload(fd, header), 0, cls._size(header.traits))
    handle = cls.__new__(cls)._bind_to(payload, Origin(header.traits))
    return header.traits | _READERS[header.kind](handle)
