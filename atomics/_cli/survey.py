"""What lies in /dev/shm. Looking takes no hold, makes no link and removes nothing."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from .._errors import Corrupt
from .._memory.header import read_header
from .._os import files
from .._os.native import checked, lib
from .states import State, state_of


@dataclass
class Entry:
    """One file, under all its links. Its fields are the keys of the JSON output."""

    name: str | None
    segment: str
    kind: str
    bytes: int
    pins: int
    held: bool | None = None  # unknown for a foreign file
    state: State = field(default_factory=dict)
    problem: str | None = None


def _look_inside(entry: Entry) -> None:
    fd = files.open_own(files.path_of(entry.segment), os.O_RDONLY)
    try:
        entry.held = bool(checked(lib.at_os_byte_is_locked(fd, files.HOLD_BYTE)))
        if entry.segment.startswith(files.PIN) and entry.segment.endswith(f".{files.SPILL}"):
            entry.kind = "message"  # one too large for its queue's ring
            return
        header = read_header(fd, "it")
        entry.kind = header.kind
        entry.state = state_of(fd, header)
    finally:
        os.close(fd)


def _examine(links: list[str], size: int) -> Entry:
    # A segment goes by its name if it has one, and by a pin only if it has nothing else.
    segment = min(links, key=lambda link: (link.startswith(files.PIN), link))
    name = segment.removeprefix(files.NAME) if segment.startswith(files.NAME) else None
    entry = Entry(name, segment, "unknown", size, sum(x.startswith(files.PIN) for x in links))
    try:
        _look_inside(entry)
    except PermissionError as error:
        entry.problem = f"foreign: {error.strerror}"
    except Corrupt as error:
        entry.problem = f"damaged: {error}"
    except ValueError as error:
        entry.problem = f"incompatible: {error}"
    return entry


def survey(including: str | None = None) -> list[Entry]:
    """Every object, named ones first; or only the one that has this file among its links."""
    links_of: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for filename in files.listing((files.NAME, files.SEGMENT, files.PIN)):
        with suppress(FileNotFoundError):  # here and below: it went while we looked
            status = os.lstat(files.path_of(filename))
            links_of[status.st_ino, status.st_size].append(filename)
    entries = []
    for (_, size), links in links_of.items():
        if including is None or including in links:
            with suppress(FileNotFoundError):
                entries.append(_examine(links, size))
    return sorted(entries, key=lambda entry: entry.segment)
