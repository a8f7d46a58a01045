"""Taking messages from a queue and loading them, one at a time or in a batch."""

from __future__ import annotations

import errno
import queue
import warnings
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ..._codec.message import Message
from ..._codec.parcel import Parcel, load_sections, take_over_pins
from ..._errors import Closed
from ..._os import files, folder
from ..._os.native import core, lib
from ..._wait.drivers import run
from ..._wait.gates import Steps
from ..batch import MESSAGES_PER_TURN
from . import transit, version_1
from .sending import putting_back

if TYPE_CHECKING:
    from .queue import Queue

# A pickle; or a parcel's kind, its sections, and then any shared objects that it holds.
Taken = bytes | tuple[Any, ...]

# Attaching to a shared object, or fetching a connection, has up to this many files open at once.
_DESCRIPTORS_TO_LOAD = 3

_unpickle = core.unpickle


def load(taken: Taken) -> Any:
    return _unpickle(taken) if type(taken) is bytes else load_sections(taken[1])  # type: ignore[arg-type]


def _take_with_files(source: Queue, ready_up_to: int) -> Taken | int:
    """If descriptors are short, this raises before the message is taken."""
    home = source._folder()
    with folder.opened() as fd:
        transit.announce(source, fd)
        with ExitStack() as spare:
            for _ in range(_DESCRIPTORS_TO_LOAD):
                spare.enter_context(folder.opened())
        taken: Taken | int = source._take(0, ready_up_to)
        if not isinstance(taken, tuple):
            return taken
        kind, sections = taken
        if kind < lib.AT_QUEUE_SKIP:
            kind, sections = lib.AT_QUEUE_PARCEL, version_1.sections(home, *taken)
        try:
            return kind, sections, *take_over_pins(sections, home)
        except PermissionError as error:
            if _put_back(source, [(kind, sections)], 0):
                error.add_note("The message stays in the queue, for a receiver that may open it.")
            raise


def taking(source: Queue, spin: bool = False) -> Steps[Taken]:
    gates = None
    while True:
        taken: Taken | int = source._take(0, 0)
        if isinstance(taken, int) and taken == lib.AT_QUEUE_UNPREPARED:
            taken = _take_with_files(source, lib.AT_QUEUE_PARCEL_ONCE)
        if not isinstance(taken, int):
            return taken
        message, lock = gates = gates or source._gates(lib.AT_CONSUMER, spin)
        if not (yield lock if taken == lib.AT_QUEUE_BUSY else message):
            raise queue.Empty


def _take_more(source: Queue, batch: list[Taken], length: int) -> None:
    while source._take_into(batch, length) == lib.AT_QUEUE_UNPREPARED:
        try:
            taken = _take_with_files(source, lib.AT_QUEUE_PARCEL_WITH_PINS)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.EACCES):
                return  # The next call meets it again.
            raise
        except Closed:
            return
        if isinstance(taken, int):
            return
        batch.append(taken)


def _repack(taken: Taken) -> Message:
    if isinstance(taken, bytes):
        return taken
    kind, (references, pickle, *buffers), *held = taken
    # If its shared objects are not held, their pins are still there.
    return Parcel(pickle, buffers, held, kind == lib.AT_QUEUE_PARCEL_ONCE, bytes(references))


def _put_back(source: Queue, batch: list[Taken], start: int) -> bool:
    """Return the batch's messages from `start` on to the queue. False if there is no room."""
    tally = [0]
    try:
        with files.ignoring_failure:
            run(putting_back(source, [*map(_repack, batch[start:])], tally), None, None)
    finally:
        if tally[0]:
            del batch[start:]
    return bool(tally[0])


def _require_unloadable(taken: Taken, error: Exception) -> None:
    """Raise what a signal handler has raised, if anything. Only a message's own error repeats."""
    errors = [error]
    while len(set(map(type, errors))) == len(errors):
        try:
            load(taken)
        except Exception as again:
            errors.append(again)
        else:
            raise error
    for earlier in errors:
        if type(earlier) is not type(errors[-1]):
            raise earlier


def _load_rest(source: Queue, batch: list[Taken], objects: list[Any]) -> bool:
    """False if a message cannot be loaded. It goes back to the queue, and so do those after it."""
    while len(objects) < len(batch):
        try:
            for taken in batch[len(objects) :]:
                objects.append(load(taken))
        except Exception as error:
            if len(objects) == len(batch):
                raise
            _require_unloadable(batch[len(objects)], error)
            if _put_back(source, batch, len(objects)):
                return False
            del batch[len(objects)]
            warnings.warn(f"a message could not be unpickled: {error!r}", RuntimeWarning, 4)
    return True


def _fill_batch(source: Queue, batch: list[Taken], objects: list[Any], limit: int) -> None:
    while len(batch) < limit:
        length = min(limit, len(batch) + MESSAGES_PER_TURN)
        _take_more(source, batch, length)
        if not _load_rest(source, batch, objects) or len(batch) < length:
            return


def _can_put_back(first: Taken) -> bool:
    """That takes a descriptor, and a message that can be loaded a second time."""
    if isinstance(first, tuple) and first[0] == lib.AT_QUEUE_PARCEL_ONCE:
        return False
    with files.ignoring_failure, folder.opened():
        return True
    return False


def load_batch(source: Queue, first: Taken, limit: int) -> list[Any]:
    """Whatever this has taken and does not return goes back to the front of the queue."""
    objects, batch = [load(first)], [first]
    if limit == 1 or source.empty() or not _can_put_back(first):
        return objects
    try:
        # On Python 3.13, an interrupt at the end of a loop written here would skip the handler.
        _fill_batch(source, batch, objects, limit)
        return objects
    except BaseException as error:
        if not source.closed and not _put_back(source, batch, 0):
            error.add_note(f"{len(batch)} messages could not be returned to the queue")
        raise
