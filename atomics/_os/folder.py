"""The folder of all segments and of the liveness locks: ATOMICS_DIR, or else /dev/shm."""

import errno
import math
import os
from functools import cache

from .native import checked, ffi, lib

VARIABLE = "ATOMICS_DIR"
DEFAULT = "/dev/shm"

# This is what tmpfs adds to a directory's size for each file. Disks add about as much.
_BYTES_PER_ENTRY = 20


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


def explained(error: OSError, folder: str | None = None) -> OSError:
    """The error to raise when a system call fails while something is made in the folder."""
    # An error without a number came from a signal handler. The others are not the folder's fault.
    if error.errno in (None, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC):
        return error
    folder = folder or path()
    subject = f"{VARIABLE}={folder}" if os.environ.get(VARIABLE) else folder
    return OSError(
        error.errno,
        f"{subject} cannot hold shared objects ({error.strerror}): set {VARIABLE} to a writable "
        "folder on a local file system with hard links, locks and mappings, ideally a tmpfs",
    )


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


def estimate_files() -> int:
    """About how many files it has, without listing them. Some sandboxes always say none."""
    return os.stat(path()).st_size // _BYTES_PER_ENTRY


def free_bytes() -> float:
    usage = os.statvfs(path())
    return usage.f_bavail * usage.f_frsize if usage.f_blocks else math.inf


def total_bytes() -> float:
    usage = os.statvfs(path())
    return usage.f_blocks * usage.f_frsize or math.inf


def no_space(wanted: int) -> OSError:
    return OSError(
        errno.ENOSPC,
        f"{wanted} bytes of shared memory are wanted and {path()} has {free_bytes()} free: "
        f"enlarge it (docker run --shm-size, or mount -o remount,size=... {path()}), "
        f"set {VARIABLE} to another folder, or see what fills it with python -m atomics ls",
    )
