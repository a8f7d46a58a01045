"""Finding the files that a killed sender or receiver has left with a queue.

A message's pins are made just before it is put, by a sender that has a shared lock on the queue's
byte of the folder of all segments. So a file is a stray if it was there before the queue was seen
with no message waiting, in hand or dead, and with no such sender before or after that.
"""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING

from ..._memory import overflow, pins
from ..._os import files, folder
from ..._os.native import checked, lib

if TYPE_CHECKING:
    from .queue import Queue

# The bytes of tokens lie below this. Queues that share a byte only put off each other's cleanup.
_FIRST_BYTE = 1 << 62


def _byte_of(target: Queue) -> int:
    return _FIRST_BYTE + zlib.crc32(target._id.encode())


def announce(target: Queue, fd: int) -> None:
    """It lasts until this descriptor of the folder is closed."""
    files.lock_byte(fd, _byte_of(target), lib.AT_SHARED)


def _is_quiet(target: Queue) -> bool:
    with folder.opened() as fd:
        return not checked(lib.at_os_byte_is_locked(fd, _byte_of(target)))


def strays(target: Queue, is_held: bool) -> list[pins.Pin]:
    """Shrink the queue if it is idle, remove its strays on disk, and return its stray pins."""
    found = pins.inside(target._folder())
    earlier = [pin for pin in found if pin.target != overflow.TARGET]
    on_disk = overflow.contents(target._overflow_stem, target._id) if found != earlier else []
    quiet_before = _is_quiet(target)
    if (letters := target._letter_fill()).needs_files and not letters.letters:
        target._letters()._peek_at(b"")  # This takes the head past those that are gone.
    has_no_letters = target._letters()._shrink(lib.AT_SHRINK_NOW) == lib.AT_QUEUE_OK
    letters_before = target._letter_fill()
    mode = lib.AT_SHRINK_UNLESS_STREAMING if is_held else lib.AT_SHRINK_NOW
    if target._shrink(mode) != lib.AT_QUEUE_OK or target._fill().needs_files:
        return []
    if not has_no_letters or letters_before.needs_files or letters_before != target._letter_fill():
        return []
    for parts in on_disk:
        files.remove_below(parts)
    return earlier if quiet_before and _is_quiet(target) else []
