"""The folder of all segments and of the liveness locks: ATOMICS_DIR, or else /dev/shm."""

import errno
import os
from functools import cache

from .._errors import is_from_signal_handler
from .native import checked, core, ffi, lib

VARIABLE = "ATOMICS_DIR"
DEFAULT = "/dev/shm"
# Processes that have different folders share nothing, though their objects have the same names.
HOW_TO_MOVE = f"stop every process that shares the objects, and set {VARIABLE} for all of them"

# These say that the process lacks descriptors or memory, which is no folder's fault.
SHORTAGES = errno.EMFILE, errno.ENFILE, errno.ENOMEM
REFUSALS = errno.EACCES, errno.EPERM

_FAULTS = {
    lib.AT_FOLDER_NO_FILES: "no file can be made there",
    lib.AT_FOLDER_NO_LINKS: "it has no hard links",
    lib.AT_FOLDER_NO_LOCKS: "it has no working file locks",
    lib.AT_FOLDER_NO_MAPPINGS: "its files cannot be mapped",
    lib.AT_FOLDER_COPIES_ON_WRITE: (
        "its file system copies on write, so a full disk would kill whoever next changes an object"
    ),
}

# This is what tmpfs adds to a directory's size for each file. Disks add about as much.
_BYTES_PER_ENTRY = 20
_LISTED_PER_FILE_SWEPT = 1000


@cache
def path() -> str:
    """The folder is fixed at first use, for this process and those forked from it."""
    stated = os.environ.get(VARIABLE)
    folder = os.path.abspath(stated or DEFAULT)
    try:
        os.stat(f"{folder}/.")
        checked(lib.at_os_use_folder(os.fsencode(folder)))
    except OSError as error:
        raise explained(error, folder) from None
    if stated and not os.path.isabs(stated):  # A child may start in another directory.
        os.environ[VARIABLE] = folder
    return folder


def _unfit(number: int, reason: str, folder: str) -> OSError:
    subject = f"{VARIABLE}={folder}" if os.environ.get(VARIABLE) else folder
    if number in REFUSALS and os.geteuid():
        return PermissionError(
            number,
            f"{subject} cannot hold the shared objects of uid {os.geteuid()} ({reason}): let that "
            f"user write to it, or else {HOW_TO_MOVE}",
        )
    return OSError(
        number,
        f"{subject} cannot hold shared objects ({reason}). They need a writable folder on a local "
        f"file system, ideally a tmpfs: {HOW_TO_MOVE}",
    )


def explained(error: OSError, folder: str | None = None) -> OSError:
    """The error to raise when a system call fails while something is made in the folder."""
    # These are not the folder's fault.
    if is_from_signal_handler(error) or error.errno in (*SHORTAGES, errno.ENOSPC):
        return error
    return _unfit(error.errno or 0, str(error.strerror), folder or path())


@cache
def require_fit() -> None:
    """Raise unless objects that are made in the folder would keep every promise."""
    path()
    if (fault := lib.at_os_examine_folder()) == lib.AT_FOLDER_FINE:
        return
    if (number := ffi.errno) in SHORTAGES:
        raise OSError(number, os.strerror(number))
    detail = "" if number == errno.ENOTSUP else f": {os.strerror(number)}"
    raise _unfit(number, _FAULTS[fault] + detail, path())


def opened() -> core.Descriptor:
    return core.Descriptor(f"{path()}/.", os.O_RDONLY)


def own_token() -> int:
    """What shows other processes that this one lives."""
    path()
    if token := int(lib.at_token_take()):
        return token
    raise explained(OSError(ffi.errno, os.strerror(ffi.errno)))


def token_if_taken() -> int:
    return int(lib.at_token_peek())


def token_lives(token: int) -> bool:
    path()
    return bool(lib.at_token_alive(token))


def filenames() -> list[str]:
    return os.listdir(path())


def estimate_files(affordable: float) -> int:
    """About how many files it has, for less than it costs to sweep `affordable` files.

    Some sandboxes always say none.
    """
    by_size = os.stat(path()).st_size // _BYTES_PER_ENTRY
    is_worth_counting = affordable <= by_size < affordable * _LISTED_PER_FILE_SWEPT
    # On a disk, a directory stays as large as it has ever been.
    if is_worth_counting and not lib.at_os_is_in_memory(os.fsencode(path())):
        return len(filenames())
    return by_size
