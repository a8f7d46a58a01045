"""Pickling for a receiver that has some of our functions and classes, and needs the rest copied."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, ClassVar

import cloudpickle

from ..._codec.packer import Message, Packer, Rules, remember
from ..._os.cloudpickle_internals import (
    BY_VALUE_MODULES,
    REDUCERS,
    reduce_class,
    reduce_class_by_value,
)
from ..._os.native import core
from . import copies, namespaces
from .definitions import MAIN, CachedFunction, look_up
from .namespaces import Hint
from .source import examine

_WITH_STATE_SETTER = 6  # This is the length of such a reduction.
_ATTRIBUTES = "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"
_MODULE_GLOBALS = "__package__", "__path__", "__file__"
_IMPORT_MACHINERY = "__builtins__", "__spec__", "__loader__"


def _submodules(values: list[Any], names: frozenset[str]) -> list[str]:
    """Code that says `xml.dom.Node` needs more than its global `xml` to be imported."""
    found = [value.__name__ for value in values if type(value) is ModuleType]
    packages = len(found)
    for package in found:
        found += (full for name in names if (full := f"{package}.{name}") in sys.modules)
    return found[packages:]


def _is_plain_subclass_of_ndarray(kind: type) -> bool:
    """NumPy copies the data of these into the pickle, where workers could not share it."""
    return kind.__name__ in ("memmap", "recarray") and kind.__module__.startswith("numpy")


def _unless_own(hint: Hint | None, make: Any, args: Any, state: Any, fill: Any) -> tuple[Any, ...]:
    filling = partial(copies.fill_unless_own, hint, fill)
    return copies.own_or_made, (hint, make, *args), state, None, None, filling


class Receiver:
    """What the receiver has. This one has whatever we can find by name, as a parent does."""

    # Whether copies from one module share their globals there, as namespaces.py describes.
    is_worker = False

    def name_of(self, obj: Any) -> str | None:
        found = look_up(sys.modules.get(obj.__module__), obj.__qualname__) is obj
        return str(obj.__qualname__) if found else None

    def has_module(self, name: str) -> bool:
        return True

    def hint_for(self, obj: Any) -> Hint | None:
        """How the receiver finds its own, if it has one after all, in place of a copy."""
        return None

    def can_copy(self, cls: type) -> bool:
        return True

    def sendable(self, module: str, values: dict[str, Any]) -> dict[str, Any]:
        """What to send of a copy's globals."""
        return values


class _Packer(Packer):
    receiver: ClassVar[Receiver]
    _homes: dict[int, dict[str, Any]] | None = None

    @classmethod
    def handling(cls, kind: type) -> Callable[[Any], Any] | bool:
        is_code = issubclass(kind, type) or kind in (FunctionType, CachedFunction, cached_property)
        is_ours = is_code or kind in REDUCERS or _is_plain_subclass_of_ndarray(kind)
        return is_ours or super().handling(kind)

    def reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType:
            return self._reduce_function(obj)
        if issubclass(kind, type):
            return self._reduce_class(obj)
        if kind is MethodType and self._finds_by_name(obj):
            return getattr, (obj.__self__, obj.__func__.__name__)
        if kind is cached_property:  # It has a lock in Python 3.11.
            return kind, (obj.func,), {"attrname": obj.attrname}
        if _is_plain_subclass_of_ndarray(kind):
            return (plain := sys.modules["numpy"].ndarray).view, (obj.view(plain), kind)
        if kind is CachedFunction and self._is_copied(obj):
            return copies.make_cached, (obj.__wrapped__, obj.cache_parameters())
        if kind is ModuleType and not self.receiver.has_module(obj.__name__):
            values = {name: v for name, v in vars(obj).items() if name not in _IMPORT_MACHINERY}
            hint = (obj.__name__, "", values["__file__"]) if values.get("__file__") else None
            return _unless_own(hint, ModuleType, (obj.__name__,), values, copies.fill_module)
        reduced = super().reduce(obj)
        return REDUCERS[kind](obj) if reduced is NotImplemented and kind in REDUCERS else reduced

    def _finds_by_name(self, method: MethodType) -> bool:
        """A class that is being copied has no attributes yet when its own methods are loaded."""
        owner = method.__self__
        is_same = getattr(owner, getattr(method.__func__, "__name__", ""), None) == method
        return is_same and not (isinstance(owner, type) and self._name_of(owner) is None)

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
        if (hint := self.receiver.hint_for(cls)) is not None and not self.receiver.can_copy(cls):
            return namespaces.find, hint[:2]
        reduced = reduce_class(cls)
        if reduced is NotImplemented:
            reduced = reduce_class_by_value(cls)
        if len(reduced) < _WITH_STATE_SETTER:
            return reduced
        if cls not in copies.received_classes:
            copies.sent_classes.add(cls)
        make, args, state, *_, fill = reduced
        return _unless_own(hint, make, args, state, partial(copies.fill_class, fill))

    def _reduce_function(self, function: FunctionType) -> Any:
        if function in _REBUILDERS:
            return NotImplemented
        if (name := self._name_of(function)) is not None:
            return self._by_name(function, name)
        code, home = examine(function.__code__), self._home_of(function.__globals__)
        values, cells = global_values(function), {}
        if isinstance(home, str):
            values = self.receiver.sendable(MAIN[0] if home in MAIN else home, values)
        for index, cell in enumerate(function.__closure__ or ()):
            with suppress(ValueError):  # The cell is empty.
                cells[index] = cell.cell_contents
        submodules = _submodules([*values.values(), *cells.values()], code.names)
        submodules = [*filter(self.receiver.has_module, submodules)]
        attributes = {name: getattr(function, name) for name in _ATTRIBUTES} | vars(function)
        with suppress(NameError, TypeError, AttributeError):  # Python 3.14 evaluates them only now.
            attributes["__annotations__"] = function.__annotations__
        making = code.marshalled, home, (hint := self.receiver.hint_for(function))
        state = home, hint, code.reads, code.uses, values, cells, submodules, attributes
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
    return {name: scope[name] for name in examine(function.__code__).reads if name in scope}


def rules_for(receiver: Receiver) -> Callable[[], Rules]:
    """The function gives them as they are now."""
    packer: type[_Packer] = type("Packer", (_Packer,), {"receiver": receiver})

    def rules() -> Rules:
        if BY_VALUE_MODULES:  # One of them may have been registered since the last message.
            packer.rules.by_name.clear()
        return packer.rules

    return rules


def packing_for(receiver: Receiver) -> Callable[[object], Message]:
    rules = rules_for(receiver)
    return lambda obj: core.pack(rules(), obj)
