"""Pins: links that keep a file while a reference to it is on its way.

A pin lasts until it is removed, or its owner is gone. The owner is a process (p<token>), a program
(m<container>-<pids>) or a segment such as a queue (its id). Each owner's pins have a folder of
their own, so that finding them costs nothing for the files of others.
"""

import errno
import time
from collections.abc import Callable
from typing import NamedTuple

from .._os import files, folder, program
from . import paths

# In place of a segment's id, this says that the file is one large message of a queue.
MESSAGE = "message"

# Nobody can tell when a program in another container ends, so its pins go at this age.
FOREIGN_PROGRAM_SECONDS = 24 * 3600


class Pin(NamedTuple):
    filename: str  # relative to the folder of all segments
    owner: str
    target: str


def of_process(token: int) -> str:
    return f"p{token:x}"


def this_process() -> str:
    return of_process(folder.own_token())


def this_program() -> str:
    """An owner that outlasts a child process."""
    return this_process() if program.is_main_process() else f"m{program.identify()}"


def is_program(owner: str) -> bool:
    return owner.startswith("m")


def _folder_of(owner: str) -> str:
    return paths.path_of(paths.PINS + owner)


def path(owner: str, nonce: int, target: str) -> str:
    return f"{_folder_of(owner)}/{nonce:x}.{target}"


def add(
    source: str, owner: str, nonce: int, target: str, how: Callable[[str, str], None] = files.link
) -> None:
    """Pin the file at `source`, by a new link or, with `files.rename`, by moving it."""
    try:
        _add(source, owner, path(owner, nonce, target), how)
    except BaseException:
        tidy(owner)
        raise


def _add(source: str, owner: str, pin: str, how: Callable[[str, str], None]) -> None:
    while not _try_to_add(source, owner, pin, how):
        pass


def _try_to_add(source: str, owner: str, pin: str, how: Callable[[str, str], None]) -> bool:
    """False if someone has just removed the owner's last pin, and the folder with it."""
    try:
        files.ensure_own_folder(_folder_of(owner))
        how(source, pin)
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
        raise folder.explained(error) from None
    return True


def remove(owner: str, nonce: int, target: str) -> None:
    """The caller holds the target, or it is no segment, so there is nothing to reclaim."""
    try:
        files.remove(path(owner, nonce, target))
    finally:
        tidy(owner)


def tidy(owner: str) -> None:
    files.remove_folder_if_empty(_folder_of(owner))


def of(owner: str) -> list[Pin]:
    return [
        Pin(f"{paths.PINS}{owner}/{filename}", owner, filename.rpartition(".")[2])
        for filename in files.list_own_folder(_folder_of(owner))
    ]


def of_version_1(filenames: list[str]) -> list[Pin]:
    """Release 0.1 keeps its pins beside the segments."""
    return [
        Pin(paths.VERSION_1_PIN + rest, rest.partition(".")[0], rest.rpartition(".")[2])
        for rest in paths.with_prefix(paths.VERSION_1_PIN, filenames)
    ]


def among(filenames: list[str]) -> list[Pin]:
    """Every pin, given a listing of the folder of all segments."""
    owners = paths.with_prefix(paths.PINS, filenames)
    return [pin for owner in owners for pin in of(owner)] + of_version_1(filenames)


def copy_from_version_1(owner: str) -> list[Pin]:
    """Link the owner's pins of release 0.1 into its folder, and return the originals."""
    originals = [pin for pin in of_version_1(folder.filenames()) if pin.owner == owner]
    for pin in originals:
        nonce = int(pin.filename.split(".")[3], 16)
        if not files.lexists(path(owner, nonce, pin.target)):  # An earlier try may have died.
            add(paths.path_of(pin.filename), owner, nonce, pin.target)
    return originals


def owner_is_gone(owner: str) -> bool:
    try:
        if owner.startswith("p"):
            return not folder.token_lives(int(owner[1:], 16))
        if not is_program(owner):
            return not files.lexists(paths.segment_path(owner))
        if (lives := program.lives(owner[1:])) is not None:
            return not lives
        return time.time() - files.lstat(_folder_of(owner)).st_mtime > FOREIGN_PROGRAM_SECONDS
    except (ValueError, OverflowError, FileNotFoundError):
        return False  # The file is not one of ours, or has just gone.
