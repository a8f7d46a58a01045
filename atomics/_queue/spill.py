"""A message too large for a queue's ring, in a file of its own. The ring carries its ticket."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from .. import _files
from .._errors import Corrupt
from .._message import Parcel
from .._native import core


class Spill:
    """The file is a pin of this process while it waits, and of the queue once it is offered."""

    def __init__(self, fd: int) -> None:
        self.ticket = _files.new_nonce()
        self._waiting_at = _files.pin_path(_files.this_process(), self.ticket, _files.SPILL)
        _files.link(fd, self._waiting_at)

    def pin(self, owner: str) -> None:
        os.rename(self._waiting_at, _files.pin_path(owner, self.ticket, _files.SPILL))

    def unpin(self, owner: str) -> None:
        with suppress(FileNotFoundError):
            os.rename(_files.pin_path(owner, self.ticket, _files.SPILL), self._waiting_at)

    def discard_if_unsent(self) -> None:
        _files.remove(self._waiting_at)


def write_spill(parcel: Parcel) -> Spill | None:
    """None if /dev/shm fills up on the way."""
    fd = _files.open_nameless()
    try:
        try:
            with open(fd, "wb", closefd=False) as file:
                file.writelines(parcel.parts)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                return None
            raise
        return Spill(fd)
    finally:
        os.close(fd)


def redeem(owner: str, ticket: int) -> bytearray:
    path = _files.pin_path(owner, ticket, _files.SPILL)
    try:
        fd = _files.open_own(path, os.O_RDONLY)
    except FileNotFoundError:
        raise Corrupt(f"the file of a large message has been removed: {path}") from None
    with open(fd, "rb") as file:
        os.unlink(path)  # first, so that it dies with us
        content = core.blank(os.fstat(fd).st_size)
        file.readinto(content)
    return content
