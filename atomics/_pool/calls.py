"""Packing calls for a pool's workers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import cached_property, partial
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

import cloudpickle

from .._codec.message import Message
from .catalog import Catalog, Unanswered
from .definitions import MAIN
from .namespaces import Unsent
from .packing import Receiver, global_values, packing_for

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

    def possible_name(self, function: FunctionType) -> str | None:
        """Sending both saves waiting for the first worker, unless the copy may be large."""
        if self._catalog.manifest is not None or function.__module__ not in MAIN:
            return None
        is_cheap = _CHEAP_TO_COPY.issuperset(map(type, global_values(function).values()))
        return self._catalog.name_in_script(function) if is_cheap else None


class _WorkerWithOwnGlobals(_Worker):
    """Its initializer may have assigned the globals that cannot be pickled, such as connections."""

    def sendable(self, module: str, values: dict[str, Any]) -> dict[str, Any]:
        values = super().sendable(module, values)
        return {name: self._or_unsent(value) for name, value in values.items()}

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
    """Its methods raise Unpicklable, or Unanswered if they need the first worker's manifest."""

    def __init__(self, catalog: Catalog, copies_inherited: bool) -> None:
        self._catalog = catalog
        # A forked worker has a notebook's functions, but as they were then. A copy is up to date.
        prefers_copies = (
            copies_inherited and catalog.inherited is not None and not catalog.has_script
        )
        self._receiver = _Worker(catalog, not prefers_copies)
        self._pack = packing_for(self._receiver)
        # This is by id, and keeps each function so that its id stays its own.
        self._named: dict[int, tuple[str, str, object]] = {}

    @cached_property
    def _pack_less(self) -> Callable[[object], Message]:
        """This leaves out whatever the workers may have of their own."""
        return packing_for(_WorkerWithOwnGlobals(self._catalog, uses_script=True))

    def pack(self, obj: object) -> Message:
        was_answered = self._catalog.manifest is not None
        try:
            return self._pack(obj)
        except Unanswered:
            raise
        except Exception as error:
            if not _fails_again(self._pack, obj, error):
                raise
            if not was_answered:  # It may have been a copy that no worker needs.
                raise Unanswered from None
            if not _fails_again(self._pack_less, obj, error):
                return self._pack_less(obj)
            raise Unpicklable(error) from None

    def pack_call(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], unwrap: bool = True
    ) -> Message:
        """With the function's name in its place, no Python code has to look at the function."""
        if type(function) is partial and unwrap and _PLACEHOLDER not in map(id, function.args):
            args, kwargs = function.args + args, function.keywords | kwargs
            function = function.func
        named = self._named.get(id(function)) or self.name(function) or (None, function)
        return self.pack((named[0], named[1], args, kwargs))

    def name(self, function: Any) -> tuple[str, str, object] | None:
        """The module and name by which workers find it, if they are known to."""
        if not isinstance(function, FunctionType | BuiltinFunctionType | type):
            return None
        try:
            name = self._receiver.name_of(function)
        except Unanswered:
            return None
        if name is None or cloudpickle.list_registry_pickle_by_value():
            return None
        if len(self._named) >= _MOST_REMEMBERED:
            self._named.clear()
        named = self._named[id(function)] = function.__module__, name, function
        return named
