"""The files that a dict has grown by: its extents, and its further tables of locks by key."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING, Any

from .._errors import Corrupt, is_from_signal_handler
from .._memory import pins
from .._os import files
from .._os.native import core, ffi, lib
from .._os.spare import with_spare_descriptor

if TYPE_CHECKING:
    from .atomic_dict import AtomicDict

    Dict = AtomicDict[Any, Any]

_REMEDIES = {
    errno.ENOMEM: "raise the limit on this process's address space (ulimit -v)",
    errno.EMFILE: "close some files, or raise their limit (ulimit -n)",
}


def extent_name(generation: int, number: int) -> str:
    return f"{generation:x}-{number}.{pins.PART}"


def table_name(number: int) -> str:
    return f"locks-{number}.{pins.PART}"


def plan_of(home_bytes: int, grown_units: int, number: int) -> Any:
    """An at_dict_extent_plan, or None if the dict does not reach that extent."""
    plan = ffi.new("at_dict_extent_plan *")
    return plan if lib.at_dict_plan_extent(home_bytes, grown_units, number, plan) else None


def plans(home_bytes: int, grown_units: int, first: int) -> Iterator[tuple[int, Any]]:
    for number in count(max(first, 1)):
        if (plan := plan_of(home_bytes, grown_units, number)) is None:
            return
        yield number, plan


def explained(target: Dict, error: OSError, what: str) -> OSError:
    """The first error has the folder's secret name, so raise this one outside its handler."""
    remedy = f": {_REMEDIES[error.errno]}" if error.errno in _REMEDIES else ""
    problem = f"{target._label()} cannot {what} ({error.strerror}){remedy}"
    return OSError(error.errno, problem, target._folder().stem)


def _mapped(
    target: Dict, name: str, size: int, used: int, mapping: core.Memory | None = None
) -> core.Memory:
    """The mapping may reach beyond the file, so what is used of it has to be known to be there."""
    if not 0 < used <= files.lstat(path := f"{target._folder().path()}/{name}").st_size:
        raise FileNotFoundError(errno.ENOENT, "it is too short")
    if mapping is not None:
        return mapping
    is_writable = not memoryview(target._memory).readonly
    with files.open_hidden(path, is_writable) as fd:
        return core.Memory(fd, size, is_writable, None, None)


def view_for(target: Dict, generation: int, units: int, key_tables: int) -> core.DictView:
    old, home_bytes = target._view, target._home_bytes
    has_grown_since = old.shape[0] == generation and old.shape[1] <= units
    extents = dict(enumerate(old.extents if has_grown_since else (), 1))
    for number, plan in plans(home_bytes, units, len(extents)):
        name = extent_name(generation, number)
        extents[number] = _mapped(target, name, plan.file_bytes, plan.end[3], extents.get(number))
    if units and not extents:
        raise target._error(lib.AT_CORRUPT)
    tables = [*old.key_tables][:key_tables]
    for number in range(len(tables) + 1, key_tables + 1):
        size = lib.at_key_table_bytes(number)
        tables.append(_mapped(target, table_name(number), size, size))
    mappings = (*extents.values(),), (*tables,)
    return core.DictView(target._memory, home_bytes, generation, units, *mappings)


def renew_view(target: Dict) -> None:
    while True:
        facts = target._facts()
        shape = facts.generation, facts.grown_units, facts.key_tables
        try:
            target._view = with_spare_descriptor(view_for, target, *shape)
            return
        except OSError as error:
            if is_from_signal_handler(error):
                raise
            problem = explained(target, error, "be mapped")
        if problem.errno != errno.ENOENT:
            raise problem
        if target._facts().generation == facts.generation:  # Otherwise it has just been cleared.
            raise Corrupt(
                f"a part of {target._label()} is damaged or gone: see {target._folder().stem}.*"
            )


def strays(target: Dict) -> list[pins.Pin]:
    """Drafts, and the extents of earlier generations. The order keeps out those of later ones."""
    found = pins.inside(target._folder())
    needed = "locks-", f"{target._facts().generation:x}-"
    return [pin for pin in found if not pin.parts[-1].startswith(needed)]


def remove_strays(target: Dict) -> None:
    for pin in strays(target):
        pins.remove(target._folder(), pin.parts[-1])
