"""ls, show, rm, requeue and clean. Each returns the exit status, and its docstring is its help."""

import errno
import json
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Any

from .._channels.queue.queue import Queue
from .._memory import overflow, paths
from .._memory.sweep import sweep
from .._os import files, folder
from .._os.native import lib
from .survey import Entry, survey
from .table import print_table


def _text(value: Any) -> str:
    """Names and reasons come from other programs, and must not steer the terminal."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = str(value)
    return text if text.isprintable() else ascii(text)


def _size(count: float) -> str:
    for unit in "B", "KiB", "MiB":
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def _row(entry: Entry) -> list[str]:
    state = " ".join(f"{key}={_text(value)}" for key, value in entry.state.items())
    cells = entry.name or entry.segment, entry.kind, _size(entry.bytes), entry.held, entry.pins
    return [*map(_text, cells), entry.problem or state]


def ls(as_json: bool) -> int:
    """List the shared objects on this machine."""
    entries = survey()
    if as_json:
        print(json.dumps([asdict(entry) for entry in entries]))
    else:
        heading = ["NAME", "KIND", "SIZE", "HELD", "PINS", "STATE"]
        print_table([heading, *map(_row, entries)], right={2, 4})
    return 0


def show(name: str, as_json: bool) -> int:
    """Describe one object."""
    if not (found := survey(paths.NAME + name) or survey(name)):
        raise paths.no_such_name(name)
    facts = asdict(found[0])
    if as_json:
        print(json.dumps(facts))
    else:
        facts |= facts.pop("state")
        print_table([[key, _text(value)] for key, value in facts.items() if value is not None])
    return 0


def _names_meant(word: str, existing: list[str]) -> list[str]:
    """A word that is a name means that name alone, whatever characters it has."""
    for literal in word, word.removeprefix(paths.NAME):  # `show` takes the file's name too.
        if literal in existing:
            return [literal]
    if matches := [name for name in existing if fnmatchcase(name, word)]:
        return matches
    raise paths.no_such_name(word)


def _free(name: str, force: bool) -> bool:
    outcome = files.remove_name(paths.name_path(name), None, only_if_unused=not force)
    if outcome in (lib.AT_NAME_HELD, lib.AT_NAME_PINNED):
        users = "a process holds it" if outcome == lib.AT_NAME_HELD else "a message refers to it"
        raise OSError(
            errno.EBUSY,
            f"it is in use ({users}), and whoever next asked for the name would get another "
            "object: stop its users first. --force frees the name all the same",
        )
    return bool(outcome == lib.AT_NAME_REMOVED)


def _free_all(names: list[str], force: bool) -> tuple[list[str], list[str]]:
    """The names that were freed, and why the rest were not. A queue may be another's only user."""
    removed: list[str] = []
    while True:
        sweep()
        before, failures = len(removed), {}
        for name in names:
            try:
                if _free(name, force):
                    removed.append(name)
            except OSError as error:
                failures[name] = f"{name!r}: {error.strerror}"
        if len(removed) == before:
            return removed, [*failures.values()]
        names = [*failures]


def rm(names: list[str], force: bool, as_json: bool) -> int:
    """Discard named objects that are not in use, also by patterns such as 'app-*'."""
    existing = sorted(paths.with_prefix(paths.NAME, folder.filenames()))
    meant, unknown = [], []
    for word in names:
        try:
            meant += _names_meant(word, existing)
        except FileNotFoundError as error:
            unknown.append(str(error.strerror))
    removed, refused = _free_all(meant, force)
    failures = unknown + refused
    if as_json and (removed or not failures):
        print(json.dumps({"removed": [paths.NAME + name for name in removed]}))
    elif removed:
        print(*(f"removed {_text(name)}" for name in removed), sep="\n")
    if failures:
        raise ValueError("; ".join(failures))
    return 0


def requeue(name: str, as_json: bool) -> int:
    """Put a queue's dead letters back, to be delivered again."""
    with Queue.open(name) as queue:
        count = queue.dead_letters.requeue()
    print(json.dumps({"requeued": count}) if as_json else f"requeued {count} message(s)")
    return 0


def clean(as_json: bool) -> int:
    """Remove what killed processes left. Named objects, and any in use, stay."""
    sizes = {entry.segment: entry.bytes for entry in survey()}
    removed = sorted(sweep())
    overflow.remove_abandoned()
    freed = sum(sizes.get(filename, 0) for filename in removed)
    if as_json:
        print(json.dumps({"removed": removed, "bytes": freed}))
    else:
        print(f"removed {len(removed)} file(s), which frees {_size(freed)}")
    return 0
