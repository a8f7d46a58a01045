"""A message too large for a queue's ring, in a file of its own. The ring carries its ticket."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from ..._codec.message import Parcel
from ..._errors import Corrupt
from ..._os import files
from ..._os.native import core


class Spill:
    """The file is a pin of this process while it waits, and of the queue once it is offered."""

    def __init__(self, fd: int) -> None:
        self.ticket = files.new_nonce()
        self._waiting_at = files.pin_path(files.this_process(), self.ticket, files.SPILL)
        files.link(fd, self._waiting_at)

    def pin(self, owner: str) -> None:
        os.rename(self._waiting_at, files.pin_path(owner, self.ticket, files.SPILL))

    def unpin(self, owner: str) -> None:
        with suppress(FileNotFoundError):
            os.rename(files.pin_path(owner, self.ticket, files.SPILL), self._waiting_at)

    def discard_if_unsent(self) -> None:
        files.remove(self._waiting_at)


def write_spill(parcel: Parcel) -> Spill | None:
    """None if /dev/shm fills up on the way."""
    fd = files.open_nameless()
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
    path = files.pin_path(owner, ticket, files.SPILL)
    try:
        fd = files.open_own(path, os.O_RDONLY)
    except FileNotFoundError:
        raise Corrupt(f"the file of a large message has been removed: {path}") from None
    with open(fd, "rb") as file:
        os.unlink(path)  # first, so that it dies with us
        content = core.blank(os.fstat(fd).st_size)
        file.readinto(content)
    return content
