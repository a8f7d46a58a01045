"""Checking the options of shared objects, as callers give them and as headers store them."""

import operator
from collections.abc import Callable
from typing import Any


def whole_number(value: Any, what: str, least: int | None = None, most: int | None = None) -> int:
    """Check an integer option."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}") from None
    if least is not None and number < least:
        raise ValueError(f"{what} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{what} must be at most {most}, not {number}")
    return number


def integer_from(least: int, most: int, step: int = 1) -> Callable[[Any], bool]:
    """A rule for a stored trait."""
    return lambda value: type(value) is int and value in range(least, most + 1, step)
