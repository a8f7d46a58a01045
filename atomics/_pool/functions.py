"""Pickling tasks and results, with cloudpickle for what a worker cannot import.

cloudpickle alone would copy everything in __main__, each time with globals of its own, so a task
would not see what the initializer had set up. Here, what workers get by importing the main script
goes by name, as in ProcessPoolExecutor, and copied functions share the initializer's globals.
"""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any
from weakref import WeakSet

import cloudpickle

from .._codec.message import Message, Packer, packing_with

_MAIN = ("__main__", "__mp_main__")
_WITH_STATE_SETTER = 6  # the length of such a reduction
_initializer_globals: dict[str, Any] = {}
# For classes that travel as copies.
_defined_here: WeakSet[type] = WeakSet()
_defined_elsewhere: WeakSet[type] = WeakSet()
os.register_at_fork(after_in_child=_defined_here.clear)


def _names_bound(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


@cache
def _names_on_import(script: str | None) -> frozenset[str]:
    """What the script defines outside `if __name__ == "__main__":`."""
    if script is None or Path(script).name == "__main__.py":  # multiprocessing imports neither
        return frozenset()
    try:
        module = ast.parse(Path(script).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return frozenset()
    guarded = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
    ]
    return frozenset(_names_bound(module)).difference(*map(_names_bound, guarded))


def _main_has(obj: Any) -> bool:
    found: Any = sys.modules["__main__"]
    path = obj.__qualname__.split(".")
    if path[0] not in _names_on_import(getattr(found, "__file__", None)):
        return False
    for name in path:
        found = getattr(found, name, None)
    return found is obj


def _goes_by_name(function: Any) -> bool:
    """True of the usual task. cloudpickle would say the same, in several times as long."""
    if type(function) is not FunctionType or "." in function.__qualname__:
        return False
    if function.__module__ in _MAIN:
        return _main_has(function)
    found = getattr(sys.modules.get(function.__module__), function.__qualname__, None)
    return found is function and not cloudpickle.list_registry_pickle_by_value()


def _set_state(set_state: Callable[[Any, Any], None], function: FunctionType, state: Any) -> None:
    set_state(function, state)
    function.__globals__.update(_initializer_globals)


def _set_class_state(set_state: Callable[[Any, Any], None], cls: type, state: Any) -> None:
    """A copy that comes home in a result must not overwrite its original's attributes."""
    if cls not in _defined_here:
        _defined_elsewhere.add(cls)
        set_state(cls, state)


class _TaskPacker(Packer, cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, (FunctionType, type)):
            return super().reducer_override(obj)
        in_main = getattr(obj, "__module__", None) in _MAIN
        if _main_has(obj) if in_main else _goes_by_name(obj):
            return NotImplemented
        reduced = cloudpickle.Pickler.reducer_override(self, obj)
        if reduced is NotImplemented or len(reduced) < _WITH_STATE_SETTER:
            return reduced
        if isinstance(obj, type):
            if obj not in _defined_elsewhere:
                _defined_here.add(obj)
            return *reduced[:-1], partial(_set_class_state, reduced[-1])
        return (*reduced[:-1], partial(_set_state, reduced[-1])) if in_main else reduced

    def clear_memo(self) -> None:
        super().clear_memo()
        self.globals_ref.clear()


pack = packing_with(_TaskPacker)


def pack_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Message:
    """With the function's name in its place, a call with plain arguments needs no pickler."""
    if _goes_by_name(function):
        return pack((function.__module__, function.__qualname__, args, kwargs))
    return pack((function, args, kwargs))


def find_function(module: str, name: str, *arguments: Any) -> tuple[Any, ...]:
    return getattr(sys.modules.get(module) or import_module(module), name), *arguments


def initialize(initializer: Callable[..., object], initargs: tuple[Any, ...]) -> None:
    """Run the initializer. The script's globals that it sets or uses are now this worker's.

    A copied initializer has globals of its own, and may call functions that have the script's.
    """
    function = initializer.func if isinstance(initializer, partial) else initializer
    function = getattr(function, "__func__", function)
    script = _script_globals()
    namespaces, used = [script], set()
    if isinstance(function, FunctionType) and function.__module__ in _MAIN:
        namespaces, used = [script, function.__globals__], set(function.__code__.co_names)
    earlier = [dict(namespace) for namespace in namespaces]
    initializer(*initargs)
    kept = {name: value for name, value in namespaces[-1].items() if name in used}
    _initializer_globals.update((name, v) for name, v in kept.items() if not callable(v))
    for namespace, before in zip(namespaces, earlier, strict=True):
        _initializer_globals.update(
            (name, value)
            for name, value in namespace.items()
            if name not in before or before[name] is not value
        )
    script.update(_initializer_globals)


def _script_globals() -> dict[str, Any]:
    """Those of the script's functions: a spawned process's __main__ has only a copy of them."""
    main = vars(sys.modules["__main__"])
    for value in main.values():
        if isinstance(value, FunctionType) and value.__globals__.get("__name__") in _MAIN:
            return value.__globals__
    return main
