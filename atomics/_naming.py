"""The module names that pickles give. Pickles wait in named objects from one release to the next,
so they name only `atomics` and `atomics._stable`, and private modules remain free to move."""

from typing import TypeVar

T = TypeVar("T")


def public(definition: T) -> T:
    """Mark a class or function that `atomics` exports."""
    definition.__module__ = "atomics"
    return definition


def stable(definition: T) -> T:
    """Mark a function that pickles call. `atomics._stable` has to import it, for good."""
    definition.__module__ = "atomics._stable"
    return definition
