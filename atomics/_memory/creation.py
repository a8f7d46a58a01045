"""Making a segment. Its id appears only when it is complete, so nobody sees a half-made one."""

import errno
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._os import files, folder, program
from .._os.native import core, lib
from . import paths, sweep
from .allocation import allocate, require_room
from .header import Header, Traits, describe, pack_header
from .segments import Segment, map_segment, prepare_process

# One write makes a segment of up to this size, and takes its page.
_ONE_PAGE = 4096

# The first bytes of a payload, a function that fills it, or the pieces that make it and its size.
Initial = bytes | Callable[[core.Memory], object] | Iterator[memoryview]


class Specification(NamedTuple):
    kind: str
    version: int
    traits: Traits
    payload_bytes: int
    initial: Initial
    owns_pins: bool


_has_created_in: int | None = None


def _sweep_before(size: int) -> None:
    global _has_created_in
    if _has_created_in != program.getpid():
        folder.require_fit()
        prepare_process()
        _has_created_in = program.getpid()
        sweep.sweep_for_process()
    try:
        sweep.sweep_for(size)
    except OSError as error:
        raise folder.explained(error) from None


def _write(fd: int, start: bytearray, size: int) -> None:
    if size <= _ONE_PAGE:
        require_room(_ONE_PAGE, size)
        try:
            if files.pwrite(fd, start.ljust(size, b"\0"), 0) == size:
                return
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    allocate(fd, size)
    files.pwrite(fd, start, 0)


def _append(fd: int, start: int, pieces: Iterator[memoryview]) -> int:
    """Write them from this offset on, and return their size."""
    end = start
    for piece in pieces:
        sweep.sweep_for(len(piece))
        allocate(fd, end + len(piece))
        while piece:
            written = files.pwrite(fd, piece, end)
            piece, end = piece[written:], end + written
    return end - start


def _create_at(
    path: str, nonce: int, spec: Specification, transient_name: str | None
) -> Segment | None:
    """None if the path is taken, or a sweep took the file before we could hold it."""
    try:
        file = files.create(path)
    except FileExistsError:
        return None
    with file as fd:
        files.lock_byte(fd, lib.AT_HOLD_BYTE, lib.AT_SHARED)
        status = files.make_private(fd)
        if not status.st_nlink:
            return None
        description = describe(nonce, spec.kind, spec.traits, transient_name)
        size, initial = spec.payload_bytes, spec.initial
        start = pack_header(description, spec.version, size)
        offset = len(start)
        if isinstance(initial, bytes):
            _write(fd, start + initial, offset + size)
        elif callable(initial):
            _write(fd, start, offset + size)
        else:
            size = _append(fd, offset, initial)
            files.pwrite(fd, pack_header(description, spec.version, size), 0)
        header = Header(
            paths.segment_id(nonce, status.st_ino), spec.kind, spec.version,
            spec.traits, transient_name, offset, size,
        )  # fmt: skip
        if isinstance(initial, bytes) or callable(initial):
            return map_segment(fd, header, spec.owns_pins)
        # The pieces' maker may have forked, and its child would keep this descriptor's hold.
        with files.open_own(path) as own:
            files.lock_byte(own, lib.AT_HOLD_BYTE, lib.AT_SHARED)
            files.unlock_byte(fd, lib.AT_HOLD_BYTE)
            return map_segment(own, header, spec.owns_pins)


def create(spec: Specification, transient_name: str | None = None) -> Segment:
    _sweep_before(spec.payload_bytes)
    creator = _has_created_in
    while True:
        nonce = paths.new_segment_nonce()
        path = paths.unfinished_path(nonce)
        try:
            try:
                segment = _create_at(path, nonce, spec, transient_name)
            except OSError as error:
                raise folder.explained(error) from None
            if segment is not None:
                if callable(spec.initial):
                    spec.initial(segment.payload())
                files.rename(path, paths.segment_path(segment.header.id))
                return segment
        except BaseException:
            if program.getpid() == creator:  # A child of whatever fills it may exit this way.
                with files.ignoring_failure:
                    files.remove(path)
            segment = None  # Otherwise the traceback would keep its memory.
            raise
