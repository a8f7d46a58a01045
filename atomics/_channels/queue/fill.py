"""Snapshots of a queue."""

from typing import NamedTuple


class Fill(NamedTuple):
    messages: int  # Those that wait, with any that were returned.
    used_bytes: int
    sent_bytes: int = 0
    extent_bytes: int = 0  # The size of the last extent.
    grown: bool = False
    shut: bool = False
    maxsize: int = 0
    capacity_bytes: int = 0
    borrowed: int = 0
    doomed: int = 0  # These have had their last delivery, and are not yet among the dead letters.
    claims: int = 0  # So many live handles have tasks.
    losses: int = 0  # So many times tasks have been lost.
    has_tables: bool = False

    @property
    def needs_files(self) -> bool:
        return bool(self.messages or self.grown or self.borrowed or self.doomed or self.has_tables)


class LetterFill(NamedTuple):
    letters: int
    ever: int
    needs_files: bool
