"""How many more bytes this process may really put in a folder.

The files of a tmpfs count against the memory limit of whoever writes them. The kernel does not
refuse such a write: it kills.
"""

import errno
import math
import os
from typing import NamedTuple

from . import control_groups, folder
from .native import lib

# This much of a memory limit is left for the process to go on running in.
_MARGIN_SHARE, _LARGEST_MARGIN = 1 / 32, 32 << 20
# Measuring costs as much as making a small object, so one measurement serves for several.
_CREDIT_SHARE, _LARGEST_CREDIT = 1 / 64, 2 << 20

# What grows leaves a quarter of shared memory to everything else, but no more than this.
_LARGEST_RESERVE = 1 << 30

_credit = 0.0


class Room(NamedTuple):
    free: float
    total: float
    memory_limit: int | None = None  # It is stated if it, and not the folder, decides `free`.

    @property
    def reserve(self) -> float:
        """What grows leaves this much free if it has anywhere else to go, and else half of it."""
        return min(self.total / 4, _LARGEST_RESERVE)

    def __str__(self) -> str:
        if self.memory_limit is None:
            return f"has {self.free} free"
        return (
            f"may take only {self.free} more, because the control group's memory limit is "
            f"{self.memory_limit} bytes"
        )


def measure(path: str) -> Room:
    usage = os.statvfs(path)
    total = usage.f_blocks * usage.f_frsize or math.inf
    room = Room(usage.f_bavail * usage.f_frsize if usage.f_blocks else math.inf, total)
    if lib.at_os_is_in_memory(os.fsencode(path)):
        for limit, used in control_groups.memory_limits():
            free = max(limit - used - int(min(limit * _MARGIN_SHARE, _LARGEST_MARGIN)), 0)
            total = min(total, limit)
            room = Room(free, total, limit) if free < room.free else room._replace(total=total)
    return room


def can_take(size: int) -> bool:
    """Whether the folder of all segments has room for this, which the caller then takes."""
    global _credit
    if size <= _credit:
        _credit -= size
        return True
    left = measure(folder.path()).free - size
    _credit = min(left * _CREDIT_SHARE, _LARGEST_CREDIT)
    return left >= 0


def no_space(wanted: int, kept_free: int = 0) -> OSError:
    room = measure(path := folder.path())
    if room.memory_limit is None:
        remedy = f"enlarge it (docker run --shm-size, or mount -o remount,size=... {path})"
    else:
        remedy = "raise that limit"
    kept = f", of which {kept_free} are left to other objects" if kept_free else ""
    return OSError(
        errno.ENOSPC,
        f"{wanted} bytes of shared memory are wanted and {path} {room}{kept}: {remedy}, or see "
        f"what fills it with python -m atomics ls. To use another folder, {folder.HOW_TO_MOVE}",
    )
