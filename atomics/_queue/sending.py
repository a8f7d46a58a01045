"""Getting one message into a queue when it does not go in at once."""

from __future__ import annotations

import errno
import queue
import warnings
from time import monotonic
from typing import TYPE_CHECKING, Any

from .. import _files, _reclaim
from .._message import Message, Parcel, as_parcel
from .._native import lib
from .._waiting import Steps
from .spill import Spill

if TYPE_CHECKING:
    from . import Queue

UNREAD_WARNING_SECONDS = 5.0
# A consumer frees a large message's file a little after the queue shows it gone.
SPACE_PATIENCE_SECONDS = 1.0


def sending(target: Queue, message: Message) -> Steps[None]:
    size = message.size if isinstance(message, Parcel) else len(message)
    if size <= lib.at_ring_max_message(target.capacity_bytes):
        if isinstance(message, Parcel):
            return (yield from _offering(target, message.parts, [message]))
        return (yield from _offering(target, message, []))
    parcel = as_parcel(message)
    spill = yield from _spilling(target, parcel)
    try:
        yield from _offering(target, spill.ticket, [parcel, spill])
    finally:
        spill.discard_if_unsent()


def _spilling(target: Queue, parcel: Parcel) -> Steps[Spill]:
    """Earlier messages may be what fills /dev/shm, so lack of space is first a reason to wait."""
    gate, _ = target._gates(lib.AT_PRODUCER)
    give_up_at = None
    while True:
        fill = target._fill()
        if fill.shut:
            raise target._error(lib.AT_CLOSED)
        try:
            if parcel.size <= _files.free_bytes():
                return Spill(parcel)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        if give_up_at is None:
            _reclaim.sweep()
        if give_up_at is None or fill.messages:
            give_up_at = monotonic() + SPACE_PATIENCE_SECONDS
        if parcel.size > _files.total_bytes() or monotonic() > give_up_at:
            raise _files.no_space(parcel.size)
        if not (yield gate):
            raise queue.Full if fill.messages else _files.no_space(parcel.size)


def _offer(target: Queue, payload: Any, luggage: list[Any]) -> bool | None:
    """Pin only for the attempt, so that a sender killed while it waits leaves the queue nothing."""
    refused = True
    try:
        for item in luggage:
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
            for item in luggage:
                item.unpin(target._id)


def _offering(target: Queue, payload: Any, luggage: list[Any]) -> Steps[None]:
    ring, lock = target._gates(lib.AT_PRODUCER)
    warn_at = monotonic() + UNREAD_WARNING_SECONDS
    while not (outcome := _offer(target, payload, luggage)):
        if monotonic() > warn_at:
            warn_at = float("inf")
            _warn_if_unread(target)
        if not (yield ring if outcome is None else lock):
            raise queue.Full


def _warn_if_unread(target: Queue) -> None:
    if not target._fill().ever_read:
        warnings.warn(
            f"put has waited {UNREAD_WARNING_SECONDS:g} s on a full queue that nobody has ever "
            f"read. It is bounded (capacity_bytes={target.capacity_bytes}, "
            f"maxsize={target.maxsize}): start the consumers first, or raise capacity_bytes",
            RuntimeWarning,
            stacklevel=1,
        )
