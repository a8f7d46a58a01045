"""Lines of tasks or greenlets that wait for the same thing.

If each of them looked whenever that thing changed, the work would grow with the square of their
number. So only the first of a loop's line looks, and the others sleep until it leaves.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from .._errors import Aborted
from .._os import program
from .watcher import wake


class _Line(OrderedDict["Place", None]):
    next_review = 0.0


# A line lasts as long as its places do. Entries remove themselves through dict.pop.
_lines: dict[Hashable, weakref.ref[_Line]] = {}
program.register_at_fork(after_in_child=_lines.clear)


class Place:
    """Where one call stands. It keeps its place for as long as it waits, wherever it sleeps."""

    __slots__ = ("_line", "_loop", "_may_pass", "future", "is_waiting_its_turn")

    def __init__(self, loop: object) -> None:
        self._loop = loop
        self._line: _Line | None = None
        self.is_waiting_its_turn = False
        self.future: Any = None  # While the call sleeps behind another, this wakes it.

    def is_behind(self, key: Hashable | None, may_pass: Callable[[], bool]) -> bool:
        """Join the key's line, if the call is in none. `may_pass` raises if the wait has to end."""
        if (line := self._line) is None:
            if key is None:
                return False
            key, self._may_pass = (id(self._loop), key), may_pass
            if (reference := _lines.get(key)) is None or (line := reference()) is None:
                line = _Line()
                _lines[key] = weakref.ref(line, partial(_lines.pop, key))
            self._line, line[self] = line, None
        self.is_waiting_its_turn = next(iter(line)) is not self
        return self.is_waiting_its_turn

    def review(self, every_seconds: float) -> None:
        """The first wakes those behind it that may pass, or have a closed handle or a set flag."""
        if (line := self._line) is None or len(line) < 2 or monotonic() < line.next_review:
            return
        for place in [*line] if line.next_review else ():
            with suppress(ValueError, Aborted):
                if not place._may_pass():
                    continue
            place._wake()
        line.next_review = monotonic() + every_seconds

    def _wake(self) -> None:
        if self.future is not None:
            with suppress(RuntimeError):  # Its loop has closed.
                wake(self.future, -1)

    def leave(self) -> None:
        """This is safe to repeat."""
        if (line := self._line) is not None:
            line.pop(self, None)
            if line:
                next(iter(line))._wake()
            self._line, self.is_waiting_its_turn = None, False
