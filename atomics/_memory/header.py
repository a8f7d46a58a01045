"""The header of a segment, which says what lies behind it."""

import json
import os
from typing import Any, NamedTuple

from .._errors import Corrupt
from .._os import files
from .._os.native import LAYOUT, core, ffi, lib

Traits = dict[str, Any]


class Header(NamedTuple):
    id: str
    kind: str
    traits: Traits
    payload_offset: int
    payload_bytes: int

    @property
    def owns_pins(self) -> bool:
        return self.kind == "Queue"


def new_header(kind: str, traits: Traits, payload_bytes: int) -> bytearray:
    description = json.dumps([files.new_nonce(), kind, traits]).encode()
    header = bytearray(lib.at_header_bytes(len(description)))
    size = min(payload_bytes, 2**63)  # more is refused when it is allocated
    lib.at_header_write(ffi.from_buffer(header), description, len(description), size)
    return header


def read_header(fd: int, label: str) -> Header:
    status = os.fstat(fd)
    view = ffi.new("at_header_view *")
    content = core.Memory(fd, status.st_size, False, None) if status.st_size else b""
    outcome = lib.at_header_read(ffi.from_buffer(content), status.st_size, view)
    if outcome == lib.AT_MISMATCH:
        raise ValueError(
            f"{label} has layout version {view.version}, "
            f"and this release of atomics uses version {LAYOUT.version}"
        )
    if outcome != lib.AT_OK:
        raise Corrupt(f"{label} has a damaged header, or was not made by atomics")
    nonce, kind, traits = json.loads(os.pread(fd, view.description_bytes, view.description_offset))
    # The inode tells a copied file from its original.
    segment_id = f"{nonce:016x}{status.st_ino:x}"
    return Header(segment_id, kind, traits, view.payload_offset, view.payload_bytes)


def peek_at_payload(fd: int, header: Header) -> core.Memory:
    """Through a read-only mapping, which takes no hold."""
    mapping = core.Memory(fd, header.payload_offset + header.payload_bytes, False, None)
    return core.Memory(mapping, header.payload_offset, header.payload_bytes)
