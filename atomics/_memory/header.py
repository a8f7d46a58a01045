"""The header of a segment, which says what lies behind it."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from .._errors import Corrupt
from .._os import files
from .._os.native import core, ffi, lib
from . import paths

Traits = dict[str, Any]

# Among the stored traits, this has the name of an object that was made with persist=False.
_TRANSIENT = "transient_name"


class Header(NamedTuple):
    id: str
    kind: str
    version: int
    traits: Traits
    transient_name: str | None
    payload_offset: int
    payload_bytes: int


def describe(nonce: int, kind: str, traits: Traits, transient_name: str | None) -> bytes:
    if transient_name is not None:
        traits = {**traits, _TRANSIENT: transient_name}
    return f'[{nonce}, "{kind}", {json.dumps(traits) if traits else "{}"}]'.encode()


def pack_header(description: bytes, version: int, payload_bytes: int) -> bytearray:
    header = bytearray(lib.at_header_bytes(len(description)))
    size = min(payload_bytes, 2**63)  # More is refused when it is allocated.
    lib.at_header_write(ffi.from_buffer(header), version, description, len(description), size)
    return header


def _damaged(label: str) -> Corrupt:
    return Corrupt(f"{label} has a damaged header, or was not made by atomics")


def _read(fd: int, size: int, label: str) -> tuple[Any, bytes, bool]:
    """The header's numbers and description, and whether its checksum is right."""
    view = ffi.new("at_header_view *")
    content = core.Memory(fd, size, False, None, None) if size else b""
    outcome = lib.at_header_read(ffi.from_buffer(content), size, view)
    if outcome == lib.AT_CORRUPT:
        raise _damaged(label)
    description = files.pread(fd, view.description_bytes, view.description_offset)
    return view, description, outcome == lib.AT_OK


def read_header(
    fd: int, label: str, explain: Callable[[Header, str], None] | None = None
) -> Header:
    """A later version may have another checksum, so `explain` may first raise a better error."""
    status = files.fstat(fd)
    view, description, intact = _read(fd, status.st_size, label)
    try:
        nonce, kind, traits = json.loads(description)
        name = traits.pop(_TRANSIENT, None)
        segment_id = paths.segment_id(nonce, status.st_ino)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise _damaged(label) from None
    if not (isinstance(kind, str) and isinstance(name, str | None)):
        raise _damaged(label)
    header = Header(
        segment_id, kind, view.version, traits, name,
        view.payload_offset, view.payload_bytes,
    )  # fmt: skip
    if not intact:
        if explain:
            explain(header, label)
        raise _damaged(label)
    return header


def rewrite_header(fd: int, version: int, payload_bytes: int) -> None:
    """Only the first 32 bytes change, so a kill leaves either the old header or the new."""
    view, description, _ = _read(fd, files.fstat(fd).st_size, "a segment")
    files.pwrite(fd, pack_header(description, version, payload_bytes)[: view.description_offset], 0)


def map_payload(fd: int, header: Header, writable: bool = False) -> core.Memory:
    """Through a mapping that reclaims nothing when it goes."""
    mapping = core.Memory(fd, header.payload_offset + header.payload_bytes, writable, None, None)
    return core.Memory(mapping, header.payload_offset, header.payload_bytes)
