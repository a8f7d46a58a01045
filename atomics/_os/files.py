"""Files in a folder that other users can write to, and locks on their bytes."""

import errno
import os
import stat
import time
from contextlib import suppress
from os import fstat, link, lstat, pread, pwrite, rename
from os import stat_result as Status
from types import TracebackType

from .native import checked, core, ffi, lib

__all__ = ["Status", "fstat", "link", "lstat", "pread", "pwrite", "rename"]

_FILE_MODE, _FOLDER_MODE = 0o600, 0o700
_RETRY_SECONDS = 0.0002


class IgnoringFailure:
    """As suppress(OSError), but a signal handler's TimeoutError, which has no errno, passes."""

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        return isinstance(error, OSError) and error.errno is not None


ignoring_failure = IgnoringFailure()


def new_nonce() -> int:
    """Return 64 random bits that are never all zero."""
    return int.from_bytes(os.urandom(8)) | 1


def filename_bytes(name: str) -> int:
    return len(os.fsencode(name))


def _require_own(path: str, status: Status, kind: int) -> None:
    if status.st_uid != os.geteuid():
        problem = f"another user (uid {status.st_uid}) owns this file"
    elif stat.S_IFMT(status.st_mode) != kind:
        wanted = "a regular file" if kind == stat.S_IFREG else "a folder"
        problem = f"this is not {wanted}, so atomics did not make it"
    else:
        return
    raise PermissionError(errno.EACCES, problem, path) from None


def _open_checked(path: str, flags: int, kind: int) -> core.Descriptor:
    try:
        file = core.Descriptor(path, flags)
    except OSError as error:
        if error.errno not in (None, errno.ENOENT):
            _require_own(path, lstat(path), kind)  # This names the cause better.
        raise
    try:
        _require_own(path, fstat(file.fileno()), kind)
    except BaseException:
        file.__exit__()
        raise
    return file


def open_own(path: str, writable: bool = True) -> core.Descriptor:
    """Open a file that must be ours: anyone can plant one in /dev/shm."""
    return _open_checked(path, os.O_RDWR if writable else os.O_RDONLY, stat.S_IFREG)


def create(path: str) -> core.Descriptor:
    """Create a file that must not exist. `make_private` completes its mode."""
    return core.Descriptor(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)


def make_private(fd: int) -> Status:
    """Undo what the umask took from a new file's mode, and return the file's status."""
    status = fstat(fd)
    if stat.S_IMODE(status.st_mode) != _FILE_MODE:
        os.fchmod(fd, _FILE_MODE)
    return status


def allocate(fd: int, size: int) -> None:
    checked(lib.at_os_allocate(fd, size))


def remove(path: str) -> bool:
    """False if the file was already gone, or is another user's."""
    try:
        os.unlink(path)
    except (FileNotFoundError, PermissionError):
        return False
    return True


def reclaim(path: str) -> bool:
    """Remove the file if it has no other link and no holder."""
    return bool(lib.at_reclaim(os.fsencode(path)))


def remove_name(path: str, segment: str | None, only_if_unused: bool) -> int:
    """Return what at_remove_name found, once nobody else is changing the file."""
    arguments = os.fsencode(path), os.fsencode(segment) if segment else ffi.NULL, only_if_unused
    while (outcome := lib.at_remove_name(*arguments)) == lib.AT_NAME_BUSY:
        time.sleep(_RETRY_SECONDS)
    if outcome < 0:
        _require_own(path, lstat(path), stat.S_IFREG)  # This names the cause better.
    return checked(outcome)


def lexists(path: str) -> bool:
    """os.path.lexists would answer False to a signal handler's TimeoutError."""
    try:
        lstat(path)
    except FileNotFoundError:
        return False
    return True


def is_at(path: str, status: Status) -> bool:
    """Whether the path still leads to the file that has this status."""
    try:
        return os.path.samestat(status, lstat(path))
    except FileNotFoundError:
        return False


def ensure_own_folder(path: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(path, _FOLDER_MODE)
    status = lstat(path)
    _require_own(path, status, stat.S_IFDIR)
    if status.st_mode & _FOLDER_MODE != _FOLDER_MODE:
        os.chmod(path, _FOLDER_MODE)


def list_own_folder(path: str) -> list[str]:
    """Nothing if the folder is missing, or is not ours."""
    with (
        suppress(FileNotFoundError, PermissionError),
        _open_checked(path, os.O_RDONLY, stat.S_IFDIR) as fd,
    ):
        return os.listdir(fd)
    return []


def remove_folder_if_empty(path: str) -> None:
    with ignoring_failure:
        os.rmdir(path)


def lock_byte(fd: int, offset: int, mode: int) -> None:
    """Wait for the lock, and handle signals meanwhile."""
    while (result := lib.at_os_lock_byte(fd, offset, mode, True)) == -errno.EINTR:
        pass
    checked(result)


def try_exclusive(fd: int, offset: int) -> bool:
    return bool(lib.at_os_lock_byte(fd, offset, lib.AT_EXCLUSIVE, False) >= 0)


def unlock_byte(fd: int, offset: int) -> None:
    """Closing the file would not unlock it if another thread has just forked."""
    lib.at_os_lock_byte(fd, offset, lib.AT_UNLOCKED, False)


def is_held(fd: int) -> bool:
    return bool(checked(lib.at_os_byte_is_locked(fd, lib.AT_HOLD_BYTE)))
