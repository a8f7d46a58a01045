"""Rebuilding the functions, classes and modules that arrive as copies. packing.py sends them."""

from __future__ import annotations

import builtins
import marshal
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from types import CellType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ..._os import program
from . import namespaces
from .namespaces import Hint

_load_code = lru_cache(1024)(marshal.loads)

# The classes that this process has defined, and has sent as copies.
sent_classes: WeakSet[type] = WeakSet()
# The attributes that each class had when its latest copy arrived.
received_classes: WeakKeyDictionary[type, dict[str, Any]] = WeakKeyDictionary()
program.register_at_fork(after_in_child=sent_classes.clear)


def make_function(code: bytes, home: str | dict[str, Any], hint: Hint | None) -> Any:
    """`home` is the module whose copies share their globals, or else the globals themselves."""
    if (own := namespaces.find_own(hint)) is not None:
        return own
    scope = namespaces.for_copy(home).copied if isinstance(home, str) else home
    scope.setdefault("__builtins__", builtins)
    loaded = _load_code(code)
    return FunctionType(loaded, scope, None, None, tuple(CellType() for _ in loaded.co_freevars))


def fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    """This is a step of its own, so that a function can be among its own globals."""
    home, hint, reads, used, values, cells, submodules, attributes = state
    if function is namespaces.find_own(hint):
        return
    for name in submodules:
        import_module(name)
    if isinstance(home, str):
        namespaces.apply(partial(namespaces.for_copy(home).receive, values, reads, used))
    else:
        home.update(values)
    for index, value in cells.items():
        function.__closure__[index].cell_contents = value  # type: ignore[index]
    for name, value in attributes.items():
        setattr(function, name, value)


def make_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def own_or_made(hint: Hint | None, make: Callable[..., Any], *args: Any) -> Any:
    return make(*args) if (own := namespaces.find_own(hint)) is None else own


def fill_unless_own(
    hint: Hint | None, fill: Callable[[Any, Any], None], obj: Any, state: Any
) -> None:
    if obj is not namespaces.find_own(hint):
        namespaces.apply(partial(fill, obj, state))


def fill_class(fill: Callable[[Any, Any], None], cls: type, state: Any) -> None:
    """A copy changes neither its original, when it comes home, nor what the receiver assigned."""
    if cls in sent_classes:
        return
    before = received_classes.get(cls, now := dict(vars(cls)))
    assigned = {
        name: now[name] for name in now if name not in before or before[name] is not now[name]
    }
    fill(cls, state)
    received_classes[cls] = dict(vars(cls))
    for name, value in assigned.items():
        setattr(cls, name, value)


def fill_module(module: ModuleType, values: dict[str, Any]) -> None:
    vars(module).update(values)
