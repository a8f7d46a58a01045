"""Loading a parcel so that its arrays are views, wherever that is safe.

A view can be taken back only if nothing else has been made from it. Unpickling a data frame or an
Arrow table makes further views, and trusts their contents not to change. So the only arrays that
are lent are those which containers and ordinary objects simply contain. The rest are copies.
"""

from __future__ import annotations

import gc
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Container
from functools import lru_cache
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ..._codec.arrays import LentMemory
from ..._codec.parcel import load_sections, spans

_CONTAINERS = {dict, list, tuple, OrderedDict, defaultdict, deque, SimpleNamespace, object}
_HOOKS = {"__reduce__", "__reduce_ex__", "__setstate__"}


class _Arrays(list[Any]):
    """Sections refer to this weakly, since the collector cannot see a cycle through an array."""


@lru_cache(1024)
def _simply_contains(kind: type) -> bool:
    """Whether unpickling an instance only stores the objects inside."""
    if issubclass(kind, type | ModuleType | FunctionType):
        return False
    if isinstance(getattr(kind, "shape", None), property):
        return False  # A sparse matrix, say, trusts its arrays to fit its shape.
    return all(
        getattr(vars(base)[hook], "__module__", None) == "dataclasses"
        for base in kind.__mro__
        if base not in _CONTAINERS
        for hook in vars(base).keys() & _HOOKS
    )


def _not_simply_contained(message: object, arrays: list[Any]) -> set[int]:
    """The ids of those among the arrays."""
    unreached, seen = set(map(id, arrays)), set()
    level: list[Any] = gc.get_referents(message) if type(message) in _CONTAINERS else [message]
    while True:
        unreached.difference_update(map(id, level))
        if not unreached or not level:
            return unreached
        holders = []
        for item in level:
            kind: Any = type(item)
            if _simply_contains(kind) and id(item) not in seen:
                seen.add(id(item))
                holders.append(item)
        level = gc.get_referents(*holders)


def _load(content: memoryview, views: list[Any], copied: Container[int]) -> tuple[Any, set[int]]:
    """The message, and the offsets of sections on which it has more than a contained array."""
    sections: list[Any] = []
    lent: dict[int, Any] = {}
    arrays = _Arrays()
    for offset, length, is_bytes in spans(content):
        section: Any = content[offset : offset + length]
        if is_bytes or offset in copied:
            sections.append(bytes(section) if is_bytes else bytearray(section))
        else:
            section = lent[offset] = LentMemory(section, 0, length)
            section.views = weakref.proxy(arrays)
            sections.append(memoryview(section))
    try:
        message = load_sections(sections)
    finally:
        views += arrays
    hidden = _not_simply_contained(message, arrays)
    if not hidden and len(arrays) == len(lent):
        return message, hidden
    # A section with no array on it is harmless if the message has let go of it, as a tensor does.
    safe = {id(array.base.base) for array in arrays if id(array) not in hidden}
    doubtful = {at: weakref.ref(each.source) for at, each in lent.items() if id(each) not in safe}
    del sections, section, lent
    return message, {offset for offset, in_use in doubtful.items() if in_use() is not None}


def load_lent(content: memoryview, views: list[Any]) -> Any:
    """The message in a read-only parcel. Arrays that are views of it are added to `views`.

    Only the loaded message shows what has to be copied, so one with such parts is loaded twice.
    """
    message, unsafe = _load(content, views, ())
    return _load(content, views, unsafe)[0] if unsafe else message
