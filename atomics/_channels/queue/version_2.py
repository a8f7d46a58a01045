"""Queues of layout versions 1 and 2, whose files lie where only their creator's user can go."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._memory import overflow, paths, pins
from ..._memory.shared_folder import SharedFolder
from ..._os import files, folder

if TYPE_CHECKING:
    from .queue import Queue


def _link(old: files.Parts, name: str, home: SharedFolder) -> None:
    if name.endswith(f".{pins.MESSAGE}"):
        files.share_with_holders("/".join(old))
    if not files.lexists(f"{home.path()}/{name}"):  # An earlier try may have died.
        pins.add("/".join(old), home, name)


def link_files(queue: Queue) -> list[files.Parts]:
    """Link its pins and extents into its shared folders, and return the originals."""
    home, on_disk = queue._folder(), queue._folder_on_disk()
    names = [name for name in folder.filenames() if not name.startswith(paths.FOLDER)]
    old_pins, old_extents = pins.among(names, queue._id), files.list_below(on_disk.stem)
    for pin in old_pins:
        if pin.target not in ("", overflow.TARGET):
            _link(pin.parts, ".".join(pin.parts[-1].split(".")[-2:]), home)
    for parts in old_extents:
        if parts[-1]:
            overflow.make_folder(on_disk, home)
            _link(parts, parts[-1], on_disk)
    return [pin.parts for pin in old_pins] + old_extents
