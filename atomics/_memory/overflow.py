"""A segment's shared folder on disk, whose stem is <prefix><segment's id>.

The segment's creator chooses the prefix, so all its users agree. Before the folder is first made,
the segment gets a pin that is a symbolic link to the stem. Whoever drops that pin removes the
folder.
"""

from contextlib import suppress

from .._os import disk, files
from . import paths, pins
from .shared_folder import SharedFolder

# In place of a segment's id, this says that a pin leads to its owner's folder on disk.
TARGET = "overflow"

# tmpfs keeps a link that is shorter than this in its inode.
_LINK_WITHOUT_A_PAGE = 128


def new_prefix() -> str:
    return f"{disk.temporary_folder()}/atomics.{disk.shared_memory_identity()}."


def record(stem: str, home: SharedFolder) -> None:
    """If the pin cannot be made, the folder is left to `remove_abandoned`."""
    with files.ignoring_failure:
        while files.lexists(paths.segment_path(home.owner)):  # An empty folder may go meanwhile.
            with suppress(FileNotFoundError):
                disk.symlink(stem, f"{home.make()}/{pins.filename(0, TARGET)}")
                return
    home.tidy()


def needs_early_record(stem: str) -> bool:
    """A long link takes a page, and there may be none left by the time that it is needed."""
    return files.filename_bytes(stem) >= _LINK_WITHOUT_A_PAGE


def make_folder(on_disk: SharedFolder, home: SharedFolder) -> str:
    record(on_disk.stem, home)
    if not on_disk.was_ever_made():
        remove_abandoned()
    disk.make_parents(on_disk.stem)  # A cleaner may have removed the temporary folder.
    return on_disk.make()


def _folders(prefix: str) -> list[tuple[str, str]]:
    """The owner and path of each folder whose name starts so."""
    parent, _, start = prefix.rpartition("/")
    rests = paths.with_prefix(start, files.list_if_there(parent or "/"))
    return [(rest.partition(".")[0], prefix + rest) for rest in rests]


def _extents_in(path: str) -> list[files.Parts]:
    found = files.list_below(path)
    return [parts for parts in found if not parts[-1] or parts[-1].endswith(f".{pins.MESSAGE}")]


def contents(stem: str, owner: str) -> list[files.Parts]:
    """The extents and empty folders under any tag, and under none, as before a migration."""
    folders = [path for whose, path in _folders(stem.removesuffix(owner)) if whose == owner]
    return [parts for path in folders for parts in _extents_in(path)]


def used_bytes(stem: str, owner: str) -> int:
    total = 0
    for parts in contents(stem, owner):
        with suppress(FileNotFoundError):
            total += files.lstat("/".join(parts)).st_size if parts[-1] else 0
    return total


def remove_folder(pin: pins.Pin) -> None:
    """Remove the folder that this pin leads to, with its files."""
    with files.ignoring_failure:
        stem = disk.readlink(pin.path)
        # Another user may have forged the pin, to have root remove something else.
        if "/atomics." in stem and stem.endswith(f".{pin.owner}"):
            for parts in contents(stem, pin.owner):
                files.remove_below(parts)


def remove_abandoned() -> None:
    """Remove the folders whose segments and pins went at once, as they do in a reboot."""
    with files.ignoring_failure:
        for owner, path in _folders(new_prefix()):
            if not files.lexists(paths.segment_path(owner)):
                for parts in _extents_in(path):
                    files.remove_below(parts)
