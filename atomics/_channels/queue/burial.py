"""Making dead letters of messages.

A dead letter is its message as a parcel, with one more section: "<deliveries> <reason>".
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._codec.parcel import Parcel
from ..._errors import Corrupt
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


def bury(source: Queue, hand: core.Hand | None, taken: Taken, reason: str) -> None:
    """The message leaves the hand, if it is in one, as the letter appears."""
    try:
        _, (references, pickle, *buffers) = opened(source, hand, 0, taken)  # type: ignore[arg-type]
    except Corrupt:  # Its file is gone, so the letter has only its reason.
        references, pickle, buffers = b"", b"", []
    note = f"{hand._deliveries if hand else 1} {reason}".encode(errors="backslashreplace")
    letter = Parcel(pickle, [*buffers, note], (), is_for_once(taken), bytes(references))
    with source._letters() as letters:
        run(sending(letters, letter, [0], None, hand), None, None)
    source._note_burial()


def bury_doomed(source: Queue) -> None:
    """These are the messages whose last borrower could not do so."""
    options = lib.AT_TAKE_DOOMED | lib.AT_TAKE_REVIEWING
    while True:
        hand = core.Hand(source)
        try:
            taken = behind_lock(source, lib.AT_CONSUMER, lambda: source._take(0, hand, options))  # noqa: B023
            if not isinstance(taken, int):
                options = lib.AT_TAKE_DOOMED
                bury(source, hand, taken, _UNKNOWN_REASON)
            elif taken == lib.AT_QUEUE_NO_ROOM:
                add_table(source)
            else:
                return
        finally:
            hand._has_failed, hand._kept = True, 0


def _is_cancellation(kind: type[BaseException]) -> bool:
    found = (getattr(sys.modules.get(module), name, ()) for module, name in _CANCELLATIONS)
    return issubclass(kind, (KeyboardInterrupt, GeneratorExit, *found))


def fail(source: Queue, hand: core.Hand, kind: type[BaseException], error: Any) -> None:
    """A block has raised. Whatever is still in its hand after this goes back."""
    hand._has_failed = not _is_cancellation(kind)
    if not hand._has_failed or hand._deliveries < hand._max_deliveries or source.closed:
        return
    reason = kind.__name__ if error is None else describe(error)
    try:
        taken = behind_lock(source, lib.AT_CONSUMER, lambda: source._peek_at(hand))[0]
        bury(source, hand, taken, reason)
    except OSError as problem:  # It stays, for a later receiver to bury.
        if problem.errno is None:  # A signal handler has raised it.
            raise
