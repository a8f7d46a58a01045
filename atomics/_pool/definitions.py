"""The functions and classes of the main script, under names that mean the same in two processes.

A bare name does not: the code under the script's main guard may bind it to something else.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary
from zlib import crc32

MAIN = ("__main__", "__mp_main__")
CachedFunction: type = type(cache(abs))
_WRAPPERS = staticmethod, classmethod, CachedFunction


class Manifest(NamedTuple):
    """What a worker has before it runs anything."""

    definitions: frozenset[str] = frozenset()
    modules: frozenset[str] = frozenset()


def _inner(obj: Any) -> Iterator[Any]:
    """What a class or a decorator holds."""
    if isinstance(obj, type):
        yield from vars(obj).values()
    elif type(obj) in _WRAPPERS:
        yield obj.__wrapped__
    elif type(obj) is FunctionType:
        for cell in obj.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                yield cell.cell_contents


def _is_definition(obj: Any) -> bool:
    # isinstance would ask a lazy proxy for its class, and so wake it.
    return type(obj) is FunctionType or issubclass(type(obj), type)


def of_script() -> Iterator[Any]:
    """The script's functions and classes, with their methods and whatever decorators hide."""
    found, seen = list(vars(sys.modules["__main__"]).values()), set()
    for obj in found:
        if id(obj) in seen:
            continue
        seen.add(id(obj))
        if _is_definition(obj) and obj.__module__ in MAIN:
            yield obj
            found += _inner(obj)
        elif type(obj) in (FunctionType, *_WRAPPERS):
            found += _inner(obj)


def table(name_of: Callable[[Any], str]) -> dict[str, Any]:
    """Lambdas and closures are left out, because one piece of code makes any number of them."""
    named = [obj for obj in of_script() if "<" not in obj.__qualname__]
    return {name_of(obj): obj for obj in reversed(named)}


def _describe(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        inner = [*map(_describe, constant.co_consts)]
        return constant.co_firstlineno, constant.co_code, constant.co_names, inner
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


_names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def name_by_content(obj: Any) -> str:
    """For a worker that has run the script for itself."""
    if obj not in _names:
        _names[obj] = f"{obj.__qualname__} {crc32(ascii(_facts(obj)).encode()):x}"
    return _names[obj]


def _facts(obj: Any) -> list[Any]:
    facts: list[Any] = []
    functions = [obj]
    if isinstance(obj, type):
        facts += [base.__qualname__ for base in obj.__bases__]
        for listing in "__annotations__", "__dataclass_fields__", "_fields", "_member_names_":
            with suppress(TypeError):  # A class may have put anything there.
                facts += map(str, vars(obj).get(listing, ()))
        # From Python 3.13 on, a class knows its line, which tells it from any other.
        facts = [vars(obj).get("__firstlineno__") or sorted(set(facts))]
        own = f"{obj.__qualname__}."
        functions = [
            each
            for each in _inner(obj)
            if type(each) is FunctionType and each.__code__.co_qualname.startswith(own)
        ]
    else:
        functions += [each for each in _inner(obj) if type(each) is FunctionType]
    return facts + [_describe(function.__code__) for function in functions]


def name_by_address(obj: Any) -> str:
    """For a worker that is forked, and so has the very same objects."""
    return f"{obj.__qualname__} {id(obj):x}"


def look_up(root: Any, qualified_name: str) -> Any:
    for name in qualified_name.split("."):
        root = getattr(root, name, None)
    return root
