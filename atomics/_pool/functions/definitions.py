"""The functions and classes of the main script, under names that mean the same in two processes.

A bare name does not: the code under the script's main guard may bind it to something else.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, NoneType
from typing import Any
from weakref import WeakKeyDictionary
from zlib import crc32

MAIN = ("__main__", "__mp_main__")
CachedFunction: type = type(cache(abs))
PLAIN = NoneType, bool, int, float, complex, str, bytes
_WRAPPERS = staticmethod, classmethod, CachedFunction


def inner(obj: Any) -> Iterator[Any]:
    """What a class or a decorator holds."""
    if issubclass(type(obj), type):
        yield from vars(obj).values()
    elif type(obj) in _WRAPPERS:
        yield obj.__wrapped__
    elif type(obj) is FunctionType:
        for cell in obj.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                yield cell.cell_contents
    elif type(obj) is partial:
        yield obj.func
    elif callable(obj):
        with suppress(AttributeError):  # vars() would wake a lazy proxy.
            yield from [*object.__getattribute__(obj, "__dict__").values()]


def _may_wrap(obj: Any) -> bool:
    return type(obj) in _WRAPPERS or (callable(obj) and not issubclass(type(obj), type))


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
            found += inner(obj)
        elif _may_wrap(obj):
            found += inner(obj)


def table(name_of: Callable[[Any], str]) -> dict[str, Any]:
    """Lambdas and closures are left out, because one piece of code makes any number of them."""
    named = [obj for obj in of_script() if "<" not in obj.__qualname__]
    return {name_of(obj): obj for obj in reversed(named)}


def _describe(value: Any) -> Any:
    """What is sure to be the same in another run of the script."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _describe(value.co_consts)
    if type(value) is tuple:
        return [*map(_describe, value)]
    if type(value) is frozenset:
        return sorted(ascii(_describe(each)) for each in value)
    return value if type(value) in PLAIN else type(value).__name__


def layers(obj: Any) -> list[Any]:
    """A function or wrapper, and whatever it wraps in turn."""
    found = [obj]
    for each in found:
        found += (held for held in inner(each) if _may_wrap(held) and place_in(found, held) < 0)
    return found


def place_in(found: list[Any], obj: Any) -> int:
    """This goes by identity, and gives -1 if it is not there."""
    return next((place for place, each in enumerate(found) if each is obj), -1)


def _function_facts(function: Any) -> Any:
    keywords = tuple((function.__kwdefaults__ or {}).items())
    return _describe((function.__code__, function.__defaults__, keywords, tuple(inner(function))))


def _class_facts(cls: type) -> Any:
    own = vars(cls)
    facts: list[Any] = [base.__qualname__ for base in cls.__bases__]
    with suppress(TypeError, AttributeError):  # A class may have put anything under these names.
        facts += *own.get("__annotations__", ()), *own.get("_fields", ())
        facts += own.get("_field_defaults", {}).items()
        facts += (
            (name, each.default) for name, each in own.get("__dataclass_fields__", {}).items()
        )
        facts += ((name, each.value) for name, each in own.get("_member_map_", {}).items())
    return _describe(tuple(facts))


_names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def name_by_content(obj: Any) -> str:
    """For a worker that has run the script for itself: "<name> <checksum> <sum of lines>"."""
    if obj not in _names:
        if isinstance(obj, type):
            facts, line = [_class_facts(obj)], vars(obj).get("__firstlineno__", 0)
            functions = [each for each in inner(obj) if type(each) is FunctionType]
            own = f"{obj.__qualname__}."
            functions = [each for each in functions if each.__code__.co_qualname.startswith(own)]
        else:
            facts, line = [], 0
            functions = [each for each in layers(obj) if type(each) is FunctionType]
        facts += map(_function_facts, functions)
        line += sum(each.__code__.co_firstlineno for each in functions)
        _names[obj] = f"{obj.__qualname__} {crc32(ascii(facts).encode()):x} {line}"
    return _names[obj]


def is_loose_wrapper(obj: Any) -> bool:
    """Whether it has only borrowed its name, by functools.wraps, and is not what that names."""
    if isinstance(obj, type) or "<" not in obj.__code__.co_qualname:
        return False
    return place_in(layers_at(obj.__qualname__), obj) < 0


def layers_at(qualified_name: str) -> list[Any]:
    """The functions that the script has under this name, within any decorators."""
    bound = look_up(sys.modules["__main__"], qualified_name)
    bound = bound.__func__ if type(bound) is MethodType else bound
    found = layers(bound) if _may_wrap(bound) else []
    return [each for each in found if type(each) in (FunctionType, *_WRAPPERS)]


def name_by_address(obj: Any) -> str:
    """For a worker that is forked, and so has the very same objects."""
    return f"{obj.__qualname__} {id(obj):x}"


def look_up(root: Any, qualified_name: str) -> Any:
    for name in qualified_name.split("."):
        root = getattr(root, name, None)
    return root
