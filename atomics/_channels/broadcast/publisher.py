"""The sending end of a broadcast."""

from __future__ import annotations

import queue
from typing import Any

from ..._codec.message import Message, pack_viewable
from ..._errors import RoleTaken
from ..._memory.options import whole_number
from ..._naming import public
from ..._os.native import core, lib
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import Bell, Steps, until
from ..._wait.unfenced import UnfencedBell
from .end import LAYOUT, BroadcastEnd, T, damaged, label, survey

Packed = tuple[int, tuple[Any, ...]]

_BYTES, _PICKLE, _PARCEL = lib.AT_MESSAGE_BYTES, lib.AT_MESSAGE_PICKLE, lib.AT_MESSAGE_PARCEL


def _record(obj: object, message: Message | None = None) -> Packed:
    """The record's kind and parts, given the object's message if it has been packed already."""
    if type(obj) is bytes:
        return _BYTES, (obj,)
    message = message or pack_viewable(obj)
    return (_PICKLE, (message,)) if isinstance(message, bytes) else (_PARCEL, message.parts)


@public
class Publisher(BroadcastEnd, core.Publisher[T]):
    """From `Broadcast.publisher()`. It waits only for ordinary subscribers that live."""

    __slots__ = ()

    def _error(self, status: int) -> Exception:
        if status == lib.AT_BUSY:
            return RoleTaken(f"{label(self._origin)} already has a live publisher")
        return damaged(self._origin)

    def _sending(self, packed: Packed) -> Steps[None]:
        slot = None
        while not self._send(*packed):
            if slot != self._slowest:
                slot = self._slowest
                start = slot * LAYOUT.slot_bytes
                gate = UnfencedBell(self, start + LAYOUT.slot_bell, start + LAYOUT.slot_mark)
            if not (yield gate):
                raise queue.Full

    def _put_slowly(
        self, obj: object, message: Message | None, timeout: float | None, abort: AbortFlag | None
    ) -> None:
        packed = _record(obj, message)
        if timeout is not None or abort is not None or not self._send(*packed):
            run(self._sending(packed), timeout, abort)

    def _sending_as_it_is(self, message: object) -> Steps[None]:
        kind, parts = _record(message)
        if not self._send(kind, parts):
            # Other tasks run while this one waits, and may change the arrays that it is sending.
            parts = tuple(map(bytes, parts))
            yield from self._sending((kind, parts))

    async def put_async(
        self, message: T, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> None:
        """The awaitable twin of `put`."""
        await run_async(self._sending_as_it_is(message), timeout, abort)

    def _gathering(self, count: int) -> Steps[bool]:
        wanted = whole_number(count, "count", 0, LAYOUT.slots)

        def have_come() -> bool:
            found = survey(self)
            return bool(found.ordinary + found.latest >= wanted)

        return until(have_come, Bell(self, LAYOUT.joined_bell))

    def wait_for_subscribers(
        self, count: int = 1, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """True once this many live subscribers, of either sort, have joined; False on timeout."""
        return run(self._gathering(count), timeout, abort)

    async def wait_for_subscribers_async(
        self, count: int = 1, timeout: float | None = None, *, abort: AbortFlag | None = None
    ) -> bool:
        """The awaitable twin of `wait_for_subscribers`."""
        return await run_async(self._gathering(count), timeout, abort)
