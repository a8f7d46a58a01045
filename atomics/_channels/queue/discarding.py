"""Emptying a queue, even one whose files are gone."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ..._errors import Closed, Corrupt, is_from_signal_handler
from ..._memory import reclaim
from ..._os.native import core, lib
from ..batch import MESSAGES_PER_SLICE
from . import transit
from .burial import behind_lock, take_now
from .records import with_files

if TYPE_CHECKING:
    from .queue import Queue


def _discard_some(source: Queue, most: int) -> int:
    hand, options = core.Hand(source), lib.AT_TAKE_PAST_DOOMED | lib.AT_TAKE_REVIEWING
    try:
        if isinstance(first := take_now(source, hand, options), int):
            return 0
        source._take_into(hand, batch := [first], min(most, MESSAGES_PER_SLICE))
        for index, taken in enumerate(batch):
            if type(taken) is not bytes:
                with suppress(FileNotFoundError):
                    with_files(source, hand, index, taken)
        hand._kept = len(batch)
        return len(batch)
    finally:
        hand._kept = 0


def shrink(target: Queue, must_discard: bool) -> None:
    """If need be, this moves the head to the tail, and leaves the files between to `strays`."""
    attempt = partial(behind_lock, target, lib.AT_CONSUMER)
    if must_discard or attempt(partial(target._shrink, lib.AT_SHRINK_NOW)) == lib.AT_QUEUE_FAILED:
        attempt(partial(target._shrink, lib.AT_SHRINK_DISCARDING))


def remove_strays(target: Queue) -> None:
    reclaim.drop(transit.strays(target, is_held=True))


def clear(source: Queue) -> int:
    """Messages are taken, so that exactly their files go, and not those of borrowed ones."""
    waiting, count, is_stuck = source.qsize(), 0, False
    try:
        while count < waiting and (taken := _discard_some(source, waiting - count)):
            count += taken
    except Closed:
        pass
    except (OSError, Corrupt, MemoryError) as error:
        if is_from_signal_handler(error):
            raise
        count, is_stuck = count + source.qsize(), True
    shrink(source, is_stuck)
    remove_strays(source)
    return count
