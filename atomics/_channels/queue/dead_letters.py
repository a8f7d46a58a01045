"""The messages that a queue has given up on. burial.py makes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ..._codec.message import Message, Parcel
from ..._codec.parcel import load_sections, take_over_pins
from ..._errors import Corrupt, is_from_signal_handler
from ..._naming import public
from ..._os.native import lib
from ..._wait.drivers import run
from . import discarding
from .burial import behind_lock, bury_doomed
from .sending import sending

if TYPE_CHECKING:
    from .queue import Queue

T = TypeVar("T")


@public
class DeadLetter(Generic[T]):
    """A copy of a message that has failed, for this `reason`, after so many `deliveries`."""

    def __init__(self, kind: int, sections: list[Any], count: int) -> None:
        """`count` is that of all the queue's letters up to this one."""
        *self._sections, note = sections
        deliveries, _, reason = bytes(note).partition(b" ")
        if len(self._sections) < 2 or not deliveries.isdigit():
            raise Corrupt("a dead letter is damaged: something else wrote over it")
        self.deliveries, self.reason = int(deliveries), reason.decode(errors="replace")
        self._kind, self._count = kind, count

    def load(self) -> T:
        """Unpickle the message. The letter stays."""
        return load_sections([*map(copy, self._sections)])  # type: ignore[no-any-return]

    def _message(self) -> Message:
        references, pickle, *buffers = self._sections
        is_for_once = self._kind == lib.AT_QUEUE_PARCEL_ONCE
        if not (references or buffers or is_for_once):
            return bytes(pickle)
        return Parcel(pickle, buffers, (), is_for_once, bytes(references))

    def __repr__(self) -> str:
        return f"<DeadLetter deliveries={self.deliveries} reason={self.reason!r}>"


@public
class DeadLetters(Generic[T]):
    """A queue's dead letters, oldest first. Iterating leaves them where they are."""

    def __init__(self, source: Queue[T]) -> None:
        self._source = source

    def __len__(self) -> int:
        self._source._dismiss_letters(0)
        return self._source._fill().doomed + self._source._letter_fill().letters

    def __iter__(self) -> Iterator[DeadLetter[T]]:
        source, bookmark = self._source, b""
        if len(self) > source._letter_fill().letters:
            bury_doomed(source)
        last, letters = source._letter_fill().ever, source._letters()
        while True:
            found = behind_lock(letters, lib.AT_CONSUMER, partial(letters._peek_at, bookmark))
            if isinstance(found, int) or found[1] > last:
                return
            (kind, sections), count, bookmark = found
            yield DeadLetter(kind, sections, count)

    def _remove_each(self, remove: Callable[[DeadLetter[T]], bool], may_discard: bool) -> int:
        count, is_stuck = 0, False
        try:
            for letter in self:
                count += remove(letter)
        except (OSError, Corrupt) as error:
            if not may_discard or is_from_signal_handler(error):
                raise
            count, is_stuck = count + self._source._letter_fill().letters, True
        source = self._source
        if may_discard and (doomed := source._fill().doomed):  # There was no way to bury them.
            attempt = partial(source._shrink, lib.AT_SHRINK_DISCARDING_DOOMED)
            behind_lock(source, lib.AT_CONSUMER, attempt)
            count += doomed
        if is_stuck:
            discarding.shrink(source._letters(), must_discard=True)
        discarding.remove_strays(self._source)
        return count

    def _requeue(self, letter: DeadLetter[T]) -> bool:
        sent_count = [0]
        run(sending(self._source, letter._message(), sent_count, None, letter._count), None, None)
        return bool(sent_count[0])

    def _dismiss(self, letter: DeadLetter[T]) -> bool:
        attempt = partial(self._source._dismiss_letters, letter._count)
        if behind_lock(self._source, lib.AT_PRODUCER, attempt) != lib.AT_QUEUE_OK:
            return False
        with suppress(FileNotFoundError):
            take_over_pins(letter._sections, self._source._folder())
        return True

    def requeue(self) -> int:
        """Put them at the back of the queue, even past a bound, and return how many."""
        return self._remove_each(self._requeue, may_discard=False)

    def clear(self) -> int:
        """Discard them, and return how many."""
        return self._remove_each(self._dismiss, may_discard=True)

    def __repr__(self) -> str:
        return f"<DeadLetters of {self._source!r}>"
