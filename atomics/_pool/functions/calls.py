"""Packing calls for a pool's workers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import cached_property, partial
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

import cloudpickle

from ..._codec.message import Message
from ..._os.native import core
from .catalog import Catalog
from .definitions import MAIN
from .namespaces import Hint, Unsent
from .packing import Receiver, packing_for, rules_for

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]

_MOST_REMEMBERED = 1024
_PLACEHOLDER = id(getattr(functools, "Placeholder", functools))  # It is new in Python 3.14.
_CHEAP_TO_COPY = {
    NoneType, bool, int, float, str, ModuleType, FunctionType, BuiltinFunctionType, type,
}  # fmt: skip


class _Worker(Receiver):
    is_worker = True

    def __init__(self, catalog: Catalog, uses_script: bool) -> None:
        self._catalog, self._uses_script = catalog, uses_script

    def name_of(self, obj: Any) -> str | None:
        if obj.__module__ in MAIN and not self._uses_script:
            return None
        return self._catalog.name_of(obj)

    def has_module(self, name: str) -> bool:
        return self._catalog.has_module(name)

    def sendable(self, module: str, values: dict[str, Any]) -> dict[str, Any]:
        assigned = self._catalog.assigned
        return {name: value for name, value in values.items() if (module, name) not in assigned}

    def hint_for(self, obj: Any) -> Hint | None:
        return self._catalog.hint_for(obj)


class _WorkerWithOwnGlobals(_Worker):
    """Its initializer may have assigned the globals that cannot be pickled, such as connections."""

    def sendable(self, module: str, values: dict[str, Any]) -> dict[str, Any]:
        values = super().sendable(module, values)
        return {name: self._or_unsent(value) for name, value in values.items()}

    def can_copy(self, cls: type) -> bool:
        own = (value for name, value in vars(cls).items() if not name.startswith(("__", "_abc_")))
        return Unsent not in {type(self._or_unsent(value)) for value in own}

    @staticmethod
    def _or_unsent(value: Any) -> Any:
        try:
            if type(value) not in _CHEAP_TO_COPY:
                pack_assuming_names(value)
        except Exception as error:
            if not _fails_again(pack_assuming_names, value, error):
                raise
            return Unsent(error)
        return value


# This takes the workers to have all that they might, so what it cannot pickle cannot be sent.
pack_assuming_names = packing_for(Receiver())


class Unpicklable(Exception):
    """Its argument is the error of the pickler, which belongs to the task and not to the caller."""


def _fails_again(pack: Callable[[object], Message], obj: object, error: Exception) -> bool:
    """If not, the error may have come from a signal handler."""
    try:
        pack(obj)
    except type(error):
        return True
    return False


class CallPacker:
    """Its methods raise Unpicklable."""

    def __init__(self, catalog: Catalog, copies_inherited: bool) -> None:
        self._catalog = catalog
        # A forked worker has a notebook's functions, but as they were then. A copy is up to date.
        prefers_copies = (
            copies_inherited and catalog.inherited is not None and not catalog.has_script
        )
        self._receiver = _Worker(catalog, not prefers_copies)
        self.rules = rules_for(self._receiver)
        # This is by id, and keeps each function so that its id stays its own.
        self._named: dict[int, tuple[str, str, object]] = {}

    @cached_property
    def _pack_less(self) -> Callable[[object], Message]:
        """This leaves out whatever the workers may have of their own."""
        return packing_for(_WorkerWithOwnGlobals(self._catalog, uses_script=True))

    def _pack(self, obj: object) -> Message:
        return core.pack(self.rules(), obj)

    def pack(self, obj: object) -> Message:
        try:
            return core.pack(self.rules(), obj)
        except Exception as error:
            return self.pack_after(obj, error)

    def pack_after(self, obj: object, error: Exception) -> Message:
        """Pack what has failed to, or say whose error that was."""
        if not _fails_again(self._pack, obj, error):
            raise error
        if not _fails_again(self._pack_less, obj, error):
            return self._pack_less(obj)
        raise Unpicklable(error) from None

    def pack_definition(self, obj: object) -> Message | None:
        """None unless it is a class, or a function that workers find by name."""
        return self.pack(obj) if issubclass(type(obj), type) or self.name(obj) else None

    def pack_call(self, call: Call) -> Message:
        """With the function's name in its place, no Python code has to look at the function."""
        function, args, kwargs = call
        if type(function) is partial and _PLACEHOLDER not in map(id, function.args):
            args, kwargs = function.args + args, function.keywords | kwargs
            function = function.func
        named = self._named.get(id(function)) or self.name(function) or (None, function)
        sent = named[0], named[1], args, kwargs
        try:  # This is `pack`, whose call would be 2% of a submit.
            return core.pack(self.rules(), sent)
        except Exception as error:
            return self.pack_after(sent, error)

    def name(self, function: Any) -> tuple[str, str, object] | None:
        """The module and name by which workers find it, if they are known to."""
        if not issubclass(type(function), FunctionType | BuiltinFunctionType | type):
            return None
        name = self._receiver.name_of(function)
        if name is None or cloudpickle.list_registry_pickle_by_value():
            return None
        if len(self._named) >= _MOST_REMEMBERED:
            self._named.clear()
        named = self._named[id(function)] = function.__module__, name, function
        return named
