"""Getting messages into a queue when they do not go in at once."""

from __future__ import annotations

import math
import queue
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

from ..._codec.message import Message, Parcel
from ..._os import folder
from ..._os.native import core, lib, pointer
from ..._wait.drivers import run, seconds
from ..._wait.gates import YIELD, Bell, Steps
from ..batch import MESSAGES_PER_SLICE
from . import transit
from .growth import next_extent_bytes, with_new_extent

if TYPE_CHECKING:
    from .queue import Queue

Record = tuple[int, tuple[Any, ...]]
# A list of one int. Native code raises it along with a put, so no interrupt makes it wrong.
SentCount = list[int]
# What the put also ends: a hand's message, or the dead letter that has this count.
Origin = core.Hand | int | None

_OK, _PICKLE, _PARCEL = lib.AT_QUEUE_OK, lib.AT_QUEUE_PICKLE, lib.AT_QUEUE_PARCEL
_ENDINGS = _OK, lib.AT_QUEUE_OVERTAKEN


class _LockWithoutTimeout(Bell):
    """put_nowait fails only at a bound, however long another sender takes over its own message."""

    __slots__ = ()
    overtime = math.inf


def _record(message: Message) -> Record:
    if isinstance(message, bytes):
        return _PICKLE, (message,)
    if message.loads_once:
        return lib.AT_QUEUE_PARCEL_ONCE, message.parts
    return lib.AT_QUEUE_PARCEL_WITH_PINS if message.has_pins else _PARCEL, message.parts


def _size(message: Message) -> int:
    return len(message) if isinstance(message, bytes) else message.size


def _offer_once(
    target: Queue, message: Message, sent_count: SentCount, timeout: Any, abort: Any
) -> bool:
    """Try once, unless it has shared objects. With a timeout, it may wait for a moment."""
    if type(message) is Parcel and message.segments:
        return False
    return bool(
        target._offer(_record(message), None, sent_count, timeout, abort, 0, 0, False) == _OK
    )


def _with_pins(
    target: Queue, message: Message, sent_count: SentCount, attempt: Callable[[], int]
) -> int:
    """Pin only for the attempt, so that a sender killed while it waits leaves the queue nothing."""
    if not isinstance(message, Parcel) or not message.segments:
        return attempt()
    before, home = sent_count[0], target._folder()
    with folder.opened() as fd:
        transit.announce(target, fd)
        try:
            message.pin(home)
            return attempt()
        finally:
            if sent_count[0] == before:
                message.unpin(home)


def _append(
    target: Queue, message: Message, origin: Origin, sent_count: SentCount, since: int
) -> int:
    attempt = partial(target._offer, _record(message), origin, sent_count, 0, None, since)
    if (status := attempt(0, False)) != lib.AT_QUEUE_NO_ROOM:
        return status
    fill, size = target._fill(), _size(message)
    preferred = next_extent_bytes(fill.extent_bytes, size, fill.borrowed)
    return with_new_extent(target, size, preferred, fill.used_bytes, attempt)


def sending(
    target: Queue, message: Message, sent_count: SentCount, timeout: Any, origin: Origin = None
) -> Steps[None]:
    since = monotonic_ns()
    append = partial(_append, target, message, origin, sent_count, since)
    room, lock = target._gates(lib.AT_PRODUCER)
    if seconds(timeout) <= 0:
        lock = _LockWithoutTimeout(target, lib.at_queue_layout.lock_bell[lib.AT_PRODUCER], True)
    try:
        while (status := _with_pins(target, message, sent_count, append)) not in _ENDINGS:
            if not (yield lock if status == lib.AT_QUEUE_BUSY else room):
                raise queue.Full
    finally:
        with suppress(ValueError):  # The handle has been closed, so the claim will lapse.
            lib.at_queue_withdraw(pointer(target), since)


def send(target: Queue, message: Message, timeout: Any, abort: Any) -> None:
    sent_count = [0]
    if not _offer_once(target, message, sent_count, timeout, abort):
        run(sending(target, message, sent_count, timeout), timeout, abort)


def frozen(message: Message) -> Message:
    """Other tasks run while one waits, and may change the arrays that it is sending."""
    if isinstance(message, Parcel):
        message.freeze()
    return message


def sending_all(
    target: Queue, objects: Iterable[Any], sent_count: SentCount, timeout: Any, in_thread: bool
) -> Steps[None]:
    quick = isinstance(objects, list | tuple | range)  # An iterator may take its time.
    try_put, until_yield = target._try_put, MESSAGES_PER_SLICE
    for obj in objects:
        if (message := try_put(obj, sent_count)) is None:
            if quick and (until_yield := until_yield - 1):
                continue
        elif not _offer_once(target, message, sent_count, timeout if in_thread else 0, None):
            yield from sending(
                target, message if in_thread else frozen(message), sent_count, timeout
            )
        until_yield = MESSAGES_PER_SLICE
        yield YIELD
