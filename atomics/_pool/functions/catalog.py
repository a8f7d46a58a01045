"""Which functions, classes and modules a pool's workers have, and so need not be sent.

The parent knows that without asking a worker. What a worker has only if its import takes the right
turns goes as a copy with a hint, by which the worker can find its own.
"""

from __future__ import annotations

import sys
from ast import Module
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ..._os.launch import Snapshot
from . import definitions, source
from .definitions import MAIN, look_up
from .namespaces import Hint


def _resolved(path: object) -> Path:
    return Path(str(path)).resolve()


def _folders_of(package: str) -> Any:
    """Some modules, such as torch.classes, make up any attribute that they are asked for."""
    return getattr(sys.modules.get(package), "__dict__", {}).get("__path__")


class Catalog:
    def __init__(self, snapshot: Snapshot, forks: bool) -> None:
        self._path = snapshot.path
        self.has_script = bool(snapshot.main)
        self._importable: dict[str, bool] = {}
        self._script, self._inherited_modules = snapshot.script, {*sys.modules} if forks else set()
        # These are the modules and names of the globals that every worker's initializer assigned.
        self.assigned: set[tuple[str, str]] = set()
        # Every forked worker gets this table, whatever the script has rebound by then.
        self.inherited: dict[str, Any] | None = None
        if forks:
            self.inherited = definitions.table(definitions.name_by_address)

    @cached_property
    def _source(self) -> Module:
        return (source.parse(self._script) if self.has_script else None) or Module([], [])

    @cached_property
    def _fixed_names(self) -> set[str]:
        return source.fixed_names(self._source)

    @cached_property
    def _guarded_classes(self) -> set[str]:
        return source.guarded_classes(self._source)

    def name_of(self, obj: Any) -> str | None:
        """The name by which a worker finds this function or class in its module, if it can."""
        module, name = obj.__module__, obj.__qualname__
        if module in MAIN:
            return None if "<" in name else self._name_in_script(obj, name)
        if "<" in name or not isinstance(module, str):
            return None
        if module not in sys.modules and self._can_import(module):
            import_module(module)
        found = look_up(sys.modules.get(module), name) is obj
        return name if found and self.has_module(module) else None

    def _name_in_script(self, obj: Any, name: str) -> str | None:
        if self.inherited is not None:
            return (
                address if (address := definitions.name_by_address(obj)) in self.inherited else None
            )
        if name.partition(".")[0] not in self._fixed_names:
            return None
        if look_up(sys.modules["__main__"], name) is obj:
            return name
        layer = definitions.place_in(definitions.layers_at(name), obj)
        return None if layer < 0 else f"{name}#{layer}"

    def hint_for(self, obj: Any) -> Hint | None:
        """How a worker finds its own, if its run of the script has made that."""
        module, name = obj.__module__, obj.__qualname__
        if "<" in name or self.inherited is not None or not self.has_script:
            return None
        if module not in MAIN:
            home = sys.modules.get(module)
            is_named = look_up(home, name) is obj and hasattr(home, "__file__")
            return (module, name, getattr(home, "__file__", None)) if is_named else None
        if definitions.is_loose_wrapper(obj) or name.partition(".")[0] in self._guarded_classes:
            return None
        name = definitions.name_by_content(obj)
        # A definition in a loop makes several that look alike, and the name is left to the last.
        bound = look_up(sys.modules["__main__"], obj.__qualname__)
        is_rival = bound is not obj and type(bound) is type(obj)
        return (
            None
            if is_rival and definitions.name_by_content(bound) == name
            else (module, name, None)
        )

    def has_module(self, name: str) -> bool:
        if name in MAIN or self._can_import(name):
            return True
        is_native = not str(getattr(sys.modules.get(name), "__file__", ".py")).endswith(".py")
        return is_native or name in self._inherited_modules

    def _can_import(self, name: str) -> bool:
        if name not in self._importable:
            self._importable[name] = self._finds_the_same(name)
        return self._importable[name]

    def _finds_the_same(self, name: str) -> bool:
        """Whether an import from the workers' sys.path leads to the module that we have."""
        package = name.rpartition(".")[0]
        if package and not self._can_import(package):
            return False
        file = getattr(sys.modules.get(name), "__file__", None)
        path = _folders_of(package)
        folders = {*(_folders_of(name) or ())}
        if package and (path is None or (file is None and name in sys.modules and not folders)):
            return True  # Its package has made it.
        for finder in sys.meta_path:
            where = self._path if finder is PathFinder and not package else path
            with suppress(ImportError, AttributeError, ValueError):
                if (spec := finder.find_spec(name, where)) is not None:
                    if not file and folders:  # Another folder may have this namespace's name.
                        found = map(_resolved, spec.submodule_search_locations or ())
                        return not {*map(_resolved, folders)}.isdisjoint(found)
                    if not file or not spec.has_location:
                        return True
                    return _resolved(spec.origin) == _resolved(file)
        return False
