"""The names of our files. Each is a hard link to a segment, and the links say who needs it:

    atomics.seg.<id>                     every segment; removed when it is the last link and unheld
    atomics.name.<name>                  until unlink()
    atomics.pins.<owner>/<nonce>.<id>    while a reference is on its way: see pins.py
    atomics.folder.<owner>.<tag>/...     the same, if the owner is a segment: see shared_folder.py

A process holds a segment by a shared lock on its first byte. The lock lasts as long as the mapping,
and is dropped by the kernel at death. It needs an open descriptor only where mappings keep no lock.
"""

import errno
from typing import Any

from .._os import files, folder
from .._os.native import ffi, lib


def _text(characters: Any) -> str:
    return str(ffi.string(characters), "ascii")


SEGMENT = _text(lib.at_segment_prefix)
NAME = _text(lib.at_name_prefix)
PINS = "atomics.pins."
FOLDER = "atomics.folder."
VERSION_1_PIN = "atomics.pin."  # followed by <owner>.<nonce>.<id>
ROSTER = ".atomics.roster."  # followed by a uid; see csrc/core/segment/token.h
TOKEN = ".atomics.token."
PROBE = ".atomics.probe."  # See csrc/os/folder.c.

NONCE_DIGITS = 16
MAX_NAME_BYTES: int = lib.AT_MAX_NAME_BYTES


def path_of(filename: str) -> str:
    return f"{folder.path()}/{filename}"


def new_segment_nonce() -> int:
    """It has the maker's uid, which tells root the files of its children from planted ones."""
    return files.geteuid() << 32 | files.new_nonce() & 0xFFFFFFFF


def maker_of(segment_id: str) -> int | None:
    """Releases up to 0.2 have a random number here."""
    try:
        return int(segment_id[:8], 16)
    except ValueError:
        return None


def segment_id(nonce: int, inode: int) -> str:
    text = ffi.new("char[]", lib.AT_SEGMENT_ID_BYTES)
    lib.at_segment_id(text, nonce, inode)
    return _text(text)


def segment_path(segment_id: str) -> str:
    return f"{folder.path()}/{SEGMENT}{segment_id}"


def folder_stem(segment_id: str) -> str:
    return path_of(FOLDER + segment_id)


def unfinished_path(nonce: int) -> str:
    """Where a segment is made. If its creator dies, it is reclaimed like any unheld segment."""
    return segment_path(f"{nonce:016x}")


def is_unfinished(filename: str) -> bool:
    return filename.startswith(SEGMENT) and len(filename) == len(SEGMENT) + NONCE_DIGITS


def name_path(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    if not files.is_name(name):
        raise ValueError(f"a name is 1 to {MAX_NAME_BYTES} bytes without '/' or NUL, not {name!r}")
    return f"{folder.path()}/{NAME}{name}"


def with_prefix(prefix: str, filenames: list[str]) -> list[str]:
    """What follows the prefix in those of the names that have it."""
    return [filename[len(prefix) :] for filename in filenames if filename.startswith(prefix)]


def no_such_name(name: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, f"no shared object is named {name!r}")
