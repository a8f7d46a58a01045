"""Taking a file's pages up front: a sparse file would turn a full folder into SIGBUS later."""

import errno
import sys

from .._os import files, folder
from .sweep import sweep


def allocate(fd: int, size: int) -> None:
    """Make the file at least this long, or raise OSError with both sizes."""
    wanted = size - files.fstat(fd).st_size
    if wanted > folder.free_bytes():
        sweep()
    if wanted > min(folder.free_bytes(), sys.maxsize):
        raise folder.no_space(size)
    try:
        files.allocate(fd, size)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise folder.no_space(size) from None
        raise
