"""A message too large for a queue's ring, in a file of its own. The ring carries its ticket."""

from __future__ import annotations

import errno
from contextlib import suppress

from ..._codec.message import Parcel
from ..._errors import Corrupt
from ..._memory import paths, pins
from ..._os import files
from ..._os.native import core, lib


class Spill:
    """The file is a pin of this process while it waits, and of the queue once it is offered."""

    def __init__(self, path: str) -> None:
        self.ticket = files.new_nonce()
        self._process = pins.this_process()
        pins.add(path, self._process, self.ticket, pins.MESSAGE)

    def _move(self, source: str, target: str) -> None:
        path = pins.path(source, self.ticket, pins.MESSAGE)
        pins.add(path, target, self.ticket, pins.MESSAGE, files.rename)
        pins.tidy(source)

    def pin(self, owner: str) -> None:
        self._move(self._process, owner)

    def unpin(self, owner: str) -> None:
        with suppress(FileNotFoundError):
            self._move(owner, self._process)

    def discard_if_unsent(self) -> None:
        pins.remove(self._process, self.ticket, pins.MESSAGE)


def write_spill(parcel: Parcel) -> Spill | None:
    """None if the folder fills up on the way."""
    path = paths.unfinished_path(files.new_nonce())
    try:
        with files.create(path) as fd:
            files.lock_byte(fd, lib.AT_HOLD_BYTE, lib.AT_SHARED)
            if not files.make_private(fd).st_nlink:
                return None
            with open(fd, "wb", closefd=False) as file:
                file.writelines(parcel.parts)
            return Spill(path)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            return None
        raise
    finally:
        files.remove(path)


def redeem(owner: str, ticket: int) -> bytearray:
    path = pins.path(owner, ticket, pins.MESSAGE)
    try:
        descriptor = files.open_own(path, writable=False)
    except FileNotFoundError:
        raise Corrupt(f"the file of a large message has been removed: {path}") from None
    with descriptor as fd, open(fd, "rb", closefd=False) as file:
        pins.remove(owner, ticket, pins.MESSAGE)  # This comes first, so that it dies with us.
        content = core.blank(files.fstat(fd).st_size)
        file.readinto(content)
    return content
