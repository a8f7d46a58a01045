"""Removing a segment, and what it kept, once nobody needs it.

No process is in charge: whoever lets go of something checks whether it was the last.
"""

from collections.abc import Iterable
from contextlib import suppress

from .._errors import Corrupt
from .._os import files
from .._os.native import lib
from . import overflow, paths, pins
from .header import Header, read_header
from .pins import Pin


def reclaim(segment_id: str) -> bool:
    """Remove the segment unless it is held, named or pinned."""
    return files.reclaim(paths.segment_path(segment_id))


def expire(header: Header) -> int:
    """Free the name of an object that was made with persist=False, unless it is held or pinned.

    Returns one of the core's AT_NAME_ outcomes.
    """
    if header.transient_name is not None:
        with files.ignoring_failure:
            path = paths.name_path(header.transient_name)
            return files.remove_name(path, paths.segment_path(header.id), only_if_unused=True)
    return int(lib.AT_NAME_HELD)


def expire_file(path: str) -> list[str]:
    """As `expire`, for a file whose header has not been read. Returns the files removed."""
    with files.ignoring_failure, suppress(Corrupt, ValueError), files.open_own(path) as fd:
        if not files.is_held(fd) and expire(header := read_header(fd, "")) == lib.AT_NAME_REMOVED:
            return [f"{paths.NAME}{header.transient_name}"]
    return []


def let_go(header: Header) -> None:
    """Call this on ceasing to hold or name a segment. It is safe to repeat."""
    expire(header)
    reclaim(header.id)
    if pins.owner_is_gone(header.id):
        with files.ignoring_failure:  # A sweep will finish the work.
            drop_pins(header.id)


def _drop_each(waiting: list[Pin], removed: list[str]) -> None:
    """A pin leaves the list only when it has been dealt with, and each step is safe to repeat."""
    while waiting:
        pin, inner = waiting[-1], []
        if pin.target == overflow.TARGET:
            overflow.remove_folder(paths.path_of(pin.filename))
        if files.remove(paths.path_of(pin.filename)):
            removed.append(pin.filename)
        pins.tidy(pin.owner)
        if pin.target not in (pins.MESSAGE, overflow.TARGET):
            removed += expire_file(paths.segment_path(pin.target))
            if reclaim(pin.target):
                removed.append(paths.SEGMENT + pin.target)
            if pins.owner_is_gone(pin.target):
                inner = pins.of(pin.target)
        waiting[-1:] = inner


def drop(doomed: Iterable[Pin]) -> list[str]:
    """Remove these pins and whatever only they kept; return the files removed."""
    removed: list[str] = []
    waiting = list(doomed)
    try:
        _drop_each(waiting, removed)
    finally:  # After a Ctrl-C nothing else would lead to what these pins kept.
        _drop_each(waiting, removed)
    return removed


def drop_pins(*owners: str) -> list[str]:
    """Remove these owners' pins and whatever only they kept; return the files removed."""
    removed = drop(pin for owner in owners for pin in pins.of(owner))
    for owner in owners:
        pins.tidy(owner)
    return removed
