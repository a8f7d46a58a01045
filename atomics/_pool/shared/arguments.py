"""Loading what the parent sends, and keeping large shared arguments mapped between tasks.

Mapping a large array afresh for each task would cost a page fault for every page that is used.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..._codec.message import is_pickle
from ..._codec.parcel import load_sections, parse_references, split
from ..._memory.segments import Segment, segment_by_id
from ..._os import program
from ..._os.mutex import Mutex
from ..._os.native import core

_LARGE_BYTES = 1 << 20
_KEPT_SECONDS = 0.5


class _KeptSegments:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = Mutex()
        self._until: dict[Segment, float] = {}
        self._in_use: list[Segment] = []

    def use(self, segment: Segment) -> None:
        with self._lock:
            if not self._until:
                threading.Thread(target=self._expire, name="atomics-unmap", daemon=True).start()
            self._until[segment] = float("inf")
            self._in_use.append(segment)

    def end_task(self) -> None:
        if self._in_use:
            with self._lock:
                self._until.update(dict.fromkeys(self._in_use, time.monotonic() + _KEPT_SECONDS))
                self._in_use.clear()

    def _expire(self) -> None:
        while True:
            time.sleep(_KEPT_SECONDS / 2)
            with self._lock:
                now = time.monotonic()
                self._until = {each: end for each, end in self._until.items() if end > now}
                if not self._until:
                    return


kept = _KeptSegments()
program.register_at_fork(after_in_child=kept.forget)


# In a worker, this asks the parent to open a segment to the user that the worker has become.
ask_for_access: Callable[[str], object] = str


def _attach(segment_id: str) -> Segment:
    with suppress(PermissionError):
        return segment_by_id(segment_id)
    ask_for_access(segment_id)
    return segment_by_id(segment_id)


def load(payload: Any, by_id: Any = None) -> Any:
    """Load a message from its bytes. The parent holds the shared objects inside, without pins."""
    if type(payload) is bytes and is_pickle(payload):
        return core.unpickle(payload)
    sections = split(payload)
    segments = [*map(_attach, parse_references(sections[0])[1])]
    for segment in segments:
        if segment.size >= _LARGE_BYTES and segment.header.kind != "PoolMessage":
            kept.use(segment)
    return load_sections(sections, by_id)
