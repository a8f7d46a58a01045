"""Finding the files that a killed sender or receiver has left with a queue.

A message's pins are made just before it is put and removed just after it is taken. Whoever is in
the middle of either has a shared lock on a byte of the queue's file. So a pin is a stray if it was
there before the queue was seen empty, with nobody in the middle before or after that.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._memory import overflow, paths, pins
from ..._os import files
from ..._os.native import checked, core, lib

if TYPE_CHECKING:
    from .queue import Queue

TRANSIT_BYTE = 2


def open_file(target: Queue) -> core.Descriptor:
    return files.open_own(paths.segment_path(target._id))


def announce(fd: int) -> None:
    """It lasts until the descriptor is closed."""
    files.lock_byte(fd, TRANSIT_BYTE, lib.AT_SHARED)


def _is_quiet(fd: int) -> bool:
    return not checked(lib.at_os_byte_is_locked(fd, TRANSIT_BYTE))


def strays(target: Queue, fd: int) -> list[pins.Pin]:
    """Shrink the queue if it is idle, remove its strays on disk, and return its stray pins."""
    earlier = [pin for pin in pins.of(target._id) if pin.target != overflow.TARGET]
    on_disk = overflow.files_in(target._overflow_folder)
    quiet_before = _is_quiet(fd)
    mode = lib.AT_SHRINK_UNLESS_STREAMING if files.is_held(fd) else lib.AT_SHRINK_NOW
    if target._shrink(mode) != lib.AT_QUEUE_OK:
        return []
    overflow.remove(target._overflow_folder, on_disk)
    return earlier if quiet_before and _is_quiet(fd) else []
