"""One descriptor that is kept in reserve. A server runs out of them when it is busiest."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from .files import Status, ignoring_failure
from .native import checked, lib

T = TypeVar("T")

_spare: list[tuple[int, Status]] = []


def keep_one() -> None:
    if not _spare:
        with ignoring_failure:
            # Each of these has an inode of its own, which shows whether it is still ours.
            _spare.append((fd := checked(lib.at_os_open_spare()), os.fstat(fd)))


def _give_up() -> bool:
    """A program may have closed its descriptors in bulk, and have used the number again."""
    with ignoring_failure, suppress(IndexError):
        fd, status = _spare.pop()
        if os.path.samestat(status, os.fstat(fd)):
            os.close(fd)
            return True
    return False


def with_spare_descriptor(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that is safe to repeat, and that has one file open at a time."""
    try:
        return function(*arguments)
    except OSError as error:
        if error.errno != errno.EMFILE or not _give_up():
            raise
        return function(*arguments)
    finally:
        keep_one()
