"""Removing segments and pins that nobody needs. No process is in charge: whoever lets go of
something checks whether it was the last, and a sweep finds what killed processes left."""

import os
from contextlib import suppress

from . import _files
from ._native import lib


def reclaim(segment_id: str) -> bool:
    """Remove the segment unless it is held, named or pinned."""
    path = _files.segment_path(segment_id)
    try:
        fd = _files.open_own(path)
    except OSError:
        return False
    try:
        # Links are only added by holders, so the count is final under the exclusive lock. The loop
        # covers someone who removed a pin meanwhile and then found the lock taken.
        while os.fstat(fd).st_nlink == 1:
            if lib.at_os_lock_byte(fd, _files.HOLD_BYTE, lib.AT_EXCLUSIVE, False) < 0:
                return False
            try:
                if os.fstat(fd).st_nlink == 1:
                    return _files.remove(path)
            finally:
                # Closing would not unlock it if another thread has just forked.
                lib.at_os_lock_byte(fd, _files.HOLD_BYTE, lib.AT_UNLOCKED, False)
        return False
    finally:
        os.close(fd)


def let_go(segment_id: str, owns_pins: bool) -> None:
    """To be called when this process has stopped holding, naming or pinning a segment."""
    if reclaim(segment_id) and owns_pins:
        with suppress(OSError):  # left to a sweep
            drop_pins(segment_id)


def drop_pins(owner: str) -> None:
    for filename in _files.listing(f"{_files.PIN}{owner}."):
        if _files.remove(_files.path_of(filename)):
            let_go(filename.rpartition(".")[2], owns_pins=True)


def _is_gone(owner: str) -> bool:
    if not owner.startswith("p"):
        return not os.path.lexists(_files.segment_path(owner))
    try:
        return not lib.at_token_alive(int(owner[1:], 16))
    except (ValueError, OverflowError):
        return False  # not a file of ours


def sweep() -> None:
    """Remove every pin whose owner is gone and every segment that nobody needs."""
    for filename in _files.listing(_files.SEGMENT):
        reclaim(filename.removeprefix(_files.SEGMENT))
    pins = _files.listing(_files.PIN)
    for owner in {filename.removeprefix(_files.PIN).partition(".")[0] for filename in pins}:
        if _is_gone(owner):
            drop_pins(owner)
