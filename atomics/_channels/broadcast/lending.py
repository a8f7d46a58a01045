"""Loading a parcel so that its arrays are views, wherever that is safe.

A view can be taken back only if nothing else has been made from it. Unpickling a data frame or an
Arrow table makes further views, and trusts their contents not to change. So the only arrays that
are lent are those which containers and ordinary objects simply hold. The rest are copies.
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
from ..._codec.parcel import _places as places
from ..._codec.parcel import load_sections

_CONTAINERS = {dict, list, tuple, OrderedDict, defaultdict, deque, SimpleNamespace, object}
_HOOKS = {"__reduce__", "__reduce_ex__", "__setstate__"}


@lru_cache(1024)
def _simply_holds(kind: type) -> bool:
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


def _not_simply_held(message: object, unreached: set[int]) -> set[int]:
    """Removes from these ids those of the objects that the message simply holds."""
    level: list[Any] = [message]
    seen = set()
    while unreached and level:
        unreached.difference_update(map(id, level))
        holders = []
        for item in level if unreached else []:
            kind: Any = type(item)
            if _simply_holds(kind) and id(item) not in seen:
                seen.add(id(item))
                holders.append(item)
        level = gc.get_referents(*holders)
    return unreached


def _load(content: memoryview, views: list[Any], copied: Container[int]) -> tuple[Any, set[int]]:
    """The message, and the sections on which it has anything but a simply held array."""
    sections: list[Any] = []
    pieces = {}
    arrays_on: dict[int, list[Any]] = {}
    for index, (offset, length, is_bytes) in enumerate(places(content)):
        piece = content[offset : offset + length]
        if is_bytes or index in copied:
            sections.append(bytes(piece) if is_bytes else bytearray(piece))
        else:
            sections.append(memoryview(LentMemory(piece, 0, length)))
            sections[-1].obj.views = arrays_on[index] = []
            pieces[index] = weakref.ref(piece)
        del piece
    try:
        message = load_sections(sections)
    finally:
        for index in pieces:
            del sections[index].obj.views  # It would be a cycle.
    del sections
    made = {id(array): index for index, arrays in arrays_on.items() for array in arrays}
    for arrays in arrays_on.values():
        views += arrays
    unsafe = {made[each] for each in _not_simply_held(message, set(made))}
    unsafe.update(
        [index for index, piece in pieces.items() if not arrays_on[index] and piece() is not None]
    )
    return message, unsafe


def load_lent(content: memoryview, views: list[Any]) -> Any:
    """The message in a read-only parcel. Arrays that are views of it are added to `views`.

    Only the loaded message shows what has to be copied, so one with such parts is loaded twice.
    """
    message, unsafe = _load(content, views, ())
    return _load(content, views, unsafe)[0] if unsafe else message
