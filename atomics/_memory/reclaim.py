"""Removing a segment, and what it kept, once nobody needs it.

No process is in charge: whoever lets go of something checks whether it was the last.
"""

from collections.abc import Iterable
from contextlib import suppress

from .._errors import Corrupt
from .._os import files
from .._os.native import lib
from . import paths, pins
from .header import Header, read_header
from .pins import Pin

# A named segment that nothing else keeps has its name and its id.
_LINKS_OF_A_NAMED_SEGMENT = 2


def reclaim(segment_id: str) -> bool:
    """Remove the segment unless it is held, named or pinned."""
    return files.reclaim(paths.segment_path(segment_id))


def remove_name(name: str, inode: int | None = None, only_if_unused: bool = False) -> bool:
    """Free the name; if an inode is given, only while the name is still that file's."""
    path = paths.name_path(name)
    with files.open_own(path) as fd:
        try:
            # Otherwise a rival could remove the name, and a third create it, after our check.
            files.lock_byte(fd, lib.AT_CHANGE_BYTE, lib.AT_EXCLUSIVE)
            if only_if_unused:
                # The shared lock outwaits any sweep, so only a holder can refuse the exclusive one.
                files.lock_byte(fd, lib.AT_HOLD_BYTE, lib.AT_SHARED)
                if not files.try_exclusive(fd, lib.AT_HOLD_BYTE):
                    return False
            status = files.fstat(fd)
            if only_if_unused and status.st_nlink > _LINKS_OF_A_NAMED_SEGMENT:
                return False
            ours = inode in (None, status.st_ino) and files.is_at(path, status)
            return ours and files.remove(path)
        finally:
            files.unlock_byte(fd, lib.AT_HOLD_BYTE)
            files.unlock_byte(fd, lib.AT_CHANGE_BYTE)


def expire(header: Header) -> bool:
    """Free the name of an object that was made with persist=False, unless it is held or pinned."""
    with files.ignoring_failure:
        name = header.transient_name
        return name is not None and remove_name(name, header.inode, only_if_unused=True)
    return False


def expire_file(path: str) -> list[str]:
    """As `expire`, for a file whose header has not been read. Returns the files removed."""
    with files.ignoring_failure, suppress(Corrupt, ValueError), files.open_own(path) as fd:
        if not files.is_held(fd) and expire(header := read_header(fd, "")):
            return [f"{paths.NAME}{header.transient_name}"]
    return []


def let_go(header: Header) -> None:
    """Call this on ceasing to hold or name a segment. It is safe to repeat."""
    expire(header)
    reclaim(header.id)
    if pins.owner_is_gone(header.id):
        with files.ignoring_failure:  # A sweep will finish the work.
            drop_pins(header.id)


def drop(doomed: Iterable[Pin]) -> list[str]:
    """Remove these pins and whatever only they kept; return the files removed."""
    removed, waiting = [], list(doomed)
    while waiting:
        pin = waiting.pop()
        try:
            if files.remove(paths.path_of(pin.filename)):
                removed.append(pin.filename)
            if pin.target != pins.MESSAGE:
                removed += expire_file(paths.segment_path(pin.target))
        finally:  # Even after Ctrl-C, because nothing else leads to the target now.
            pins.tidy(pin.owner)
            gone = reclaim(pin.target)
        if gone:
            removed.append(paths.SEGMENT + pin.target)
            waiting += pins.of(pin.target)
    return removed


def drop_pins(*owners: str) -> list[str]:
    """Remove these owners' pins and whatever only they kept; return the files removed."""
    removed = drop(pin for owner in owners for pin in pins.of(owner))
    for owner in owners:
        pins.tidy(owner)
    return removed
