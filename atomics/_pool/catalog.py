"""Which functions, classes and modules a pool's workers have, and so need not be sent."""

from __future__ import annotations

import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from .._os.launch import Snapshot
from . import definitions
from .definitions import MAIN, Manifest, look_up


class Unanswered(Exception):
    """No worker has yet said what it has. Wait for `Catalog.manifest`, and try again."""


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
        self.manifest: Manifest | None = None
        # These are the modules and names of the globals that every worker's initializer assigned.
        self.assigned: set[tuple[str, str]] = set()
        # Every forked worker gets this table, whatever the script has rebound by then.
        self.inherited: dict[str, Any] | None = None
        if forks:
            self.inherited = definitions.table(definitions.name_by_address)
            self.manifest = Manifest(frozenset(self.inherited), frozenset(sys.modules))

    def _answer(self) -> Manifest:
        if self.manifest is None:
            raise Unanswered
        return self.manifest

    def name_of(self, obj: Any) -> str | None:
        """The name by which a worker finds this function or class in its module, if it can."""
        module, name = obj.__module__, obj.__qualname__
        if module in MAIN:
            candidate = self.name_in_script(obj)
            return candidate if candidate and candidate in self._answer().definitions else None
        if "<" in name or not isinstance(module, str):
            return None
        if module not in sys.modules and self._can_import(module):
            import_module(module)
        found = look_up(sys.modules.get(module), name) is obj
        return name if found and self.has_module(module) else None

    def name_in_script(self, obj: Any) -> str | None:
        """The name that a worker would have for it, if its run of the script defined it too."""
        if "<" in obj.__qualname__:
            return None
        if self.inherited is not None:
            return definitions.name_by_address(obj)
        if not self.has_script or definitions.is_loose_wrapper(obj):
            return None
        name = definitions.name_by_content(obj)
        # A definition in a loop makes several that look alike, and the name is left to the last.
        bound = look_up(sys.modules["__main__"], obj.__qualname__)
        is_rival = bound is not obj and type(bound) is type(obj)
        return None if is_rival and definitions.name_by_content(bound) == name else name

    def has_module(self, name: str) -> bool:
        if name in MAIN or self._can_import(name):
            return True
        is_native = not str(getattr(sys.modules.get(name), "__file__", ".py")).endswith(".py")
        return is_native or name in self._answer().modules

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
