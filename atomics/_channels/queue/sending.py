"""Getting one message into a queue when it does not go in at once."""

from __future__ import annotations

import queue
import warnings
from time import monotonic
from typing import TYPE_CHECKING, Any

from ..._codec.message import Message, Parcel, as_parcel
from ..._memory import sweep
from ..._os import folder
from ..._os.native import lib
from ..._wait.gates import Steps
from .spill import Spill, write_spill

if TYPE_CHECKING:
    from .queue import Queue

UNREAD_WARNING_SECONDS = 5.0
# A consumer frees a large message's file a little after the queue shows it gone.
SPACE_PATIENCE_SECONDS = 1.0
# A ticket takes a fifth of the ring, so one that is fuller than this has no room for another.
CROWDED = 0.8


def sending(target: Queue, message: Message) -> Steps[None]:
    alarm = _UnreadAlarm(target)
    size = message.size if isinstance(message, Parcel) else len(message)
    if size <= lib.at_ring_max_message(target.capacity_bytes):
        if isinstance(message, Parcel):
            return (yield from _offering(target, message.parts, [message], alarm))
        return (yield from _offering(target, message, [], alarm))
    parcel = as_parcel(message)
    spill = yield from _spilling(target, parcel, alarm)
    try:
        yield from _offering(target, spill.ticket, [parcel, spill], alarm)
    finally:
        spill.discard_if_unsent()


def _spilling(target: Queue, parcel: Parcel, alarm: _UnreadAlarm) -> Steps[Spill]:
    """Write the file only when its ticket can follow, so that senders who wait take no memory.

    Earlier messages may be what fills /dev/shm, so lack of space is first a reason to wait too.
    """
    if parcel.size > folder.total_bytes():
        raise folder.no_space(parcel.size)
    gate, _ = target._gates(lib.AT_PRODUCER)
    crowded_bytes = CROWDED * target.capacity_bytes
    swept, rings_seen, give_up_at = False, None, 0.0
    while True:
        fill = target._fill()
        if fill.shut:
            raise target._error(lib.AT_CLOSED)
        busy = fill.messages > 0
        if not (0 < target.maxsize <= fill.messages or fill.bytes > crowded_bytes):
            if parcel.size <= folder.free_bytes():
                if spill := write_spill(parcel):
                    return spill
                busy = True  # another sender took the space meanwhile
            elif not swept:
                swept = True
                sweep.sweep()
                continue
        # A queue that a quick consumer keeps empty shows its traffic only by its bell.
        rings = gate.arm(False)[0][-1]
        if busy or rings != rings_seen:
            rings_seen, give_up_at = rings, monotonic() + SPACE_PATIENCE_SECONDS
        elif monotonic() > give_up_at:
            raise folder.no_space(parcel.size)
        alarm.check()
        if not (yield gate):
            raise queue.Full if busy else folder.no_space(parcel.size)


def _offer(target: Queue, payload: Any, attachments: list[Any]) -> bool | None:
    """Pin only for the attempt, so that a sender killed while it waits leaves the queue nothing."""
    refused = True
    try:
        for item in attachments:
            item.pin(target._id)
        try:
            refused = False  # Ctrl-C may come right after a success, and must not unpin then
            outcome = target._offer(payload, 0, None)
        except Exception:
            refused = True
            raise
        refused = not outcome
        return outcome
    finally:
        if refused:
            for item in attachments:
                item.unpin(target._id)


def _offering(
    target: Queue, payload: Any, attachments: list[Any], alarm: _UnreadAlarm
) -> Steps[None]:
    ring, lock = target._gates(lib.AT_PRODUCER)
    while not (outcome := _offer(target, payload, attachments)):
        alarm.check()
        if not (yield ring if outcome is None else lock):
            raise queue.Full


class _UnreadAlarm:
    """Warns, once, when a put has waited long on a queue that nobody reads."""

    __slots__ = ("_target", "_warn_at")

    def __init__(self, target: Queue) -> None:
        self._target, self._warn_at = target, monotonic() + UNREAD_WARNING_SECONDS

    def check(self) -> None:
        if monotonic() > self._warn_at:
            self._warn_at = float("inf")
            _warn_if_unread(self._target)


def _warn_if_unread(target: Queue) -> None:
    if not target._fill().ever_read:
        warnings.warn(
            f"put has waited {UNREAD_WARNING_SECONDS:g} s on a full queue that nobody has ever "
            f"read. It is bounded (capacity_bytes={target.capacity_bytes}, "
            f"maxsize={target.maxsize}): start the consumers first, or raise capacity_bytes",
            RuntimeWarning,
            stacklevel=1,
        )
