"""A segment's private folder on disk, which is called <prefix><segment's id>.

The segment's creator chooses the prefix, so all its users agree. Before the folder is first made,
the segment gets a pin that is a symbolic link to it. Whoever drops that pin removes the folder.
"""

from contextlib import suppress

from .._os import disk, files
from . import paths, pins

# In place of a segment's id, this says that a pin leads to its owner's folder on disk.
TARGET = "overflow"

# tmpfs keeps a link that is shorter than this in its inode.
_LINK_WITHOUT_A_PAGE = 128


def new_prefix() -> str:
    return f"{disk.temporary_folder()}/atomics.{disk.shared_memory_identity()}."


def _pin_of(owner: str) -> str:
    return pins.path(owner, 0, TARGET)


def was_ever_made(owner: str) -> bool:
    return files.lexists(_pin_of(owner))


def _record(path: str, owner: str) -> None:
    files.ensure_own_folder(_pin_of(owner).rpartition("/")[0])
    with suppress(FileExistsError):
        disk.symlink(path, _pin_of(owner))


def record_early_if_long(path: str, owner: str) -> None:
    """A long link takes a page, and there may be none left by the time that it is needed."""
    if files.filename_bytes(path) >= _LINK_WITHOUT_A_PAGE:
        with files.ignoring_failure:
            _record(path, owner)


def make_folder(path: str, owner: str) -> None:
    """It is removed whenever it is empty, so call this before each new file."""
    if not was_ever_made(owner):
        _record(path, owner)
        remove_abandoned()
    disk.make_parents(path)  # A cleaner may have removed the temporary folder.
    files.ensure_own_folder(path)


def files_in(path: str) -> list[str]:
    with files.ignoring_failure:
        names = files.list_own_folder(path)
        return [f"{path}/{name}" for name in names if name.endswith(f".{pins.MESSAGE}")]
    return []


def used_bytes(path: str) -> int:
    total = 0
    for file in files_in(path):
        with suppress(FileNotFoundError):
            total += files.lstat(file).st_size
    return total


def remove(path: str, doomed: list[str]) -> None:
    """Remove these files, and the folder if that empties it."""
    for file in doomed:
        files.remove(file)
    files.remove_folder_if_empty(path)


def remove_folder(pin_path: str) -> None:
    """Remove the folder that this pin leads to, with its files."""
    with files.ignoring_failure:
        path = disk.readlink(pin_path)
        remove(path, files_in(path))


def remove_abandoned() -> None:
    """Remove the folders whose segments and pins went at once, as they do in a reboot."""
    parent, _, prefix = new_prefix().rpartition("/")
    with files.ignoring_failure:
        for owner in paths.with_prefix(prefix, disk.filenames(parent)):
            if not files.lexists(paths.segment_path(owner)):
                remove(path := f"{parent}/{prefix}{owner}", files_in(path))
