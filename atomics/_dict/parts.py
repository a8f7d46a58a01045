"""The files that a dict grows by: its extents, and its further tables of locks by key.

Growing takes no lock. Rivals allocate the same bytes of the same files, and one of them then notes
the growth. What a killed process has allocated serves the next growth.
"""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any

from .._errors import Corrupt
from .._memory import pins, sweep
from .._memory.allocation import require_room
from .._os import files, folder, room
from .._os.native import core, ffi, lib, pointer

if TYPE_CHECKING:
    from .atomic_dict import AtomicDict

_UNIT_BYTES = int(lib.at_dict_layout.unit_bytes)
# A unit of room takes less than this, with its share of the index.
_BYTES_FOR_A_UNIT = 40
# A step is this share of the dict, within these sizes. The largest takes about two milliseconds.
_STEP_SHARE, _LEAST_STEP, _LARGEST_STEP = 16, (32 << 10) // _UNIT_BYTES, (512 << 10) // _UNIT_BYTES
# Others may be allocating under the same memory limit, so a large value's room comes in pieces.
_LARGEST_PIECE = (16 << 20) // _UNIT_BYTES


def _extent_name(generation: int, number: int) -> str:
    return f"{generation:x}-{number}.{pins.PART}"


def _table_name(number: int) -> str:
    return f"locks-{number}.{pins.PART}"


def _plan(home_bytes: int, grown_units: int, number: int) -> Any:
    """An at_dict_extent_plan, or None if the dict does not reach that extent."""
    plan = ffi.new("at_dict_extent_plan *")
    return plan if lib.at_dict_plan_extent(home_bytes, grown_units, number, plan) else None


def _plans(home_bytes: int, grown_units: int, first: int) -> Iterator[tuple[int, Any]]:
    for number in count(max(first, 1)):
        if (plan := _plan(home_bytes, grown_units, number)) is None:
            return
        yield number, plan


def _mapped(
    target: AtomicDict[Any, Any],
    name: str,
    size: int,
    used: int,
    mapping: core.Memory | None = None,
) -> core.Memory:
    """The mapping may reach beyond the file, so what is used of it has to be known to be there."""
    is_writable = not memoryview(target._memory).readonly
    with files.open_hidden(f"{target._folder().path()}/{name}", is_writable) as fd:
        if not 0 < used <= files.fstat(fd).st_size:
            raise FileNotFoundError(errno.ENOENT, "it is too short")
        return mapping or core.Memory(fd, size, is_writable, None, None)


def _view_for(target: AtomicDict[Any, Any], facts: Any) -> core.DictView:
    old, home_bytes = target._view, target._home_bytes
    generation, grown_units = old.shape
    has_grown_since = generation == facts.generation and grown_units <= facts.grown_units
    extents = dict(enumerate(old.extents if has_grown_since else (), 1))
    for number, plan in _plans(home_bytes, facts.grown_units, len(extents)):
        name = _extent_name(facts.generation, number)
        extents[number] = _mapped(target, name, plan.file_bytes, plan.end[3], extents.get(number))
    if facts.grown_units and not extents:
        raise target._error(lib.AT_CORRUPT)
    tables = [*old.key_tables][: facts.key_tables]
    for number in range(len(tables) + 1, facts.key_tables + 1):
        size = lib.at_key_table_bytes(number)
        tables.append(_mapped(target, _table_name(number), size, size))
    shape = facts.generation, facts.grown_units
    return core.DictView(target._memory, home_bytes, *shape, (*extents.values(),), (*tables,))


def renew_view(target: AtomicDict[Any, Any]) -> None:
    while True:
        facts = target._facts()
        try:
            target._view = _view_for(target, facts)
            return
        except OSError as error:
            if error.errno is None:  # A signal handler has raised it.
                raise
            number, reason = error.errno, error.strerror
        # These are raised out here, since the first error has the folder's secret name.
        if number != errno.ENOENT:
            problem = f"a part of {target._label()} cannot be mapped ({reason})"
            raise OSError(number, problem, target._folder().stem)
        if target._facts().generation == facts.generation:  # Otherwise it has just been cleared.
            raise Corrupt(
                f"a part of {target._label()} is damaged or gone: see {target._folder().stem}.*"
            )


def _opened(target: AtomicDict[Any, Any], name: str) -> core.Descriptor:
    """The file gets its name only once every holder can open it."""
    while True:
        with suppress(FileNotFoundError):
            return files.open_hidden(f"{target._folder().path()}/{name}")
        sweep.sweep_for(0)
        draft = ""
        try:
            path = target._folder().make()
            with files.create(draft := f"{path}/new-{files.new_nonce():x}.{pins.PART}") as fd:
                files.make_private(fd)
            files.share_with_holders(draft)
            files.link(draft, f"{path}/{name}")
        except (FileNotFoundError, FileExistsError):
            pass  # A sweep has removed the draft or its folder, or a rival has come first.
        finally:
            if draft:
                files.remove(draft)
            target._folder().tidy()


def _allocate(target: AtomicDict[Any, Any], name: str, ranges: list[tuple[int, int]]) -> None:
    try:
        with _opened(target, name) as fd:
            for start, end in ranges:
                files.allocate(fd, start, end)
        return
    except OSError as error:
        if error.errno is None:
            raise
        number, reason = error.errno, error.strerror
    if number == errno.ENOSPC:
        raise room.no_space(sum(end - start for start, end in ranges))
    raise OSError(number, f"{target._label()} cannot grow ({reason})", target._folder().stem)


def _spare_units(target: AtomicDict[Any, Any]) -> tuple[float, int]:
    """What the host can spare, and the bytes beyond that. A bound that it can hold is a right."""
    host, bound = room.measure(folder.path()), target.capacity_bytes
    has_right = bound is not None and bound * 8 // 7 <= host.total
    kept_free = 0 if has_right else int(host.reserve / 2)
    return (host.free - kept_free) / _BYTES_FOR_A_UNIT, kept_free


def _units_ahead(target: AtomicDict[Any, Any], generation: int, units: int, wanted: int) -> int:
    """What a rival has allocated beyond the dict's room, or a process that has been killed."""
    ahead = 0
    for number, plan in _plans(target._home_bytes, units + wanted, 1):
        old = _plan(target._home_bytes, units, number)
        with files.ignoring_failure:
            size = files.lstat(
                f"{target._folder().path()}/{_extent_name(generation, number)}"
            ).st_size
            ahead += max(size - (plan.start[3] if old is None else old.end[3]), 0)
    return ahead // _UNIT_BYTES


def _step(target: AtomicDict[Any, Any], generation: int, units: int, least: int, most: int) -> int:
    spare, kept_free = _spare_units(target)
    if spare < least:
        sweep.sweep()
        spare, kept_free = _spare_units(target)
        spare += _units_ahead(target, generation, units, least)
    if spare < least:
        raise room.no_space(least * _BYTES_FOR_A_UNIT, kept_free)
    share = (target._home_bytes // _UNIT_BYTES + units) // _STEP_SHARE
    step = min(least, _LARGEST_PIECE) + min(max(share, _LEAST_STEP), _LARGEST_STEP)
    return int(min(step - step % 64, most, spare))


def _extend(target: AtomicDict[Any, Any], generation: int, old_units: int, new_units: int) -> None:
    for number, plan in _plans(target._home_bytes, new_units, 1):
        old = _plan(target._home_bytes, old_units, number)
        if old is None or old.end[3] < plan.end[3]:
            ranges = [*zip(plan.start if old is None else old.end, plan.end, strict=True)]
            _allocate(target, _extent_name(generation, number), ranges)


def grow(
    target: AtomicDict[Any, Any], generation: int, units: int, least: int, most: int, must: bool
) -> bool:
    """False if the host refuses what the dict can do without."""
    try:
        new_units = units + _step(target, generation, units, least, most)
        _extend(target, generation, units, new_units)
        lib.at_dict_note_growth(pointer(target), generation, units, new_units)
    except OSError as error:
        if error.errno is None or (must and error.errno != errno.ENOSPC):
            raise
        if ((facts := target._facts()).generation, facts.grown_units) == (generation, units):
            if not must:
                return False
            problem = f"{target._label()} cannot grow: {error.strerror}"
            raise OSError(errno.ENOSPC, problem) from None
    finally:
        if not target.closed and target._facts().generation != generation:
            remove_strays(target)
    renew_view(target)
    return True


def add_key_table(target: AtomicDict[Any, Any], number: int) -> None:
    if not (size := lib.at_key_table_bytes(number)):
        raise target._error(lib.AT_CORRUPT)
    require_room(size, size)
    _allocate(target, _table_name(number), [(0, size)])
    lib.at_dict_note_key_table(pointer(target), number)


def strays(target: AtomicDict[Any, Any]) -> list[pins.Pin]:
    """Drafts, and the extents of earlier generations. The order keeps out those of later ones."""
    found = pins.inside(target._folder())
    needed = "locks-", f"{target._facts().generation:x}-"
    return [pin for pin in found if not pin.parts[-1].startswith(needed)]


def remove_strays(target: AtomicDict[Any, Any]) -> None:
    for pin in strays(target):
        pins.remove(target._folder(), pin.parts[-1])
