"""Our files in /dev/shm. Each is a hard link to a segment, and the links say who needs it:

    atomics.seg.<id>                   every segment; removed when it is the last link and unheld
    atomics.name.<name>                until unlink()
    atomics.pin.<owner>.<nonce>.<id>   while a reference is on its way; the owner is a process
                                       (p<token>) or a channel (its id), and goes with it

A process holds a segment by a shared lock on its first byte. The lock lasts as long as the mapping,
needs no open descriptor, and is dropped by the kernel at death.
"""

import errno
import os
import stat
from typing import NamedTuple

from .native import checked, lib, own_token

DIRECTORY = "/dev/shm"
SEGMENT = "atomics.seg."
NAME = "atomics.name."
PIN = "atomics.pin."
SPILL = "message"  # in place of a pin's id: the file is one large message of a queue

HOLD_BYTE = 0
UNLINK_BYTE = 1

MAX_NAME_BYTES = 200  # leaves room for the prefix in a file name of 255


def path_of(filename: str) -> str:
    return f"{DIRECTORY}/{filename}"


def segment_path(segment_id: str) -> str:
    return f"{DIRECTORY}/{SEGMENT}{segment_id}"


def pin_path(owner: str, nonce: int, segment_id: str) -> str:
    return f"{DIRECTORY}/{PIN}{owner}.{nonce:x}.{segment_id}"


def name_path(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    if "/" in name or "\0" in name or not 0 < len(os.fsencode(name)) <= MAX_NAME_BYTES:
        raise ValueError(f"a name is 1 to {MAX_NAME_BYTES} bytes without '/' or NUL, not {name!r}")
    return f"{DIRECTORY}/{NAME}{name}"


def this_process() -> str:
    """This process as the owner of a pin."""
    return f"p{own_token():x}"


def new_nonce() -> int:
    return int.from_bytes(os.urandom(8)) | 1  # never false


def listing(prefix: str | tuple[str, ...]) -> list[str]:
    return [filename for filename in os.listdir(DIRECTORY) if filename.startswith(prefix)]


class Pin(NamedTuple):
    filename: str
    owner: str
    target: str


def pins() -> list[Pin]:
    return [Pin(each, each.split(".")[2], each.rpartition(".")[2]) for each in listing(PIN)]


def _require_own(path: str, status: os.stat_result) -> None:
    if status.st_uid != os.geteuid():
        problem = f"another user (uid {status.st_uid}) owns this file"
    elif not stat.S_ISREG(status.st_mode):
        problem = "this is not a regular file, so atomics did not make it"
    else:
        return
    raise PermissionError(errno.EACCES, problem, path) from None


def open_own(path: str, flags: int = os.O_RDWR) -> int:
    """Open a file that must be ours: anyone can plant one in /dev/shm."""
    try:
        fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno != errno.ENOENT:
            _require_own(path, os.lstat(path))  # which names the cause better
        raise
    try:
        _require_own(path, os.fstat(fd))
    except BaseException:
        os.close(fd)
        raise
    return fd


def open_nameless() -> int:
    """A new file that nobody can see, and that vanishes if we die before `link`."""
    fd = os.open(DIRECTORY, os.O_TMPFILE | os.O_RDWR, 0o600)
    os.fchmod(fd, 0o600)  # whatever the umask
    return fd


def link(fd: int, path: str) -> None:
    # Any dir_fd makes Python call linkat, which follows the /proc link where link() does not.
    os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd, follow_symlinks=True)


def remove(path: str) -> bool:
    """False if the file was already gone, or is another user's."""
    try:
        os.unlink(path)
    except (FileNotFoundError, PermissionError):
        return False
    return True


def lock_byte(fd: int, offset: int, mode: int) -> None:
    while (result := lib.at_os_lock_byte(fd, offset, mode, True)) == -errno.EINTR:
        pass
    checked(result)


def free_bytes() -> float:
    usage = os.statvfs(DIRECTORY)
    return usage.f_bavail * usage.f_frsize if usage.f_blocks else float("inf")


def total_bytes() -> float:
    usage = os.statvfs(DIRECTORY)
    return usage.f_blocks * usage.f_frsize or float("inf")


def no_space(wanted: int) -> OSError:
    return OSError(
        errno.ENOSPC,
        f"{wanted} bytes of shared memory are wanted and {DIRECTORY} has {free_bytes()} free: "
        f"enlarge it (docker run --shm-size, or mount -o remount,size=... {DIRECTORY}), "
        "or see what fills it with python -m atomics ls",
    )


def no_such_name(name: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, f"no shared object is named {name!r}")
