"""Removing a segment, and what it kept, once nobody needs it.

No process is in charge: whoever lets go of something checks whether it was the last.
"""

from collections.abc import Iterable
from contextlib import suppress

from .._errors import Corrupt
from .._os import files, folder
from .._os.native import lib
from . import kinds, overflow, paths, pins
from .header import Header, read_header
from .pins import Pin
from .shared_folder import NAMES_BYTES, SharedFolder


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


def _reclaim_owner(segment_id: str, header: Header | None = None) -> tuple[bool, list[Pin]]:
    """As `reclaim`. If the segment is gone afterwards, this also gives the pins that it owned."""
    path = paths.segment_path(segment_id)
    with files.ignoring_failure, suppress(Corrupt, ValueError, ImportError):
        try:
            file = files.open_own(path, False, files.ANYONE)
        except FileNotFoundError:
            return False, pins.among(folder.filenames(), segment_id)
        with file as fd:  # The file says where its pins are, and can still be read once removed.
            header = header or read_header(fd, "")
            removed, cls = reclaim(segment_id), kinds.class_of(header.kind)
            if cls is None or cls._folders_at is None or (not removed and files.lexists(path)):
                return removed, []
            if header.version != cls._version:
                return removed, pins.among(folder.filenames(), segment_id)
            names = files.pread(fd, NAMES_BYTES, header.payload_offset + cls._folders_at)
            is_named = len(names) == NAMES_BYTES and any(names)
            return removed, _all_of(SharedFolder(segment_id, names)) if is_named else []
    return reclaim(segment_id), []  # A sweep will find any pins.


def _all_of(home: pins.Folder) -> list[Pin]:
    home.tidy()
    return pins.inside(home)


def let_go(header: Header) -> None:
    """Call this on ceasing to hold or name a segment. It is safe to repeat."""
    expire(header)
    if (cls := kinds.class_of(header.kind)) is None or cls._folders_at is None:
        reclaim(header.id)
        return
    with files.ignoring_failure:  # A sweep will finish the work.
        if owned := _reclaim_owner(header.id, header)[1]:
            drop(owned)


def _drop_each(waiting: list[Pin], removed: list[str]) -> None:
    """A pin leaves the list only when it has been dealt with, and each step is safe to repeat."""
    while waiting:
        pin = waiting[-1]
        inner: list[Pin] = []
        if pin.target == overflow.TARGET:
            overflow.remove_folder(pin)
        if files.remove_below(pin.parts):
            removed.append(pin.filename)
        if pin.target not in ("", pins.MESSAGE, pins.PART, overflow.TARGET):
            removed += expire_file(paths.segment_path(pin.target))
            was_last, inner = _reclaim_owner(pin.target)
            if was_last:
                removed.append(paths.SEGMENT + pin.target)
        # A pin that cannot be removed must not lead back to itself.
        waiting[-1:] = [] if files.can_reach(pin.path) else inner


def drop(doomed: Iterable[Pin]) -> list[str]:
    """Remove these pins and whatever only they kept; return the files removed."""
    removed: list[str] = []
    waiting = list(doomed)
    try:
        _drop_each(waiting, removed)
    finally:  # After a Ctrl-C nothing else would lead to what these pins kept.
        _drop_each(waiting, removed)
    return removed


def drop_pins(home: pins.Folder) -> None:
    drop(_all_of(home))
