"""How far a dict grows at a time, and allocating that.

Growing takes no lock. Rivals allocate the same bytes of the same files, and one of them then notes
the growth. What a killed process has allocated serves the next growth.
"""

from __future__ import annotations

import errno
from contextlib import suppress
from typing import TYPE_CHECKING

from .._errors import is_from_signal_handler
from .._memory import pins, sweep
from .._memory.allocation import require_room
from .._os import files, folder, room
from .._os.native import core, lib, pointer
from .._os.spare import with_spare_descriptor
from . import parts

if TYPE_CHECKING:
    from .parts import Dict

_UNIT_BYTES = int(lib.at_dict_layout.unit_bytes)
# A unit of room takes less than this, with its share of the index.
_BYTES_FOR_A_UNIT = 40
# A step is this share of the dict, within these sizes.
_STEP_SHARE, _LEAST_STEP, _LARGEST_STEP = 16, (32 << 10) // _UNIT_BYTES, (512 << 10) // _UNIT_BYTES
# Others may be allocating under the same memory limit, so a large value's room comes in pieces.
_LARGEST_PIECE = (16 << 20) // _UNIT_BYTES


def _opened(target: Dict, name: str) -> core.Descriptor:
    """The file gets its name only once every holder can open it."""
    while True:
        with suppress(FileNotFoundError):
            return files.open_hidden(f"{target._folder().path()}/{name}")
        with files.ignoring_failure:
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


def _allocate(target: Dict, name: str, ranges: list[tuple[int, int]]) -> None:
    try:
        with _opened(target, name) as fd:
            for start, end in ranges:
                files.allocate(fd, start, end)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise room.no_space(sum(end - start for start, end in ranges)) from None


def _spare_units(target: Dict) -> tuple[float, int]:
    """What the host can spare, and the bytes beyond that. A bound that it can hold is a right."""
    host, bound = room.measure(folder.path()), target.capacity_bytes
    has_right = bound is not None and bound * 8 // 7 <= host.total
    kept_free = 0 if has_right else int(host.reserve / 2)
    return (host.free - kept_free) / _BYTES_FOR_A_UNIT, kept_free


def _units_ahead(target: Dict, generation: int, units: int, wanted: int) -> int:
    """What a rival has allocated beyond the dict's room, or a process that has been killed."""
    ahead = 0
    for number, plan in parts.plans(target._home_bytes, units + wanted, 1):
        old = parts.plan_of(target._home_bytes, units, number)
        with files.ignoring_failure:
            name = parts.extent_name(generation, number)
            size = files.lstat(f"{target._folder().path()}/{name}").st_size
            ahead += max(size - (plan.start[3] if old is None else old.end[3]), 0)
    return ahead // _UNIT_BYTES


def _step(target: Dict, generation: int, units: int, least: int, most: int) -> int:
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


def _extend(target: Dict, generation: int, old_units: int, new_units: int) -> None:
    for number, plan in parts.plans(target._home_bytes, new_units, 1):
        old = parts.plan_of(target._home_bytes, old_units, number)
        if old is None or old.end[3] < plan.end[3]:
            ranges = [*zip(plan.start if old is None else old.end, plan.end, strict=True)]
            _allocate(target, parts.extent_name(generation, number), ranges)


def _grow(target: Dict, generation: int, units: int, least: int, most: int) -> None:
    """The view comes first, since a growth that cannot be mapped would leave the dict useless."""
    new_units = units + _step(target, generation, units, least, most)
    _extend(target, generation, units, new_units)
    view = parts.view_for(target, generation, new_units, target._facts().key_tables)
    if lib.at_dict_note_growth(pointer(target), generation, units, new_units):
        target._view = view


def grow(target: Dict, generation: int, units: int, least: int, most: int, must: bool) -> bool:
    """False if there is no room for a growth that the dict can do without."""
    try:
        with_spare_descriptor(_grow, target, generation, units, least, most)
        return True
    except OSError as error:
        if is_from_signal_handler(error):
            raise
        problem = parts.explained(target, error, "grow")
    finally:
        if not target.closed and target._facts().generation != generation:
            parts.remove_strays(target)
    if ((facts := target._facts()).generation, facts.grown_units) != (generation, units):
        return True  # A rival has taken the room, for this very dict.
    if must or problem.errno not in (errno.ENOSPC, errno.ENOMEM):
        raise problem
    return False


def add_key_table(target: Dict, number: int) -> None:
    if not (size := lib.at_key_table_bytes(number)):
        raise target._error(lib.AT_CORRUPT)
    try:
        with_spare_descriptor(require_room, size, size)
        with_spare_descriptor(_allocate, target, parts.table_name(number), [(0, size)])
        lib.at_dict_note_key_table(pointer(target), number)
        return
    except OSError as error:
        if is_from_signal_handler(error):
            raise
        problem = parts.explained(target, error, "hold more locks at once")
    raise problem
