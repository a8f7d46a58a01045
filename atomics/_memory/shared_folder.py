"""A folder that every holder of an object can use, whichever user it is, and nobody else.

csrc/core/segment/shared_folder.h says how it is named. Its path is a secret, so no message may
show it.
"""

from __future__ import annotations

from .._os import files
from .._os.native import core, ffi, lib
from . import paths

NAMES_BYTES = 24


class SharedFolder:
    __slots__ = ("_names", "_tag_word", "owner", "stem")

    def __init__(self, owner: str, names: core.Memory | bytes, disk_stem: str = "") -> None:
        """`owner` is the id of the segment that the folder goes with."""
        self.owner, self._names = owner, ffi.from_buffer(names)
        self.stem = disk_stem or paths.folder_stem(owner)
        self._tag_word = lib.AT_FOLDER_TAG_ON_DISK if disk_stem else lib.AT_FOLDER_TAG

    def _tag(self) -> int:
        return int(lib.at_folder_word(self._names, self._tag_word))

    def _parts(self, tag: int) -> tuple[str, str]:
        return f"{self.stem}.{tag:x}", f"{lib.at_folder_word(self._names, lib.AT_FOLDER_SECRET):x}"

    def was_ever_made(self) -> bool:
        return bool(self._tag())

    def path(self) -> str:
        return "/".join(self._parts(self._tag()))

    def make(self) -> str:
        """Return its path. It goes whenever it is empty, so call this before each new file."""
        while True:
            if (tag := self._tag()) and files.can_reach(path := "/".join(self._parts(tag))):
                return path
            self.tidy()  # Its remover may have been interrupted.
            lib.at_folder_swap(self._names, lib.AT_FOLDER_SECRET, 0, files.new_nonce())
            parts = self._parts(fresh := files.new_nonce())
            try:
                if files.make_hidden_folder(*parts) and lib.at_folder_swap(
                    self._names, self._tag_word, tag, fresh
                ):
                    return "/".join(parts)
            finally:
                if self._tag() != fresh:
                    _remove_if_empty(*parts)

    def tidy(self) -> None:
        if tag := self._tag():
            _remove_if_empty(*self._parts(tag))

    def contents(self) -> list[files.Parts]:
        parts = self._parts(tag := self._tag())
        return [(*parts, name) for name in files.list_if_there("/".join(parts))] if tag else []


def _remove_if_empty(outer: str, inner: str) -> None:
    files.remove_folder_if_empty(f"{outer}/{inner}")
    files.remove_folder_if_empty(outer)
