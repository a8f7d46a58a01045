"""Creating, finding and mapping segments. _files describes the links that keep them."""

from __future__ import annotations

import errno
import os
import sys
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

from .._os import files
from .._os.exit import ExitHook, after_other_threads
from .._os.native import core, ffi, lib
from . import reclaim
from .header import Header, Traits, new_header, read_header


class Segment(core.Memory):
    """A mapping that holds its segment. Handles and views share it; the last one unmaps it."""

    __slots__ = ("__weakref__", "header")
    header: Header

    def payload(self) -> core.Memory:
        return core.Memory(self, self.header.payload_offset, self.header.payload_bytes)

    def pin(self, owner: str, nonce: int) -> None:
        path = files.segment_path(self.header.id)
        try:
            os.link(path, files.pin_path(owner, nonce, self.header.id))
        except FileNotFoundError:
            raise FileNotFoundError(
                errno.ENOENT,
                "this shared object can no longer be sent: this process has let go of it on "
                "its way out, or something else has removed its file",
                path,
            ) from None
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise OSError(
                    errno.ENOSPC,
                    f"{files.DIRECTORY} has no inodes left, and each pickle of a shared object "
                    "takes one until it is loaded: see python -m atomics ls",
                ) from None
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        owner, nonce = files.this_process(), files.new_nonce()
        self.pin(owner, nonce)
        return take_over_pin, (owner, nonce, self.header.id)


_mapped: weakref.WeakValueDictionary[str, Segment] = weakref.WeakValueDictionary()
# By address. Two threads that attach at once may each keep a mapping of one segment.
_mappings: weakref.WeakValueDictionary[int, Segment] = weakref.WeakValueDictionary()
_swept = False


def _let_go_of_everything() -> None:
    """Give up every hold and pin, yet keep the memory usable for threads that still run."""
    for reference in _mappings.valuerefs():  # a snapshot, whatever those threads do
        if (segment := reference()) is None:
            continue
        with suppress(OSError):
            fd = files.open_own(files.segment_path(segment.header.id))
            lib.at_os_remap(ffi.from_buffer(segment), segment.size, fd)  # an unlocked description
            os.close(fd)
    reclaim.drop_pins(files.this_process())
    reclaim.sweep()


_exit_hook = ExitHook(partial(after_other_threads, _let_go_of_everything), priority=-100)


def _after_unmap(header: Header, finalizing: Any = sys.is_finalizing) -> None:
    if not finalizing():  # by then modules are half gone, and the exit hook has done this
        reclaim.let_go(header.id, header.owns_pins)


def _map(fd: int, header: Header) -> Segment:
    _exit_hook.install()
    size = header.payload_offset + header.payload_bytes
    segment = Segment(fd, size, True, partial(_after_unmap, header))
    segment.header = header
    _mappings[segment.address] = segment
    with suppress(FileExistsError):  # missing if the segment is new, or was restored from a copy
        files.link(fd, files.segment_path(header.id))
    return _mapped.setdefault(header.id, segment)


def _attach(path: str, label: str) -> Segment:
    fd = files.open_own(path)
    try:
        files.lock_byte(fd, files.HOLD_BYTE, lib.AT_SHARED)
        if os.fstat(fd).st_nlink == 0:  # reclaimed between our open and our lock
            raise FileNotFoundError(path)
        return _map(fd, read_header(fd, label))
    finally:
        os.close(fd)


def _allocate(fd: int, size: int) -> None:
    """Take the pages now: a sparse file would turn a full /dev/shm into SIGBUS later."""
    if size > files.free_bytes():
        reclaim.sweep()
    if size > min(files.free_bytes(), sys.maxsize):
        raise files.no_space(size)
    try:
        os.posix_fallocate(fd, 0, size)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise files.no_space(size) from None
        raise


def _create(kind: str, traits: Traits, size: int, initial: bytes) -> Segment:
    header = new_header(kind, traits, size)
    fd = files.open_nameless()
    try:
        files.lock_byte(fd, files.HOLD_BYTE, lib.AT_SHARED)
        _allocate(fd, len(header) + size)
        os.pwrite(fd, header + initial, 0)
        return _map(fd, read_header(fd, "a new segment"))
    finally:
        os.close(fd)


def create_or_attach(
    name: str | None, kind: str, traits: Traits, size: int, initial: bytes
) -> tuple[Segment, bool]:
    """The segment, and whether this call made it. A name appears only on a finished segment."""
    global _swept
    path = None if name is None else files.name_path(name)
    if not _swept:
        _swept = True
        reclaim.sweep()
    if path is None:
        return _create(kind, traits, size, initial), True
    while True:
        with suppress(FileNotFoundError):
            return _attach(path, repr(name)), False
        try:
            segment = _create(kind, traits, size, initial)
            os.link(files.segment_path(segment.header.id), path)
            return segment, True
        except OSError as error:  # the name, or the room for it, may have gone to a rival
            outrun = error.errno == errno.ENOSPC and os.path.lexists(path)
            if error.errno != errno.EEXIST and not outrun:
                raise


def by_name(name: str) -> Segment:
    path = files.name_path(name)
    try:
        return _attach(path, repr(name))
    except FileNotFoundError:
        raise files.no_such_name(name) from None


def by_id(segment_id: str) -> Segment:
    if (segment := _mapped.get(segment_id)) is not None:
        return segment
    path = files.segment_path(segment_id)
    try:
        return _attach(path, path)
    except FileNotFoundError:
        raise FileNotFoundError(
            errno.ENOENT,
            "this shared object's memory is gone: every holder has closed it or exited, "
            "or it was made on another host or in a container with another /dev/shm",
            path,
        ) from None


def take_over_pin(owner: str, nonce: int, segment_id: str) -> Segment:
    """Hold the segment, and only then remove the pin that kept it for us."""
    segment = by_id(segment_id)
    files.remove(files.pin_path(owner, nonce, segment_id))
    return segment


def unlink(name: str, header: Header | None = None) -> None:
    """Free the name; if a header is given, only while the name is still that segment's."""
    path = files.name_path(name)
    fd = files.open_own(path)
    try:
        # Else a rival could unlink too, and a third create the name, between check and removal.
        files.lock_byte(fd, files.UNLINK_BYTE, lib.AT_EXCLUSIVE)
        status = os.fstat(fd)
        ours = header is None or header.id[16:] == f"{status.st_ino:x}"
        if ours and os.path.samestat(status, os.stat(path)):
            os.unlink(path)
    finally:
        lib.at_os_lock_byte(fd, files.UNLINK_BYTE, lib.AT_UNLOCKED, False)
        os.close(fd)
    if header is None:
        reclaim.sweep()
    else:
        reclaim.let_go(header.id, header.owns_pins)
