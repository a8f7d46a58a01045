"""A worker's side of its channels to the parent."""

from __future__ import annotations

import errno
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..._codec.message import Message, SharingPacker, pack, packing_with
from ..._errors import summarize
from ..._os.files import geteuid
from ..functions import copies
from ..shared import protocol
from ..shared.failure import Failure
from ..shared.protocol import INLINE_BYTES, Link, enclose, flatten
from ..shared.transfer import Incoming, Outgoing

# Without a little memory Python cannot even handle a MemoryError. These pages are never touched.
_RESERVE_BYTES = 4 << 20


class _Probe(SharingPacker):
    """As `pickle`, but it passes over the classes that have come as copies."""

    @classmethod
    def handling(cls, kind: type) -> Any:
        return issubclass(kind, type) or super().handling(kind)

    def reduce(self, obj: Any) -> Any:
        is_copy = isinstance(obj, type) and obj in copies.received_classes
        return (int, ()) if is_copy else super().reduce(obj)


def _needs_only_copied_classes(value: object) -> bool:
    with suppress(Exception):
        return bool(copies.received_classes and packing_with(_Probe)(value))
    return False


@cache
def _pack_with_copies() -> Callable[[object], Message]:
    from ..functions.packing import Receiver, packing_for  # cloudpickle is slow to import.

    return packing_for(Receiver())


def import_while_possible() -> None:
    """An initializer may drop root, and the worker may then be unable to read modules."""
    _pack_with_copies()
    import_module("traceback")


class Reporter:
    def __init__(self, link: Link) -> None:
        self._link, self.worker = link, link.worker
        self._pin_folder = link.pin_folder()
        self.put = link.channels.reports.put
        self.inbox, self._outbox = link.inbox.consumer(), link.outbox.producer()
        self.reserve: bytes | None = bytes(_RESERVE_BYTES)

    def renew_reserve(self) -> bool:
        with suppress(MemoryError):
            self.reserve = self.reserve or bytes(_RESERVE_BYTES)
        return self.reserve is not None

    def report(self, kind: int, task: int = 0, detail: object = None) -> None:
        self.put((kind, self.worker, task, detail))

    def pack(self, value: object) -> Message:
        try:
            return pack(value)
        except Exception as error:
            failure = error.with_traceback(None)
        return self.pack_after(value, failure)

    def pack_definition(self, obj: Any) -> Message | None:
        """None unless it is a class, or a function that goes by name."""
        if issubclass(type(obj), type):
            return self.pack(obj)
        is_of_module = type(obj) is BuiltinFunctionType and type(obj.__self__) is ModuleType
        return pack(obj) if is_of_module or type(obj) is FunctionType else None

    def pack_after(self, value: object, error: Exception) -> Message:
        """Pack a value that `pickle` refuses, such as a lambda."""
        if self._link.unpicklable_result is not None and not _needs_only_copied_classes(value):
            raise self._link.unpicklable_result(error, value) from None
        return _pack_with_copies()(value)

    def pack_failure(self, error: BaseException) -> Message:
        if isinstance(error, MemoryError):
            self.reserve = None
        try:
            message = self.pack(error)
        except BaseException as why:
            if self._link.unpicklable_result is None:
                text = f"the task raised {summarize(error)}, which cannot be pickled: "
                why = pickle.PicklingError(text + summarize(why))
            message = pack(why)
        if not isinstance(message, bytes):
            message.pin(self._pin_folder)
        return pack(tuple(Failure.of(error, flatten(message))))

    def send(self, kind: int, task: int, message: Message) -> int:
        """Return how many bytes it had."""
        if type(message) is bytes and len(message) <= INLINE_BYTES:
            self.put((kind, self.worker, task, message))
            return len(message)
        payload, parcel = enclose(message)
        assert parcel is not None
        parcel.pin(self._pin_folder)
        self.report(kind, task, payload)
        if isinstance(payload, int):
            self._transfer(Outgoing(parcel, self._link.outbox), self._outbox)
        return parcel.size

    def ask_for_access(self, segment_id: str) -> None:
        self.report(protocol.DENIED, 0, (segment_id, geteuid()))
        if problem := self.inbox.get().decode():
            raise PermissionError(
                errno.EACCES,
                f"this worker runs as uid {geteuid()}, and the pool could not add that user to a "
                f"shared object's access control list ({problem}): pass the object in initargs",
            )

    def receive_handed_over(self) -> bytearray:
        return self.receive(int(self.inbox.get())).content()

    def receive(self, size: int) -> Incoming:
        incoming = Incoming(size)
        self._transfer(incoming, self.inbox)
        return incoming

    def _transfer(self, transfer: Incoming | Outgoing, end: Any) -> None:
        while not transfer.done:
            transfer.step(end, None)
            self.report(protocol.MOVED)
