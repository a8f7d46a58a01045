"""Taking a file's pages up front: a sparse file would turn a full folder into SIGBUS later."""

import errno
import sys

from .._os import files, room
from .sweep import sweep

# Others may be allocating under the same memory limit, so the room is measured after each piece.
_PIECE_BYTES = 16 << 20


def require_room(wanted: int, size: int) -> None:
    """Raise unless there is room for the `wanted` bytes that a file of this size still lacks."""
    if not room.can_take(wanted):
        sweep()
        if not room.can_take(wanted):
            raise room.no_space(size)


def allocate(fd: int, size: int) -> None:
    """Make the file at least this long, or raise OSError with both sizes."""
    if size > sys.maxsize:
        raise room.no_space(size)
    try:
        for start in range(files.fstat(fd).st_size, size, _PIECE_BYTES):
            require_room(size - start, size)
            files.allocate(fd, start, min(start + _PIECE_BYTES, size))
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise room.no_space(size) from None
        raise
