"""Finding, giving and freeing the names of segments."""

import errno
from collections.abc import Callable
from contextlib import suppress

from .._os import files, folder
from .._os.native import lib
from . import paths, reclaim, sweep
from .creation import Specification, create
from .header import Header
from .segments import Segment, attach


def by_name(name: str, check: Callable[[Header], None]) -> Segment:
    """Attach, unless `check` raises. An object that is refused is left as it was."""
    path = paths.name_path(name)

    def accept(header: Header) -> Header:
        if _has_expired(header):
            raise FileNotFoundError(errno.ENOENT, "the name has expired", path)
        check(header)
        return header

    while True:
        try:
            return attach(path, repr(name), accept)
        except FileNotFoundError:
            if not files.lexists(path):  # Otherwise the name has just passed to another object.
                raise paths.no_such_name(name) from None


def _has_expired(header: Header) -> bool:
    """The last holder of a name that does not persist may have been killed."""
    if (outcome := reclaim.expire(header)) == lib.AT_NAME_PINNED:
        sweep.sweep()  # The owners of those pins may be dead too.
        outcome = reclaim.expire(header)
    if outcome == lib.AT_NAME_REMOVED:
        reclaim.let_go(header)
    return bool(outcome == lib.AT_NAME_REMOVED)


def create_or_attach(
    name: str, spec: Specification, persist: bool, check: Callable[[Header], None]
) -> tuple[Segment, bool]:
    """The segment, and whether this call made it. A name appears only on a finished segment."""
    path = paths.name_path(name)
    with suppress(FileNotFoundError):
        return by_name(name, check), False
    try:
        segment = create(spec, None if persist else name)  # This may use up what fills it.
    except OSError as error:
        if error.errno == errno.ENOSPC:  # A rival may have taken both the room and the name.
            with suppress(FileNotFoundError):
                return by_name(name, check), False
        raise
    try:
        while not _give_name(segment.header.id, path):
            with suppress(FileNotFoundError):
                return by_name(name, check), False
        return segment, True
    finally:
        del segment  # Otherwise a traceback would keep its memory.


def _give_name(segment_id: str, path: str) -> bool:
    """False if the name is taken."""
    try:
        files.link(paths.segment_path(segment_id), path)
    except FileExistsError:
        return False
    except OSError as error:
        raise folder.explained(error) from None
    return True


def unlink(name: str, header: Header) -> None:
    """Free the name, if it is still this segment's."""
    try:
        files.remove_name(paths.name_path(name), paths.segment_path(header.id), False)
    finally:
        reclaim.let_go(header)
