"""The globals that functions have in a worker.

A function that the worker has imported has its module's globals. The copies that come from that
module share a second set, which each brings up to date with the sender's values. A name that the
worker assigns, in either set, is the worker's from then on: it appears in both when the task ends,
and no copy replaces it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from . import definitions
from .definitions import MAIN

_ABSENT = object()
# These are a module, a name in it, and the module's file. The script's names are by content.
Hint = tuple[str, str, str | None]


class Unsent(NamedTuple):
    """A global that could not be pickled, which matters unless the worker has its own."""

    error: Exception


class Namespace:
    def __init__(self, name: str) -> None:
        self.imported: dict[str, Any] = {}
        self.copied: dict[str, Any] = {"__name__": name}
        # These are the two sets as we left them, so that a difference is an assignment.
        self._imported_before: dict[str, Any] = {}
        self._copied_before = dict(self.copied)
        self._assigned: dict[str, Any] = {}
        self._used: set[str] = set()

    def attach(self, imported: dict[str, Any]) -> None:
        imported.update(self._assigned)
        self.imported, self._imported_before = imported, imported.copy()

    def keep(self, name: str, value: Any) -> None:
        self._assigned[name] = self.copied[name] = self._copied_before[name] = value
        self.imported[name] = self._imported_before[name] = value

    def _keep_changes(self, names: Iterable[str], now: dict[str, Any], old: dict[str, Any]) -> None:
        for name in names:
            if (value := now.get(name, _ABSENT)) is not old.get(name, _ABSENT):  # noqa: SIM102
                if value is not _ABSENT:
                    self.keep(name, value)

    def receive(self, values: dict[str, Any], reads: Iterable[str], used: Iterable[str]) -> None:
        """Take in a copy, which brings the sender's values for the names that it reads."""
        self._used.update(used)
        self._keep_changes(used, self.imported, self._imported_before)
        for name in reads:
            if name in self._copied_before and name not in values and name not in self._assigned:
                del self._copied_before[name]  # The sender has deleted it.
                self.copied.pop(name, None)
        for name, value in values.items():
            if name not in self._assigned:
                if type(value) is Unsent:
                    value.error.add_note(f"while copying the global {name!r} for a function")
                    raise value.error
                self.copied[name] = self._copied_before[name] = value

    def assigned_names(self) -> list[str]:
        self._keep_changes([*self.imported], self.imported, self._imported_before)
        return [*self._assigned]

    def share_assignments(self) -> None:
        used = tuple(self._used)
        self._keep_changes(used, self.copied, self._copied_before)
        self._keep_changes(used, self.imported, self._imported_before)


_namespaces: dict[str, Namespace] = {}
_modules: dict[str, ModuleType] = {}
# After each task, the worker shares the assignments of these.
with_copies: list[Namespace] = []
script_definitions: dict[str, Any] = {}


def of(module: str) -> Namespace:
    module = MAIN[0] if module in MAIN else module
    if module not in _namespaces:
        _namespaces[module] = Namespace(module)
    return _namespaces[module]


def _track(name: str) -> ModuleType:
    _modules[name] = module = sys.modules.get(name) or import_module(name)
    of(name).attach(vars(module))
    return module


def for_copy(module: str) -> Namespace:
    namespace = of(module)
    if module not in _modules and module in sys.modules:
        _track(module)
    if namespace not in with_copies:
        with_copies.append(namespace)
    return namespace


def begin(inherited: dict[str, Any] | None) -> None:
    """Call this once the main script has been imported."""
    for state in _namespaces, _modules, with_copies, script_definitions:
        state.clear()  # A worker may have been forked from another.
    script_definitions.update(
        definitions.table(definitions.name_by_content) if inherited is None else inherited
    )
    main = sys.modules["__main__"]
    _modules.update(dict.fromkeys(MAIN, main))
    # A spawned process's __main__ has only a copy of the globals that the script's functions have.
    sets = [vars(main)]
    if inherited is None:
        sets += (each.__globals__ for each in definitions.of_script() if type(each) is FunctionType)
    of(MAIN[0]).attach([each for each in sets if each.get("__name__") in MAIN][-1])


def track_all() -> None:
    """From now on, notice what is assigned in any module but the standard ones."""
    for name, module in list(sys.modules.items()):
        is_standard = name.partition(".")[0] in sys.stdlib_module_names
        if type(module) is ModuleType and name not in _modules and not is_standard:
            _track(name)


def tracked() -> dict[str, Namespace]:
    return _namespaces.copy()


def find(module: str, name: str) -> Any:
    """The function or class that Catalog.name_of has named."""
    if module in MAIN and name in script_definitions:
        return script_definitions[name]
    path, _, layer = name.partition("#")
    found: Any = _modules.get(module) or _track(module)
    for part in path.split("."):
        found = getattr(found, part)
    return definitions.layers_at(path)[int(layer)] if layer else found


def find_own(hint: Hint | None) -> Any:
    """What this worker has in place of a copy, or None."""
    if hint is None:
        return None
    module, name, file = hint
    if module in MAIN:
        return script_definitions.get(name)
    home = sys.modules.get(module)
    if getattr(home, "__file__", None) != file:
        return None
    return definitions.look_up(home, name) if name else home


# While a map's function is loaded, this gathers the steps that give it the sender's values.
recording: list[Callable[[], object]] | None = None


def apply(step: Callable[[], object]) -> None:
    step()
    if recording is not None:
        recording.append(step)
