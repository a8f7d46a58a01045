"""What recurs among a map's items or results: classes, functions, and values that cannot change.

Each item is a pickle of its own, so that no two share anything else. Pickling these again for each
would often cost more than the rest. So each gets a message, which items name by a persistent id.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from pickle import BINPERSID
from typing import Any

from ..._codec.packer import Message, Rules
from ..._os.native import core

_UNCHANGING = {
    "datetime.date", "datetime.datetime", "datetime.time", "datetime.timedelta",
    "datetime.timezone", "decimal.Decimal", "uuid.UUID", "zoneinfo.ZoneInfo",
}  # fmt: skip


class Recurring(dict[int, bytes | None]):
    """The opcodes to write for each object, by id. The pickler offers it likely ones.

    An id is a place in `messages`, which has to travel with the items, or else the message itself.
    """

    def __init__(
        self,
        rules: Callable[[], Rules],
        pack_definition: Callable[[Any], Message | None],
        messages: list[bytes] | None = None,
    ) -> None:
        self._rules, self._pack_definition, self._messages = rules, pack_definition, messages
        self._kept: list[object] = []

    def rules(self) -> Rules:
        return self._rules()._replace(recurring=self)

    def offer(self, obj: Any) -> bytes | None:
        self[id(obj)] = message = None
        kind = type(obj)
        with suppress(Exception):  # The error comes again, as that of the item.
            if issubclass(kind, Enum) or f"{kind.__module__}.{kind.__name__}" in _UNCHANGING:
                message = core.pack(self.rules(), obj)
            else:
                message = self._pack_definition(obj)
        if type(message) is bytes:
            name: bytes | int = message
            if self._messages is not None:
                name = len(self._messages)
                self._messages.append(message)
            self._kept.append(obj)
            self[id(obj)] = self._rules().spell(name) + BINPERSID
        return self[id(obj)]


class Loaded(dict[int | bytes, Any]):
    """The objects that persistent ids stand for."""

    def __init__(self, messages: Sequence[bytes] = ()) -> None:
        self._messages = messages

    def __missing__(self, name: int | bytes) -> Any:
        message = name if isinstance(name, bytes) else self._messages[name]
        return self.setdefault(name, core.unpickle(message, [], self))
