"""How large a queue's next extent is, and where it goes."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..._errors import is_from_signal_handler
from ..._memory import overflow, sweep
from ..._memory.allocation import require_room
from ..._os import disk, folder, room
from ..._os.native import lib

if TYPE_CHECKING:
    from .queue import Queue

# Each extent is this many times the last, up to a size or to so many messages, whichever is more.
GROWTH = 4
LARGEST_EXTENT = 4 << 20
MESSAGES_PER_EXTENT = 3
# Beyond this size, an extent is no larger than its message.
LARGEST_SHARED_EXTENT = 256 << 20

# An empty folder is removed by whoever empties it, which can be just before we use it.
_FOLDER_TRIES = 100

# Is given an extent's size, and whether it is to be on disk. Returns a status or a negated errno.
Attempt = Callable[[int, bool], int]


def next_extent_bytes(last_extent: int, message_bytes: int, borrowed: int = 0) -> int:
    """A borrowed message keeps its room, and that of those which are done after it."""
    # Messages that are about as large as this one have to fit as well.
    each = message_bytes + message_bytes // 64 + int(lib.at_queue_layout.record_overhead)
    largest = max(
        LARGEST_EXTENT, min((MESSAGES_PER_EXTENT + 2 * borrowed) * each, LARGEST_SHARED_EXTENT)
    )
    wanted = min(GROWTH * last_extent, largest)
    return max(wanted // each, 1) * each


def _choices(least: int, preferred: int, backlog: int) -> list[tuple[int, bool]]:
    """Sizes to try, and whether on disk. A backlog takes no more shared memory than it leaves,
    unless the disk is full. Even then it leaves half of the reserve, so that others can move."""
    host = room.measure(folder.path())
    free, reserve = host.free, host.reserve
    spare = free - max(reserve, backlog)
    choices = [(size, False) for size in (preferred, least) if size <= spare]
    choices += (preferred, True), (least, True)
    if least <= free - (reserve / 2 if backlog else 0):
        choices.append((least, False))
    return choices


def _prepare(target: Queue, size: int, on_disk: bool) -> int:
    """Make the extent's folder. Returns 0, or a negated errno."""
    try:
        if not on_disk:
            target._folder().make()
            return 0
        path = overflow.make_folder(target._folder_on_disk(), target._folder())
        # Merely trying would fill the file system for others, for a moment.
        return -errno.ENOSPC if size > room.measure(path).free else 0
    except OSError as error:
        if is_from_signal_handler(error) or error.filename is None:
            raise
        return -(error.errno or errno.EIO)


def _try_choice(target: Queue, size: int, on_disk: bool, attempt: Attempt) -> int:
    home = target._folder_on_disk() if on_disk else target._folder()
    try:
        for _ in range(_FOLDER_TRIES):
            status = _prepare(target, size, on_disk) or attempt(size, on_disk)
            if status != -errno.ENOENT:
                break
        return status
    finally:
        home.tidy()
        del home  # Otherwise a traceback would keep the memory.


def _cannot_grow(target: Queue, least: int, failures: dict[bool, int]) -> OSError:
    """`failures` has the errno of each medium that was tried, by whether it is on disk."""
    refusals = [number for number in failures.values() if number in folder.REFUSALS]
    if failures.get(False, errno.ENOSPC) == errno.ENOSPC:
        in_memory = str(room.measure(folder.path()))
    else:
        in_memory = f"refuses them ({disk.describe(failures[False])})"
    on_disk = disk.describe(failures.get(True, errno.ENOSPC))
    remedy = "let this process's user write there" if refusals else "make room in one"
    return OSError(
        refusals[0] if refusals else errno.ENOSPC,
        f"the queue needs {least} more bytes, but shared memory ({folder.path()}) {in_memory}, and "
        f"its overflow folder on disk ({target._overflow_stem}) cannot take them either "
        f"({on_disk}): {remedy}, or wait for receivers to catch up. TMPDIR, where a queue is "
        "created, chooses the disk",
    )


def with_new_extent(
    target: Queue, content_bytes: int, preferred: int, backlog: int, attempt: Attempt
) -> int:
    """Make the attempt with each size and medium until one has room, and return its status."""
    least = content_bytes + lib.at_queue_layout.record_overhead
    sweep.sweep_for(least)
    failures = {}
    for swept in False, True:
        if swept:
            sweep.sweep()
        for size, on_disk in _choices(least, max(least, preferred), backlog):
            if (status := _try_choice(target, size, on_disk, attempt)) >= 0:
                return status
            if -status in folder.SHORTAGES:
                raise OSError(-status, disk.describe(-status))
            failures[on_disk] = -status
    raise _cannot_grow(target, least, failures)


def add_table(target: Queue) -> bool:
    """Make more slots for messages in hand. False if another receiver has the lock."""
    size = target._next_table_bytes()
    require_room(size, size)
    if (status := _try_choice(target, size, False, target._add_table)) < 0:
        raise OSError(
            -status,
            f"the queue needs {size} more bytes in {folder.path()} to lend more messages at once "
            f"({disk.describe(-status)}). No message has been taken",
        )
    return bool(status == lib.AT_QUEUE_OK)
