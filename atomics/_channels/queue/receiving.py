"""Taking messages from a queue and loading them, one at a time or in a batch.

Whoever makes a Hand ends it in a `finally`, by assigning to `_kept`.
"""

from __future__ import annotations

import queue
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from ..._errors import is_from_signal_handler
from ..._os import folder
from ..._os.native import core, lib
from ..._wait.gates import Steps
from ..batch import MESSAGES_PER_SLICE
from .burial import bury, bury_doomed, describe, is_cancellation
from .growth import add_table
from .records import Taken, is_for_once, load, with_files

if TYPE_CHECKING:
    from .queue import Queue

# Fetching a connection has up to this many files open at once.
_DESCRIPTORS_TO_LOAD = 3
_MOST_LOADS = 4
_BURIAL_PAUSE_SECONDS = 1.0
_no_burial_until = 0.0
_OK, _NO_ROOM = lib.AT_QUEUE_OK, lib.AT_QUEUE_NO_ROOM
# These errors are the receiver's own, so the message stays for another.
_NOT_THE_MESSAGES = {*folder.SHORTAGES, *folder.REFUSALS}


def _bury_some(source: Queue) -> None:
    """Trying costs a sweep when there is no room, so a failure is followed by a pause."""
    global _no_burial_until
    if monotonic() >= _no_burial_until and not bury_doomed(source, MESSAGES_PER_SLICE):
        _no_burial_until = monotonic() + _BURIAL_PAUSE_SECONDS


def taking(source: Queue, hand: core.Hand, always: bool, spin: bool = False) -> Steps[Taken]:
    """Unless it is to be `always`, only a message that needs files is taken in hand."""
    gates, options, into = None, 0, hand if always else None
    while True:
        taken: Taken | int = source._take(0, into, options)
        if not isinstance(taken, int):
            return taken
        if taken == lib.AT_QUEUE_UNPREPARED:
            if into is not None:
                raise TypeError(
                    "the next message has a connection, a socket or a shared tensor, which can be "
                    "loaded only once and so cannot be borrowed: it stays, for get()"
                )
            into = hand
        elif taken == lib.AT_QUEUE_DOOMED:
            _bury_some(source)
            options |= lib.AT_TAKE_PAST_DOOMED
        elif taken != _NO_ROOM or not add_table(source):
            if options & lib.AT_TAKE_REVIEWING:
                raise queue.Empty
            message, lock = gates = gates or source._gates(lib.AT_CONSUMER, spin, hand._is_borrow)
            has_time = yield message if taken == lib.AT_QUEUE_WAIT else lock
            # The last look never misses what a dead process had.
            options = 0 if has_time else lib.AT_TAKE_REVIEWING


def _require_descriptors() -> None:
    with ExitStack() as spare:
        for _ in range(_DESCRIPTORS_TO_LOAD):
            spare.enter_context(folder.opened())


def _require_repeatable(attempt: Callable[[], object], error: BaseException) -> None:
    """Raise what a signal handler has raised, if anything. Only a message's own error repeats."""
    errors = [error]
    while len(set(names := [type(each).__name__ for each in errors])) == len(names) < _MOST_LOADS:
        try:
            attempt()
        except BaseException as again:
            if is_cancellation(again):
                raise
            errors.append(again)
        else:
            raise error
    for earlier, name in zip(errors, names, strict=True):
        if name != names[-1]:
            raise earlier


def _give_up(source: Queue, hand: core.Hand | None, taken: Taken, error: BaseException) -> None:
    try:
        bury(source, hand or taken, f"it could not be unpickled: {describe(error)}")
        note = "The message is now among the queue's dead_letters."
    except OSError as problem:
        if is_from_signal_handler(problem):
            raise
        stays = hand is not None and hand._max_deliveries <= sys.maxsize
        fate = "goes back to the queue" if stays else "is lost"
        note = f"The message {fate}, since no dead letter could be stored: {problem}"
        if hand is not None:
            hand._has_failed, hand._kept = True, int(not stays)
    with suppress(AttributeError, TypeError):  # It may be a frozen dataclass.
        error.add_note(note)


def refuse(source: Queue, hand: core.Hand | None, taken: Taken, error: BaseException) -> None:
    """Make a dead letter of a message that has failed to load."""
    if is_cancellation(error):
        return
    hand = hand if hand is not None and hand._deliveries else None
    if hand is not None and not is_for_once(taken):
        hand._has_failed = True  # It may fail like this once in each new process.
        _require_repeatable(partial(load, taken), error)
    _give_up(source, hand, taken, error)


def deliver(source: Queue, hand: core.Hand | None, taken: Taken) -> Any:
    """Load the first message. If that fails, it becomes a dead letter, or stays in the hand."""
    if hand is not None and type(taken) is not bytes and taken[0] != lib.AT_QUEUE_PARCEL:
        try:
            if is_for_once(taken):
                _require_descriptors()
            taken = with_files(source, hand, 0, taken)
        except Exception as error:
            if getattr(error, "errno", None) in _NOT_THE_MESSAGES:
                error.add_note("The message stays in the queue, for a receiver that can open it.")
            else:
                _require_repeatable(partial(with_files, source, hand, 0, taken), error)
                _give_up(source, hand, taken, error)
            raise
    try:
        return core.unpickle(taken) if type(taken) is bytes else load(taken)
    except BaseException as error:
        refuse(source, hand, taken, error)
        raise


def _load_more(source: Queue, hand: core.Hand, batch: list[Taken], objects: list[Any]) -> bool:
    """False if a message cannot be loaded."""

    def load_next() -> Any:
        return load(with_files(source, hand, len(objects), batch[len(objects) - start]))

    start, unpickle = len(objects), core.unpickle
    try:
        for taken in batch:
            objects += (unpickle(taken) if type(taken) is bytes else load_next(),)
    except BaseException as error:
        if len(objects) - start == len(batch) or is_cancellation(error):
            raise
        _require_repeatable(load_next, error)
        return False
    return True


def fill_batch(source: Queue, hand: core.Hand, first: Taken, limit: int) -> list[Any]:
    """The hand may end up with more messages than this gives."""
    objects = [deliver(source, hand, first)]
    status = _OK if type(first) is bytes or not is_for_once(first) else lib.AT_QUEUE_WAIT
    while (lacking := limit - len(objects)) and (
        status == _OK or (status == _NO_ROOM and _grows(source))
    ):
        batch: list[Taken] = []
        most = lacking if lacking < MESSAGES_PER_SLICE else MESSAGES_PER_SLICE
        status = source._take_into(hand, batch, most)
        if batch and not _load_more(source, hand, batch, objects):
            break
    return objects


def _grows(source: Queue) -> bool:
    try:
        return add_table(source)
    except OSError as error:
        if is_from_signal_handler(error):
            raise
        return False
