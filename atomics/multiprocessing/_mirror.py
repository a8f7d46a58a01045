"""Making this package's modules stand for their namesakes in `multiprocessing`."""

import multiprocessing
import sys
from abc import ABCMeta
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")

_PACKAGE = "atomics.multiprocessing"


def _namesake(module: str) -> ModuleType:
    return import_module(module.removeprefix("atomics."))


def alias(module: str) -> None:
    """Make the module that is being imported the standard library's own."""
    sys.modules[module] = _namesake(module)


class Namesake(ABCMeta):
    """Instances of the standard class count as instances of ours, since the two names are mixed.

    It is an ABCMeta so that a subclass can have an abstract base too.
    """

    def __subclasscheck__(cls, subclass: type) -> bool:
        is_ours = cls.__module__.startswith(_PACKAGE)
        name = cls.__module__.removeprefix("atomics."), cls.__name__
        standard = (base for base in cls.__mro__ if (base.__module__, base.__name__) == name)
        return type.__subclasscheck__(next(standard, cls) if is_ours else cls, subclass)

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance)) or cls.__subclasscheck__(instance.__class__)


def in_module(name: str) -> Callable[[T], T]:
    """Mark a definition as ours in that public module, which is also where pickles look for it."""

    def mark(definition: T) -> T:
        definition.__module__ = f"{_PACKAGE}.{name}"
        return definition

    return mark


def overlay(module: str, ours: ModuleType) -> None:
    """Give the module what `ours` has marked for it, and every other name of its namesake."""
    standard, names = _namesake(module), vars(sys.modules[module])
    names.update(__all__=standard.__all__, __getattr__=partial(getattr, standard))
    for name, definition in vars(ours).items():
        if getattr(definition, "__module__", None) == module:
            names[name] = definition


def submodule_or_standard(name: str) -> Any:
    """The standard library's modules import one another, so programs use them unimported."""
    if name.isidentifier() and not name.startswith("_"):
        for package in _PACKAGE, "multiprocessing":
            if find_spec(f"{package}.{name}"):
                return import_module(f"{package}.{name}")
    if name.startswith("__") or not hasattr(multiprocessing, name):
        raise AttributeError(f"module {_PACKAGE!r} has no attribute {name!r}")
    return getattr(multiprocessing, name)
