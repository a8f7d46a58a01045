"""Files in a folder that other users can write to, and locks on their bytes."""

import errno
import os
import stat
from contextlib import suppress
from os import fstat, geteuid, link, lstat, pread, pwrite, rename
from os import stat_result as Status
from types import TracebackType
from typing import Any

from .greenlets import sleep_without_switching
from .native import checked, core, ffi, lib

__all__ = ["Status", "fstat", "geteuid", "link", "lstat", "pread", "pwrite", "rename"]

_FILE_MODE, _FOLDER_MODE = 0o600, 0o700
_RETRY_SECONDS = 0.0002
_FROM_HERE = -100  # AT_FDCWD
_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY

# In place of a file's maker, this lets root open what any user has made.
ANYONE = -1

# A path in pieces: one that starts at the root, and then the names below it. No piece but the first
# may be trusted not to be a symbolic link. An empty last name stands for an empty folder.
Parts = tuple[str, ...]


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


def is_name(name: str) -> bool:
    encoded = os.fsencode(name)
    return bool(lib.at_is_name(encoded, len(encoded)))


def _require_own(path: str, status: Status, maker: int | None = None) -> None:
    user = geteuid()
    if status.st_uid not in (user, maker) and (user, maker) != (0, ANYONE):
        problem = f"another user (uid {status.st_uid}) owns this file"
    elif not stat.S_ISREG(status.st_mode):
        problem = "this is not a regular file, so atomics did not make it"
    else:
        return
    raise PermissionError(errno.EACCES, problem, path) from None


def open_own(path: str, writable: bool = True, maker: int | None = None) -> core.Descriptor:
    """Open a file that must be ours, or its known maker's: anyone can plant one in /dev/shm."""
    try:
        file = core.Descriptor(path, os.O_RDWR if writable else os.O_RDONLY)
    except OSError as error:
        if error.errno not in (None, errno.ENOENT, errno.EMFILE, errno.ENFILE):
            _require_own(path, lstat(path))  # This names the cause better.
        raise
    try:
        _require_own(path, fstat(file.fileno()), maker)
    except BaseException:
        file.__exit__()
        raise
    return file


def open_hidden(path: str, writable: bool = True) -> core.Descriptor:
    """Open a file in a hidden folder, which any holder of its object may have made."""
    return core.Descriptor(path, os.O_RDWR if writable else os.O_RDONLY)


def map_privately(path: str, maker: int | None) -> Any:
    """A writable mapping whose writes stay in this process. It does not hold the file."""
    import mmap  # Few processes need it.

    with open_own(path, False, maker) as fd:
        return mmap.mmap(fd, 0, access=mmap.ACCESS_COPY)


def is_own(path: str) -> bool:
    return lstat(path).st_uid == geteuid()


def create(path: str) -> core.Descriptor:
    """Create a file that must not exist. `make_private` completes its mode."""
    return core.Descriptor(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)


def make_private(fd: int) -> Status:
    """Undo what the umask took from a new file's mode, and return the file's status."""
    status = fstat(fd)
    if stat.S_IMODE(status.st_mode) != _FILE_MODE:
        os.fchmod(fd, _FILE_MODE)
    return status


def allocate(fd: int, start: int, end: int) -> None:
    checked(lib.at_os_allocate(fd, start, end))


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
        sleep_without_switching(_RETRY_SECONDS)
    if outcome < 0:
        _require_own(path, lstat(path))  # This names the cause better.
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


def can_reach(path: str) -> bool:
    """False if it is missing, or another user's file is in its way."""
    try:
        lstat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP):
            return False
        raise
    return True


def ensure_own_folder(path: str) -> bool:
    """False if another user's file, or one that is no folder, has the name."""
    with suppress(FileExistsError):
        os.mkdir(path, _FOLDER_MODE)
    status = lstat(path)
    if status.st_uid != geteuid() or not stat.S_ISDIR(status.st_mode):
        return False
    if status.st_mode & _FOLDER_MODE != _FOLDER_MODE:
        os.chmod(path, _FOLDER_MODE)
    return True


def _open_new_folder(path: str) -> core.Descriptor:
    with suppress(PermissionError):
        return core.Descriptor(path, _AS_FOLDER)
    os.chmod(path, _FOLDER_MODE)  # The umask has shut out even its owner.
    return core.Descriptor(path, _AS_FOLDER)


def make_hidden_folder(outer: str, inner: str) -> bool:
    """Make a folder in one that others cannot list. False if someone has removed that meanwhile."""
    os.mkdir(outer, _FOLDER_MODE)
    with suppress(FileNotFoundError, NotADirectoryError), _open_new_folder(outer) as fd:
        if fstat(fd).st_uid != geteuid():
            raise PermissionError(errno.EACCES, "a new folder belongs to another user", outer)
        os.fchmod(fd, 0o711)
        os.mkdir(inner, _FOLDER_MODE, dir_fd=fd)
        os.chmod(inner, 0o777 if lib.at_os_was_root() else _FOLDER_MODE, dir_fd=fd)
        return True
    return False


def share_with_holders(path: str) -> None:
    """Open a file that is bound for a hidden folder to holders that will have dropped root."""
    if lib.at_os_was_root():
        with open_own(path) as fd:
            os.fchmod(fd, 0o666)


def list_if_there(path: str) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return os.listdir(path)
    return []


def _list_below(parts: Parts, parent: int) -> list[Parts]:
    with (
        suppress(FileNotFoundError, NotADirectoryError, PermissionError),
        core.Descriptor(parts[-1], _AS_FOLDER, parent) as fd,
    ):
        if geteuid() not in (0, fstat(fd).st_uid):
            return []
        found: list[Parts] = []
        for entry in [*os.scandir(fd)]:
            if not entry.is_dir(follow_symlinks=False):
                found.append((*parts, entry.name))
            elif len(parts) == 1:
                found += _list_below((*parts, entry.name), fd)
        return found or [(*parts, "")]
    return []


def list_below(path: str) -> list[Parts]:
    """The files in a folder and in its folders. Only root sees into those of other users."""
    return _list_below((path,), _FROM_HERE)


def remove_below(parts: Parts, parent: int = _FROM_HERE) -> bool:
    """Remove a file, and the folders that this empties, without following a symbolic link."""
    removed = False
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        if len(parts) == 1:
            os.unlink(parts[0], dir_fd=parent)
            return True
        with core.Descriptor(parts[0], os.O_PATH | os.O_DIRECTORY, parent) as fd:
            removed = remove_below(parts[1:], fd)
        with ignoring_failure:
            os.rmdir(parts[0], dir_fd=parent)
    return removed


def remove_folder_if_empty(path: str) -> None:
    with ignoring_failure:
        os.rmdir(path)


def lock_byte(fd: int, offset: int, mode: int) -> None:
    """Wait for the lock, and handle signals meanwhile."""
    while (result := lib.at_os_lock_byte(fd, offset, mode, True)) == -errno.EINTR:
        pass
    checked(result)


def hold(fd: int, path: str, segment: str) -> bool:
    """Call at_hold, and handle signals meanwhile. False if the file has gone."""
    while (result := lib.at_hold(fd, os.fsencode(path), os.fsencode(segment))) == -errno.EINTR:
        pass
    return result != -errno.ENOENT and checked(result) >= 0


def try_exclusive(fd: int, offset: int) -> bool:
    return bool(lib.at_os_lock_byte(fd, offset, lib.AT_EXCLUSIVE, False) >= 0)


def unlock_byte(fd: int, offset: int) -> None:
    """Closing the file would not unlock it if another thread has just forked."""
    lib.at_os_lock_byte(fd, offset, lib.AT_UNLOCKED, False)


def is_held(fd: int) -> bool:
    return bool(checked(lib.at_os_byte_is_locked(fd, lib.AT_HOLD_BYTE)))
