"""ls, show, rm and clean. Each returns the exit status, and its docstring is its help."""

import json
from dataclasses import asdict
from typing import Any

from .._memory import reclaim, segments
from .._os import files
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
    if not (found := survey(files.NAME + name) or survey(name)):
        raise files.no_such_name(name)
    facts = asdict(found[0])
    if as_json:
        print(json.dumps(facts))
    else:
        facts |= facts.pop("state")
        print_table([[key, _text(value)] for key, value in facts.items() if value is not None])
    return 0


def rm(name: str, as_json: bool) -> int:
    """Free a name. The memory goes once no process holds it."""
    if not survey(files.NAME + name):
        name = name.removeprefix(files.NAME)  # as `show` takes it too
    try:
        segments.unlink(name)
    except FileNotFoundError:
        raise files.no_such_name(name) from None
    print(json.dumps({"removed": [files.NAME + name]}) if as_json else f"removed {_text(name)}")
    return 0


def clean(as_json: bool) -> int:
    """Remove what killed processes left. Named objects, and any in use, stay."""
    sizes = {entry.segment: entry.bytes for entry in survey()}
    removed = sorted(reclaim.sweep())
    freed = sum(sizes.get(filename, 0) for filename in removed)
    if as_json:
        print(json.dumps({"removed": removed, "bytes": freed}))
    else:
        print(f"removed {len(removed)} file(s), which frees {_size(freed)}")
    return 0
