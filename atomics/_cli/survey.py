"""What lies in the folder. Looking takes no hold, makes no link and removes nothing."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from .._errors import Corrupt
from .._memory import kinds, overflow, paths, pins
from .._memory.header import read_header
from .._memory.shared import State
from .._os import files, folder

_PIN_PREFIXES = paths.PINS, paths.FOLDER, paths.VERSION_1_PIN


@dataclass
class Entry:
    """One file, under all its links. Its fields are the keys of the JSON output."""

    name: str | None
    segment: str
    kind: str
    bytes: int
    pins: int
    held: bool | None = None  # This is unknown for a foreign file.
    state: State = field(default_factory=dict)
    problem: str | None = None


def _look_inside(entry: Entry, path: str) -> None:
    with files.open_own(path, False, files.ANYONE) as fd:
        entry.held = files.is_held(fd)
        if entry.segment.startswith(_PIN_PREFIXES) and entry.segment.endswith(f".{pins.MESSAGE}"):
            entry.kind = pins.MESSAGE
            return
        header = read_header(fd, "it", kinds.require_known_version)
        entry.kind = header.kind
        cls = kinds.class_of(header.kind)
        entry.state = header.traits | (cls._peek(fd, header)._state() if cls else {})
        if header.transient_name is not None:
            entry.state["persist"] = False


def _examine(links: dict[str, str], size: int) -> Entry:
    # A segment goes by its name if it has one, and by a pin only if it has nothing else.
    segment = min(links, key=lambda link: (link.startswith(_PIN_PREFIXES), link))
    name = segment.removeprefix(paths.NAME) if segment.startswith(paths.NAME) else None
    entry = Entry(name, segment, "unknown", size, sum(x.startswith(_PIN_PREFIXES) for x in links))
    try:
        _look_inside(entry, links[segment])
    except PermissionError as error:
        entry.problem = f"foreign: {error.strerror}"
    except Corrupt as error:
        entry.problem = f"damaged: {error}"
    except ValueError as error:
        entry.problem = f"incompatible: {error}"
    return entry


def _all_links(filenames: list[str], found: list[pins.Pin]) -> dict[str, str]:
    """The path of each, by what it is called."""
    segments = {
        filename: paths.path_of(filename)
        for filename in filenames
        if filename.startswith((paths.NAME, paths.SEGMENT)) and not paths.is_unfinished(filename)
    }
    unlisted = "", overflow.TARGET, pins.PART
    return segments | {pin.filename: pin.path for pin in found if pin.target not in unlisted}


def _bytes_of_parts(found: list[pins.Pin]) -> Counter[str]:
    """What each segment has grown by, under the name of its file."""
    sizes: Counter[str] = Counter()
    for pin in found:
        if pin.target == pins.PART:
            with suppress(FileNotFoundError):
                sizes[paths.SEGMENT + pin.owner] += 512 * files.lstat(pin.path).st_blocks
    return sizes


def survey(including: str | None = None) -> list[Entry]:
    """Every object, named ones first; or only the one that has this file among its links."""
    links_of: defaultdict[int, dict[str, str]] = defaultdict(dict)
    found = pins.among(filenames := folder.filenames())
    sizes, parts = {}, _bytes_of_parts(found)
    for filename, path in _all_links(filenames, found).items():
        with suppress(FileNotFoundError):  # Here and below, a file may go while we look.
            status = files.lstat(path)
            links_of[status.st_ino][filename] = path
            sizes[status.st_ino] = status.st_size
    entries = []
    for inode, links in links_of.items():
        if including is None or including in links:
            with suppress(FileNotFoundError):
                entries.append(_examine(links, sizes[inode] + sum(parts[link] for link in links)))
    return sorted(entries, key=lambda entry: entry.segment)
