"""Pickling for a receiver that has some of our functions and classes, and needs the rest copied."""

from __future__ import annotations

import dis
import marshal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, ClassVar, NamedTuple

import cloudpickle

from .._codec.packer import Message, Packer, packing_with, remember
from .._os.cloudpickle_internals import (
    BY_VALUE_MODULES,
    REDUCERS,
    reduce_class,
    reduce_class_by_value,
)
from . import copies, namespaces
from .definitions import MAIN, CachedFunction, look_up

_WITH_STATE_SETTER = 6  # This is the length of such a reduction.
_MOST_REMEMBERED = 1024
_ATTRIBUTES = "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"
_MODULE_GLOBALS = "__package__", "__path__", "__file__"
_IMPORT_MACHINERY = "__builtins__", "__spec__", "__loader__"


class _Code(NamedTuple):
    code: CodeType
    marshalled: bytes
    # The globals that it reads. It needs no value for one that it only assigns.
    reads: tuple[str, ...]
    uses: tuple[str, ...]
    names: frozenset[str]


_codes: dict[int, _Code] = {}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _examine(code: CodeType) -> _Code:
    if (known := _codes.get(id(code))) is None:
        named = [each for each in _instructions(code) if each.opcode in dis.hasname]
        steps = [each for each in named if "GLOBAL" in each.opname or each.opname == "LOAD_NAME"]
        reads = tuple({each.argval for each in steps if each.opname != "STORE_GLOBAL"})
        if any(each.opname == "IMPORT_NAME" for each in named):
            reads += ("__package__",)  # The import may be relative.
        uses, names = tuple({each.argval for each in steps}), frozenset(e.argval for e in named)
        if len(_codes) >= _MOST_REMEMBERED:
            _codes.clear()
        known = _codes[id(code)] = _Code(code, marshal.dumps(code), reads, uses, names)
    return known


def _submodules(values: list[Any], names: frozenset[str]) -> list[str]:
    """Code that says `xml.dom.Node` needs more than its global `xml` to be imported."""
    found = [value.__name__ for value in values if type(value) is ModuleType]
    packages = len(found)
    for package in found:
        found += (full for name in names if (full := f"{package}.{name}") in sys.modules)
    return found[packages:]


class Receiver:
    """What the receiver has. This one has whatever we can find by name, as a parent does."""

    # Whether copies from one module share their globals there, as namespaces.py describes.
    is_worker = False

    def name_of(self, obj: Any) -> str | None:
        found = look_up(sys.modules.get(obj.__module__), obj.__qualname__) is obj
        return str(obj.__qualname__) if found else None

    def has_module(self, name: str) -> bool:
        return True

    def possible_name(self, function: FunctionType) -> str | None:
        """A name to send along with a copy, where `name_of` cannot answer yet."""
        return None

    def sendable(self, module: str, values: dict[str, Any]) -> dict[str, Any]:
        """What to send of a copy's globals."""
        return values


class _Packer(Packer):
    receiver: ClassVar[Receiver]
    _homes: dict[int, dict[str, Any]] | None = None

    @classmethod
    def handling(cls, kind: type) -> Callable[[Any], Any] | bool:
        is_code = issubclass(kind, type) or kind in (FunctionType, CachedFunction)
        return is_code or kind in REDUCERS or super().handling(kind)

    def reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType:
            return self._reduce_function(obj)
        if issubclass(kind, type):
            return self._reduce_class(obj)
        if kind is MethodType:
            # By name if that leads to the same method, and otherwise as cloudpickle does.
            name = getattr(obj.__func__, "__name__", "")
            is_same = getattr(obj.__self__, name, None) == obj
            if is_same:
                return getattr, (obj.__self__, name)
        if kind is CachedFunction and self._is_copied(obj):
            return copies.make_cached, (obj.__wrapped__, obj.cache_parameters())
        if kind is ModuleType and not self.receiver.has_module(obj.__name__):
            values = {name: v for name, v in vars(obj).items() if name not in _IMPORT_MACHINERY}
            return ModuleType, (obj.__name__,), values, None, None, copies.fill_module
        reduced = super().reduce(obj)
        return REDUCERS[kind](obj) if reduced is NotImplemented and kind in REDUCERS else reduced

    def _name_of(self, obj: Any) -> str | None:
        by_value = cloudpickle.list_registry_pickle_by_value()
        if by_value and any(f"{obj.__module__}.".startswith(f"{each}.") for each in by_value):
            return None
        return self.receiver.name_of(obj)

    def _is_copied(self, cached: Any) -> bool:
        """A function under functools.cache would go by name, whether or not the receiver has it."""
        if cached.__module__ in MAIN and self.receiver.is_worker:
            return self._name_of(cached.__wrapped__) is None
        return self._name_of(cached) is None

    def _by_name(self, obj: Any, name: str) -> Any:
        if name != obj.__qualname__ and not (
            isinstance(obj, type) and look_up(sys.modules["__main__"], obj.__qualname__) is obj
        ):
            return namespaces.find, (MAIN[0], name)
        remember(self.rules.by_name, obj, id(obj), obj)
        return NotImplemented

    def _reduce_class(self, cls: type) -> Any:
        if (name := self._name_of(cls)) is not None:
            return self._by_name(cls, name)
        reduced = reduce_class(cls)
        if reduced is NotImplemented:
            reduced = reduce_class_by_value(cls)
        if len(reduced) < _WITH_STATE_SETTER:
            return reduced
        if cls not in copies.received_classes:
            copies.sent_classes.add(cls)
        return *reduced[:-1], partial(copies.fill_class, reduced[-1])

    def _reduce_function(self, function: FunctionType) -> Any:
        if function in _REBUILDERS:
            return NotImplemented
        possible_name = self.receiver.possible_name(function)
        if possible_name is None and (name := self._name_of(function)) is not None:
            return self._by_name(function, name)
        code, home = _examine(function.__code__), self._home_of(function.__globals__)
        values, cells = global_values(function), {}
        if isinstance(home, str):
            values = self.receiver.sendable(MAIN[0] if home in MAIN else home, values)
        for index, cell in enumerate(function.__closure__ or ()):
            with suppress(ValueError):  # The cell is empty.
                cells[index] = cell.cell_contents
        submodules = _submodules([*values.values(), *cells.values()], code.names)
        submodules = [*filter(self.receiver.has_module, submodules)]
        attributes = {name: getattr(function, name) for name in _ATTRIBUTES} | vars(function)
        with suppress(NameError):  # Python 3.14 evaluates them only now.
            attributes["__annotations__"] = function.__annotations__
        making = code.marshalled, home, possible_name
        state = home, possible_name, code.reads, code.uses, values, cells, submodules, attributes
        return copies.make_function, making, state, None, None, copies.fill_function

    def _home_of(self, scope: dict[str, Any]) -> str | dict[str, Any]:
        name: Any = scope.get("__name__")
        is_module = name in MAIN or getattr(sys.modules.get(name), "__dict__", None) is scope
        if is_module and self.receiver.is_worker:
            return str(name)
        basics = {key: scope[key] for key in ("__name__", *_MODULE_GLOBALS) if key in scope}
        self._homes = self._homes or {}
        return self._homes.setdefault(id(scope), basics)


_REBUILDERS: set[object] = {copies.make_function, copies.fill_function, namespaces.find}


def global_values(function: FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in _examine(function.__code__).reads if name in scope}


def packing_for(receiver: Receiver) -> Callable[[object], Message]:
    packer: type[_Packer] = type("Packer", (_Packer,), {"receiver": receiver})
    pack, by_name = packing_with(packer), packer.rules.by_name

    def pack_as_registered(obj: object) -> Message:
        if BY_VALUE_MODULES:  # One of them may have been registered since the last message.
            by_name.clear()
        return pack(obj)

    return pack_as_registered
