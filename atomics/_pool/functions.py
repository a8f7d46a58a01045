"""Pickling tasks and results, with cloudpickle for what a worker cannot import.

cloudpickle alone would copy everything in __main__, each time with globals of its own, so a task
would not see what the initializer had set up. Here, what workers get by importing the main script
goes by name, as in ProcessPoolExecutor, and copied functions share the initializer's globals.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from .._message import Packer, packing_with

_MAIN = ("__main__", "__mp_main__")
_initializer_globals: dict[str, Any] = {}


def _names_bound(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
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
    imported: set[str] = set()
    guarded: set[str] = set()
    for statement in module.body:
        is_guard = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
        (guarded if is_guard else imported).update(_names_bound(statement))
    return frozenset(imported - guarded)


def _main_has(obj: Any) -> bool:
    found: Any = sys.modules["__main__"]
    path = obj.__qualname__.split(".")
    if path[0] not in _names_on_import(getattr(found, "__file__", None)):
        return False
    for name in path:
        found = getattr(found, name, None)
    return found is obj


def _set_state(set_state: Callable[[Any, Any], None], function: FunctionType, state: Any) -> None:
    set_state(function, state)
    function.__globals__.update(_initializer_globals)


class _TaskPacker(Packer, cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, FunctionType | type):
            return super().reducer_override(obj)
        in_main = getattr(obj, "__module__", None) in _MAIN
        if in_main and _main_has(obj):
            return NotImplemented
        reduced = cloudpickle.Pickler.reducer_override(self, obj)
        if in_main and isinstance(obj, FunctionType) and reduced is not NotImplemented:
            return *reduced[:-1], partial(_set_state, reduced[-1])
        return reduced

    def clear_memo(self) -> None:
        super().clear_memo()
        self.globals_ref.clear()


pack = packing_with(_TaskPacker)


def initialize(initializer: Callable[..., object], initargs: tuple[Any, ...]) -> None:
    """Run the initializer. The globals that it sets or uses are this worker's from now on."""
    if not isinstance(initializer, FunctionType) or initializer.__module__ not in _MAIN:
        initializer(*initargs)
        return
    namespace = initializer.__globals__
    before = dict(namespace)
    initializer(*initargs)
    for name, value in namespace.items():
        used = name in initializer.__code__.co_names and not callable(value)
        if used or name not in before or before[name] is not value:
            _initializer_globals[name] = value
