"""The folder on disk that takes what shared memory cannot spare room for."""

import os
from functools import lru_cache
from os import fsencode, readlink, symlink
from os import strerror as describe

from . import folder

__all__ = ["describe", "fsencode", "readlink", "symlink"]

# Unlike /tmp, this is on a disk on every common system, and is cleaned less eagerly.
DEFAULT = "/var/tmp"


@lru_cache(4)
def _choose(stated: str | None) -> str:
    for candidate in filter(None, (stated, DEFAULT, "/tmp")):
        usable = os.path.isdir(candidate) and os.access(candidate, os.W_OK | os.X_OK)
        if usable and os.stat(candidate).st_dev != os.stat(folder.path()).st_dev:
            return os.path.abspath(candidate)
    return DEFAULT


def temporary_folder() -> str:
    """TMPDIR, or else the system's, but not on the file system that shared memory is on."""
    return _choose(os.environ.get("TMPDIR"))


@lru_cache(1)
def shared_memory_identity() -> str:
    """Hosts and containers can share a disk without sharing their shared memory."""
    import zlib  # Only queues need it.

    status = os.stat(folder.path())
    identity = fsencode(f"{os.uname().nodename} {status.st_dev} {status.st_ino}")
    return f"{zlib.crc32(identity):08x}"


def make_parents(path: str) -> None:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
