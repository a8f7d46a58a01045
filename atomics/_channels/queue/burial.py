"""Making dead letters of messages.

A dead letter is its message as a parcel, with one more section: "<deliveries> <reason>".
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ..._codec.parcel import Parcel
from ..._errors import Corrupt, is_from_signal_handler
from ..._os import files
from ..._os.native import core, lib
from ..._wait.drivers import run
from ..._wait.gates import Steps
from .growth import add_table
from .records import Taken, is_for_once, opened
from .sending import sending

if TYPE_CHECKING:
    from .queue import Queue

_UNKNOWN_REASON = "the process that had it died, or could not store why it failed"
# These end a block for reasons that are not the message's.
_CANCELLATIONS = ("asyncio", "CancelledError"), ("greenlet", "GreenletExit"), ("trio", "Cancelled")


def describe(error: BaseException) -> str:
    """The traceback module would swallow a Ctrl-C here."""
    name = type(error).__name__
    try:
        return f"{name}: {error}".removesuffix(": ")
    except Exception:
        try:
            str(error)
        except Exception:
            return name
        raise  # This came from a signal handler.


def behind_lock(target: Queue, side: int, attempt: Callable[[], Any]) -> Any:
    """Repeat the attempt for as long as someone else has the lock of this side."""

    def steps() -> Steps[Any]:
        lock = target._gates(side)[1]
        while (outcome := attempt()) == lib.AT_QUEUE_BUSY:
            yield lock
        return outcome

    return run(steps(), None, None)


def take_now(source: Queue, hand: core.Hand, options: int) -> Taken | int:
    """This waits for nothing but the lock."""
    attempt = partial(source._take, 0, hand, options)
    while (taken := behind_lock(source, lib.AT_CONSUMER, attempt)) == lib.AT_QUEUE_NO_ROOM:
        add_table(source)
    return taken  # type: ignore[no-any-return]


def bury(source: Queue, message: core.Hand | Taken, reason: str) -> None:
    """A message in a hand leaves it as the letter appears."""
    hand, taken = None, message
    if isinstance(message, core.Hand):  # It is read again, since its receiver may have changed it.
        hand = message
        taken = behind_lock(source, lib.AT_CONSUMER, partial(source._peek_at, hand))[0]
    try:
        _, (references, pickle, *buffers) = opened(source, hand, 0, taken)  # type: ignore[arg-type]
    except Corrupt:  # Its file is gone, so the letter has only its reason.
        references, pickle, buffers = b"", b"", []
    note = f"{hand._deliveries if hand else 1} {reason}".encode(errors="backslashreplace")
    letter = Parcel(pickle, [*buffers, note], (), is_for_once(taken), bytes(references))  # type: ignore[arg-type]
    run(sending(source._letters(), letter, [0], None, hand), None, None)
    source._note_burial(hand is not None)
    if (fill := source._fill()).grown and not fill.messages:
        source._shrink(lib.AT_SHRINK_UNLESS_STREAMING)


def _bury_one(source: Queue, options: int) -> bool:
    hand = core.Hand(source)
    try:
        if isinstance(take_now(source, hand, options), int):
            return False
        bury(source, hand, _UNKNOWN_REASON)
        return True
    finally:
        hand._has_failed, hand._kept = True, 0


def bury_doomed(source: Queue, most: float = math.inf) -> bool:
    """These are the messages whose last borrower could not do so. False if some have to stay."""
    options, count = lib.AT_TAKE_DOOMED | lib.AT_TAKE_REVIEWING, 0
    with files.ignoring_failure, suppress(Corrupt):
        while count < most and _bury_one(source, options):
            options, count = lib.AT_TAKE_DOOMED, count + 1
        return True
    return False


def is_cancellation(error: BaseException) -> bool:
    found = (getattr(sys.modules.get(module), name, ()) for module, name in _CANCELLATIONS)
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    return isinstance(error, (KeyboardInterrupt, GeneratorExit, *found))


def fail(source: Queue, hand: core.Hand, error: BaseException) -> None:
    """A block has raised. Whatever is still in its hand after this goes back."""
    hand._has_failed = not is_cancellation(error)
    if not hand._has_failed or hand._deliveries < hand._max_deliveries or source.closed:
        return
    try:
        bury(source, hand, describe(error))
    except OSError as problem:  # It stays, for a later receiver to bury.
        if is_from_signal_handler(problem):
            raise
