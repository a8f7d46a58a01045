"""Pins: links that keep a file while a reference to it is on its way.

A pin lasts until it is removed, or its owner is gone. The owner is a process (p<token>), a program
(m<container>-<pids>) or a segment such as a queue (its id). Each owner's pins have a folder of
their own, so that finding them costs nothing for the files of others.
"""

import errno
import time
from collections.abc import Iterable
from typing import NamedTuple

from .._os import files, folder, program
from . import paths
from .shared_folder import SharedFolder

# In place of a segment's id, this says that the file is one large message of a queue.
MESSAGE = "message"
# This says that the file is a part of its owner, which has grown by it.
PART = "part"

# Nobody can tell when a program in another container ends, so its pins go at this age.
FOREIGN_PROGRAM_SECONDS = 24 * 3600


class Pin(NamedTuple):
    parts: files.Parts
    owner: str

    @property
    def target(self) -> str:
        """It is empty if this stands for an empty folder."""
        return self.parts[-1].rpartition(".")[2]

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def filename(self) -> str:
        """This is relative to the folder of all segments, and leaves out any secret."""
        return "/".join([self.parts[0].rpartition("/")[2], *self.parts[1:][-1:]])


# These are the owners whose usual folder's name another user has taken, and what they go by now.
_aliases: dict[str, str] = {}


class OwnFolder:
    """The pins of a process or program."""

    def __init__(self, owner: str) -> None:
        self.owner = owner

    def path(self) -> str:
        return paths.path_of(paths.PINS + self.owner)

    def make(self) -> str:
        if not files.ensure_own_folder(self.path()):
            usual = self.owner.partition(".")[0]
            self.owner = _aliases[usual] = f"{usual}.{files.new_nonce():x}"
            if not files.ensure_own_folder(self.path()):
                raise PermissionError(errno.EACCES, "a new folder belongs to another user")
        return self.path()

    def tidy(self) -> None:
        files.remove_folder_if_empty(self.path())

    def contents(self) -> list[files.Parts]:
        return files.list_below(self.path())


Folder = OwnFolder | SharedFolder


def _folder_of(owner: str) -> OwnFolder:
    return OwnFolder(_aliases.get(owner, owner))


def of_this_process() -> OwnFolder:
    return _folder_of(f"p{folder.own_token():x}")


def of_this_program() -> OwnFolder:
    """These outlast a child process."""
    return of_this_process() if program.is_main_process() else _folder_of(f"m{program.identify()}")


def is_program(owner: str) -> bool:
    return owner.startswith("m")


def filename(nonce: int, target: str) -> str:
    return f"{nonce:x}.{target}"


def add(source: str, home: Folder, name: str) -> None:
    """Pin the file at `source`. After dropping root that is not allowed, and is left undone."""
    try:
        while not _try_to_add(source, home, name):
            pass
    except BaseException:
        home.tidy()
        raise


def _try_to_add(source: str, home: Folder, name: str) -> bool:
    """False if someone has just removed the owner's last pin, and the folder with it."""
    try:
        files.link(source, f"{home.make()}/{name}")
    except FileNotFoundError:
        if files.lexists(source):
            return False
        raise FileNotFoundError(
            errno.ENOENT,
            "this shared object can no longer be sent: this process has let go of it on "
            "its way out, or something else has removed its file",
            source,
        ) from None
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise OSError(
                errno.ENOSPC,
                f"{folder.path()} has no inodes left, and each pickle of a shared object "
                "takes one until it is loaded: see python -m atomics ls",
            ) from None
        if not isinstance(error, PermissionError) or files.is_own(source):
            raise folder.explained(error) from None
        home.tidy()
    return True


def remove(home: Folder, name: str) -> None:
    """The caller holds the target, or it is no segment, so there is nothing to reclaim."""
    try:
        files.remove(f"{home.path()}/{name}")
    finally:
        home.tidy()


def inside(home: Folder) -> list[Pin]:
    return [Pin(parts, home.owner) for parts in home.contents()]


def _owner_of(filename: str) -> str | None:
    if filename.startswith(paths.PINS):
        return filename.removeprefix(paths.PINS)
    if filename.startswith((paths.FOLDER, paths.VERSION_1_PIN)):
        return filename.split(".")[2]
    return None


def among(filenames: Iterable[str], owner: str | None = None) -> list[Pin]:
    """Every pin, or every pin of one owner, given a listing of the folder of all segments."""
    found = []
    for name in filenames:
        if (its_owner := _owner_of(name)) is None or owner not in (None, its_owner):
            continue
        if name.startswith(paths.VERSION_1_PIN):  # Release 0.1 keeps its pins beside the segments.
            found.append(Pin((paths.path_of(name),), its_owner))
        else:
            found += [Pin(parts, its_owner) for parts in files.list_below(paths.path_of(name))]
    return found


def owner_is_gone(owner: str) -> bool:
    usual = owner.partition(".")[0]
    try:
        if owner.startswith("p"):
            return not folder.token_lives(int(usual[1:], 16))
        if not is_program(owner):
            return not files.lexists(paths.segment_path(owner))
        if (lives := program.lives(usual[1:])) is not None:
            return not lives
        age = time.time() - files.lstat(OwnFolder(owner).path()).st_mtime
        return age > FOREIGN_PROGRAM_SECONDS
    except (ValueError, OverflowError, FileNotFoundError):
        return False  # The file is not one of ours, or has just gone.
