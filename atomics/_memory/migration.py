"""Bringing a segment of an earlier layout version up to date, in place.

The file keeps its links, so its name, its id and every pin of it stay valid. The header is written
last: after a kill at any earlier point the segment is still a whole one of the old version.
"""

from __future__ import annotations

import time

from .._os import files
from .._os.native import lib
from .allocation import allocate
from .header import Header, map_payload, read_header, rewrite_header
from .kinds import Kind

# A sweep locks a segment for microseconds, so a lock that lasts this long is a holder's.
_HOLDER_PATIENCE_SECONDS = 0.25


def _exclude_holders(fd: int, cls: Kind, header: Header, label: str) -> None:
    deadline = time.monotonic() + _HOLDER_PATIENCE_SECONDS
    while not files.try_exclusive(fd, lib.AT_HOLD_BYTE):
        if time.monotonic() > deadline:
            raise ValueError(
                f"{label} has layout version {header.version} and must be migrated to version "
                f"{cls._version}, but a process on an older release of atomics holds it: "
                "stop those processes first. The object keeps its contents"
            )
        time.sleep(0.001)


def migrate(fd: int, cls: Kind, label: str, segment_id: str) -> Header:
    """Return the new header. The caller does not hold the segment yet."""
    try:
        files.lock_byte(fd, lib.AT_CHANGE_BYTE, lib.AT_EXCLUSIVE)
        header = read_header(fd, label)._replace(id=segment_id)
        if header.version == cls._version:  # Another process came first.
            return header
        _exclude_holders(fd, cls, header, label)
        size = max(cls._size(header.traits), header.payload_bytes)
        allocate(fd, header.payload_offset + size)
        payload = map_payload(fd, header._replace(payload_bytes=size), writable=True)
        old_files = cls._migrate(payload, header)
        rewrite_header(fd, cls._version, size)
        for parts in old_files:
            files.remove_below(parts)
        return header._replace(version=cls._version, payload_bytes=size)
    finally:
        files.unlock_byte(fd, lib.AT_HOLD_BYTE)
        files.unlock_byte(fd, lib.AT_CHANGE_BYTE)
