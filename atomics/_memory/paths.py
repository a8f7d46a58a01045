"""The names of our files. Each is a hard link to a segment, and the links say who needs it:

    atomics.seg.<id>                     every segment; removed when it is the last link and unheld
    atomics.name.<name>                  until unlink()
    atomics.pins.<owner>/<nonce>.<id>    while a reference is on its way: see pins.py

A process holds a segment by a shared lock on its first byte. The lock lasts as long as the mapping,
needs no open descriptor, and is dropped by the kernel at death.
"""

import errno

from .._os import files, folder

SEGMENT = "atomics.seg."
NAME = "atomics.name."
PINS = "atomics.pins."
VERSION_1_PIN = "atomics.pin."  # followed by <owner>.<nonce>.<id>
ROSTER = ".atomics.roster."  # followed by a uid; see csrc/core/token.h

NONCE_DIGITS = 16
MAX_NAME_BYTES = 200  # This leaves room for the prefix in a file name of 255.


def path_of(filename: str) -> str:
    return f"{folder.path()}/{filename}"


def segment_id(nonce: int, inode: int) -> str:
    """The inode tells a copied file from its original."""
    return f"{nonce:016x}{inode:x}"


def segment_path(segment_id: str) -> str:
    return f"{folder.path()}/{SEGMENT}{segment_id}"


def unfinished_path(nonce: int) -> str:
    """Where a segment is made. If its creator dies, it is reclaimed like any unheld segment."""
    return segment_path(f"{nonce:016x}")


def is_unfinished(filename: str) -> bool:
    return filename.startswith(SEGMENT) and len(filename) == len(SEGMENT) + NONCE_DIGITS


def name_path(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    if "/" in name or "\0" in name or not 0 < files.filename_bytes(name) <= MAX_NAME_BYTES:
        raise ValueError(f"a name is 1 to {MAX_NAME_BYTES} bytes without '/' or NUL, not {name!r}")
    return f"{folder.path()}/{NAME}{name}"


def with_prefix(prefix: str, filenames: list[str]) -> list[str]:
    """What follows the prefix in those of the names that have it."""
    return [filename[len(prefix) :] for filename in filenames if filename.startswith(prefix)]


def no_such_name(name: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, f"no shared object is named {name!r}")
