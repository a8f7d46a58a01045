"""A lock-free ring between one producer and one consumer."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from ..._errors import Corrupt
from ..._memory.buffers import borrow
from ..._memory.header import Traits
from ..._memory.segments import prepare_process
from ..._memory.shared import ClosesOnExit, State
from ..._naming import public
from ..._os.native import RING_LAYOUT, lib, pointer
from ..end import ROLE_STATES
from .capacity import capacity_rule, checked_capacity, damaged, measure
from .consumer import Consumer
from .end import ROLES, import_while_possible, probe_role
from .producer import Producer

DEFAULT_CAPACITY = 1 << 20
MIN_CAPACITY = 16  # This holds two empty messages.


@public
class Ring(ClosesOnExit):
    """A stream of bytes or arrays. The ring travels between processes; each claims its own end.

    `capacity_bytes` defaults to 1 MiB, or to that of the named ring that already exists.
    """

    __slots__ = ()
    _kind = "Ring"
    _trait_rules: ClassVar = {"capacity_bytes": capacity_rule(MIN_CAPACITY)}

    def __init__(
        self,
        *,
        capacity_bytes: int | None = None,
        name: str | None = None,
        persist: bool | None = None,
    ) -> None:
        stated = {} if capacity_bytes is None else self._traits(capacity_bytes)
        self._create(name, persist, stated, self._traits(DEFAULT_CAPACITY))

    @classmethod
    def from_buffer(cls, buffer: Any, offset: int = 0, capacity_bytes: int | None = None) -> Self:
        """Use `buffer_size(capacity_bytes)` bytes of your own buffer, aligned to 8.

        Zeroes are an empty ring. The capacity defaults to that of the ring already there, or else
        to what the rest of the buffer allows.
        """
        prepare_process()  # Its ends need a token.
        with memoryview(borrow(buffer, offset, None, 8)) as rest:
            existing = int.from_bytes(rest[:8], "little")
            room = (len(rest) - RING_LAYOUT.bytes) // 16 * 16
        if existing % 16 or existing > RING_LAYOUT.max_capacity:
            raise Corrupt("the buffer holds neither zeroes nor a ring")
        if capacity_bytes is None:
            capacity_bytes = existing or min(max(room, MIN_CAPACITY), RING_LAYOUT.max_capacity)
        ring = cls._in_buffer(buffer, offset, cls._traits(capacity_bytes))
        if lib.at_ring_agree(pointer(ring), ring.capacity_bytes) != lib.AT_OK:
            existing = int.from_bytes(memoryview(ring._memory)[:8], "little")
            ring.close()
            raise ValueError(f"the ring there has capacity_bytes {existing}, not {capacity_bytes}")
        return ring

    @classmethod
    def buffer_size(cls, capacity_bytes: int = DEFAULT_CAPACITY) -> int:
        """The bytes that `from_buffer` needs for this capacity."""
        return cls._size(cls._traits(capacity_bytes))

    @staticmethod
    def _traits(capacity_bytes: int) -> Traits:
        return {"capacity_bytes": checked_capacity(capacity_bytes, MIN_CAPACITY)}

    @classmethod
    def _size(cls, traits: Traits) -> int:
        return int(RING_LAYOUT.bytes + traits["capacity_bytes"])

    def _configure(self, traits: Traits) -> None:
        import_while_possible()

    @property
    def capacity_bytes(self) -> int:
        """As asked for, rounded up to a multiple of 16."""
        return int(self._origin.traits["capacity_bytes"])

    @property
    def max_message(self) -> int:
        """The most bytes in one message: half the capacity, less 8."""
        return int(lib.at_ring_max_message(self.capacity_bytes))

    def qsize(self) -> int:
        """How many messages wait. A snapshot, which may be stale by the time it is read."""
        return int(measure(self, self.capacity_bytes).messages)

    def producer(self) -> Producer:
        """Claim the sending end, or raise RoleTaken."""
        return Producer(self)

    def consumer(self) -> Consumer:
        """Claim the receiving end, or raise RoleTaken."""
        return Consumer(self)

    def _state(self) -> State:
        fill = measure(self, self.capacity_bytes)
        state = {"messages": fill.messages, "used_bytes": fill.bytes}
        for side, role in ROLES.items():
            status, _ = probe_role(self, side)
            if status not in ROLE_STATES:
                raise damaged()
            state[role] = ROLE_STATES[status]
        return state

    def _summary(self) -> str:
        return f"capacity_bytes={self.capacity_bytes}"
