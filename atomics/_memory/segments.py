"""Mapping segments, finding them by id, and letting go of them. paths.py says what keeps one."""

from __future__ import annotations

import errno
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from .._errors import Corrupt
from .._naming import stable
from .._os import cpython, files, folder, program
from .._os.exit import ExitHook, after_children, after_other_threads
from .._os.native import core, lib
from . import kinds, paths, pins, reclaim, sweep
from .header import Header, read_header
from .migration import migrate


class Segment(core.Memory):
    """A mapping that holds its segment. Handles and views share it; the last one unmaps it."""

    __slots__ = ("__weakref__", "header")
    header: Header

    def payload(self) -> core.Memory:
        return core.Memory(self, self.header.payload_offset, self.header.payload_bytes)

    def pin(self, home: pins.Folder, nonce: int) -> None:
        pins.add(paths.segment_path(self.header.id), home, pins.filename(nonce, self.header.id))

    def _reduce_for(self, home: pins.OwnFolder) -> tuple[Any, ...]:
        sweep.sweep_for(0)
        nonce = files.new_nonce()
        self.pin(home, nonce)
        return take_over_pin, (home.owner, nonce, self.header.id)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduce_for(pins.of_this_process())


# Entries remove themselves through dict.pop. A WeakValueDictionary does that in Python code, where
# a Ctrl-C would be ignored.
_by_id: dict[str, weakref.ref[Segment]] = {}
# Two threads that attach at once may each keep a mapping of one segment.
_by_address: dict[int, weakref.ref[Segment]] = {}


def _drop_unread() -> None:
    if program.is_main_process():
        program.note_exit()
        with files.ignoring_failure:  # There may be no folder at all.
            owners = paths.with_prefix(paths.PINS, folder.filenames())
            for owner in filter(pins.owner_is_gone, filter(pins.is_program, owners)):
                reclaim.drop_pins(pins.OwnFolder(owner))


def _let_go_of_everything() -> None:
    """Give up every hold and pin, yet keep the memory usable for threads that still run."""
    for reference in _by_address.copy().values():
        if (segment := reference()) is None:
            continue
        with files.ignoring_failure:
            path, maker = paths.segment_path(segment.header.id), paths.maker_of(segment.header.id)
            with files.open_own(path, maker=maker) as unlocked:
                segment.give_up_hold(unlocked)
            reclaim.let_go(segment.header)
    program.note_exit()
    with files.ignoring_failure:
        if folder.token_if_taken():
            reclaim.drop_pins(pins.of_this_process())
        sweep.sweep_for_process()
    if not program.is_main_process():
        lib.at_token_retire()


_exit_hook = ExitHook(partial(after_other_threads, _let_go_of_everything), priority=-100)
# Children may have sent this process objects that it never loads, and so never maps.
after_children(_drop_unread)


@cache
def prepare_process() -> None:
    """Call this before this process first holds a segment or takes a token."""
    folder.path()
    with files.ignoring_failure:  # What is stored opens even where nothing new may be made.
        folder.require_fit()
    program.pass_on_main_pid()
    _exit_hook.install()
    # What a child sends through one of multiprocessing's channels has to outlive that child.
    cpython.multiprocessing_reducers()[Segment] = lambda s: s._reduce_for(pins.of_this_program())


def _after_release(header: Header, finalizing: Any = sys.is_finalizing) -> None:
    if not finalizing():  # By then modules are half gone, and the exit hook has done this.
        reclaim.let_go(header)


def map_segment(fd: int, header: Header, owns_pins: bool) -> Segment:
    """The descriptor has the hold, which the mapping goes on to keep."""
    size, path = header.payload_offset + header.payload_bytes, paths.segment_path(header.id)
    keeps_more = owns_pins or header.transient_name is not None
    segment = Segment(fd, size, True, path, partial(_after_release, header) if keeps_more else None)
    segment.header = header
    _by_address[segment.address] = weakref.ref(segment, partial(_by_address.pop, segment.address))
    _by_id[header.id] = weakref.ref(segment, partial(_by_id.pop, header.id))
    return segment


def _mapped(segment_id: str) -> Segment | None:
    reference = _by_id.get(segment_id)
    return reference() if reference else None


def _read_steadily(fd: int, label: str) -> Header:
    """A header may look damaged while another process migrates it."""
    with suppress(Corrupt):
        return read_header(fd, label, kinds.require_known_version)
    try:
        files.lock_byte(fd, lib.AT_CHANGE_BYTE, lib.AT_SHARED)
        return read_header(fd, label, kinds.require_known_version)
    finally:
        files.unlock_byte(fd, lib.AT_CHANGE_BYTE)


def attach(
    path: str, label: str, accept: Callable[[Header], Header], maker: int | None = None
) -> Segment:
    """Hold and map the file. First `accept` may refuse its header, or complete it."""
    prepare_process()
    with files.open_own(path, maker=maker) as fd:
        header = accept(_read_steadily(fd, label))
        if cls := kinds.class_of(header.kind):
            cls._check(header, label)
            if header.version < cls._version:
                header = migrate(fd, cls, label, header.id)
        if not files.hold(fd, path, paths.segment_path(header.id)):
            reclaim.let_go(header)
            raise FileNotFoundError(errno.ENOENT, "the file has just been removed", path)
        return _mapped(header.id) or map_segment(
            fd, header, cls is None or cls._folders_at is not None
        )


@stable
def segment_by_id(segment_id: str) -> Segment:
    if (segment := _mapped(segment_id)) is not None:
        return segment
    path = paths.segment_path(segment_id)
    try:
        # A file that was restored from a copy goes on under the id that its links have.
        return attach(
            path, path, lambda header: header._replace(id=segment_id), paths.maker_of(segment_id)
        )
    except FileNotFoundError:
        raise FileNotFoundError(
            errno.ENOENT,
            "this shared object's memory is gone: every holder has closed it or exited, or it "
            f"was made on another host, or with another {folder.DEFAULT} or {folder.VARIABLE}. "
            "A pickle holds only a reference: to save an array's data, pickle its .array",
            path,
        ) from None


def take_over(home: pins.Folder, nonce: int, segment_ids: list[str]) -> list[Segment]:
    """Hold the segments, and only then remove the pins that kept them for us."""
    held = [*map(segment_by_id, segment_ids)]
    for segment_id in segment_ids:
        pins.remove(home, pins.filename(nonce, segment_id))
    return held


@stable
def take_over_pin(owner: str, nonce: int, segment_id: str) -> Segment:
    return take_over(pins.OwnFolder(owner), nonce, [segment_id])[0]
