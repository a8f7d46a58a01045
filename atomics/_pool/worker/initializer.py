"""Running a worker's initializer, and finding the globals that it has filled in place.

Such a global has changed if its pickle has. That is costly to find out, and matters only for the
globals that a copy of a function can read.
"""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ..._codec.message import Packer, as_parcel, packing_with
from ..._memory.segments import Segment
from ..functions import definitions, namespaces, source
from ..functions.definitions import MAIN
from ..functions.namespaces import Namespace

_CODE = type, FunctionType, ModuleType, definitions.CachedFunction


class _Describer(Packer):
    """It hands nothing over, and takes what `pickle` refuses by its identity and its contents."""

    @classmethod
    def handling(cls, kind: type) -> Any:
        return super().handling(kind) or True

    def reduce(self, obj: Any) -> Any:
        if issubclass(type(obj), (*_CODE, Segment)):
            return _Identity, (id(obj),)
        with suppress(Exception):
            reduced = super().reduce(obj)
            return obj.__reduce_ex__(5) if reduced is NotImplemented else reduced
        return _Identity, (id(obj),), gc.get_referents(obj)

    def reduce_by_reference(self, obj: Any) -> Any:
        return _Identity, (id(obj),)


class _Identity:
    """A class would be described by way of itself, without end. So this one goes by name."""


_Describer.rules.by_name[id(_Identity)] = _Identity
_describe = packing_with(_Describer)


def _digest(value: object) -> bytes:
    digest = sha256()
    with suppress(Exception):  # Then no copy can bring this global either.
        for part in as_parcel(_describe(value)).parts:
            digest.update(part)
    return digest.digest()


def _is_library(module: str) -> bool:
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    return module.partition(".")[0] in sys.stdlib_module_names or "-packages/" in file


def _named_by(start: Iterable[Any], home: str) -> dict[str, set[str]]:
    """The globals that this code names, or the program's code that it leads to, by module."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    waiting, seen = [*start], set()
    for obj in waiting:
        if id(obj) in seen:
            continue
        seen.add(id(obj))
        kind = type(obj)
        if kind in (partial, MethodType):
            waiting += (obj.func, *obj.args) if kind is partial else (obj.__func__, obj.__self__)
        elif not issubclass(kind, _CODE):
            waiting += kind, *definitions.inner(obj)
        elif (module := _module_of(obj)) in (home, *MAIN) or not _is_library(module):
            waiting += vars(obj).values() if kind is ModuleType else definitions.inner(obj)
            waiting += getattr(obj, "__bases__", ())
            if kind is FunctionType:
                found[module].update((code := source.examine(obj.__code__)).reads)
                waiting += map(obj.__globals__.get, code.reads)
                waiting += map(sys.modules.get, code.names)  # It may import them itself.
    return found


def _module_of(code: Any) -> str:
    if type(code) is FunctionType:
        return str(code.__globals__.get("__name__"))
    return str(code.__name__ if type(code) is ModuleType else code.__module__)


def _add_aliases(named: dict[str, set[str]]) -> None:
    """Other modules may have the same objects, as after `from state import CACHE`."""
    values = (namespaces.of(module).imported.get(n) for module in named for n in named[module])
    mutable = {id(value) for value in values if _is_data(value)}
    for module, namespace in namespaces.tracked().items() if mutable else ():
        is_own = module in MAIN or not _is_library(module)
        for name, value in [*namespace.imported.items()] if is_own else ():
            if id(value) in mutable:
                named.setdefault(module, set()).add(name)


def _is_data(value: object) -> bool:
    return not issubclass(type(value), _CODE) and type(value) not in definitions.PLAIN


def _goes_by_name(scope: dict[str, Any], name: str) -> bool:
    """A decorator may have put something else in its place."""
    return issubclass(type(bound := scope.get(name)), _CODE) and bound.__name__ == name  # type: ignore[union-attr]


def _concerned(initializer: Any, initargs: tuple[Any, ...]) -> Iterator[tuple[Namespace, str]]:
    function = initializer.func if isinstance(initializer, partial) else initializer
    named = _named_by([initializer, *initargs], getattr(function, "__module__", MAIN[0]))
    named[MAIN[0]] |= named.pop(MAIN[1], set())
    _add_aliases(named)
    for module, names in named.items():
        scope = (namespace := namespaces.of(module)).imported
        # Without a source, any function may come as a copy.
        if tree := source.parse(scope.get("__file__", "/\0")):
            names = source.read_by_copies(tree, partial(_goes_by_name, scope))
        yield from ((namespace, name) for name in names)


def run(initializer: Callable[..., object], initargs: tuple[Any, ...]) -> list[tuple[str, str]]:
    """Return the module and name of each global that it has assigned or filled in place."""
    namespaces.track_all()
    concerned = [*_concerned(initializer, initargs)]
    before = [
        (namespace, values, name, value, _digest(value))
        for namespace, name in concerned
        for values in (namespace.imported, namespace.copied)
        if _is_data(value := values.get(name))
    ]
    initializer(*initargs)
    for namespace, values, name, value, digest in before:
        if values.get(name) is value and _digest(value) != digest:
            namespace.keep(name, value)
    for namespace in namespaces.with_copies:
        namespace.share_assignments()
    likely = {namespaces.of(MAIN[0]), *(namespace for namespace, _ in concerned)}
    return [(each.copied["__name__"], name) for each in likely for name in each.assigned_names()]
