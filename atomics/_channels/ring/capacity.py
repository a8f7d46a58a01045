"""How large a ring may be, and how full it is."""

from collections.abc import Callable
from typing import Any

from ..._errors import Corrupt
from ..._memory.options import integer_from, whole_number
from ..._os.native import RING_LAYOUT, core, ffi, lib, pointer


def checked_capacity(capacity_bytes: int, least: int) -> int:
    """Rounded up so that half of it is a whole number of 8-byte words."""
    capacity = whole_number(capacity_bytes, "capacity_bytes", least, RING_LAYOUT.max_capacity)
    return -(-capacity // 16) * 16


def capacity_rule(least: int) -> Callable[[Any], bool]:
    return integer_from(least, RING_LAYOUT.max_capacity, 16)


def damaged() -> Corrupt:
    return Corrupt("the ring's header or next record is damaged: something else wrote over it")


def measure(handle: core.Handle, capacity: int) -> Any:
    """An at_ring_fill of the ring."""
    fill = ffi.new("at_ring_fill *")
    if lib.at_ring_measure(pointer(handle), capacity, fill) != lib.AT_OK:
        raise damaged()
    return fill
