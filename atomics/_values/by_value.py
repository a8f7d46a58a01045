"""Comparing and formatting a shared number by its current value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[ByValue, object], bool]:
    def method(self: ByValue, other: object) -> bool:
        value = self._value()
        if isinstance(other, ByValue):
            other = value if other is self else other._value()
        return compare(value, other)  # type: ignore[no-any-return]

    return method


class ByValue:
    """Compares, formats and tests true by the current value, so it cannot be hashed."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def _value(self) -> Any:
        raise NotImplementedError

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __bool__(self) -> bool:
        return bool(self._value())

    def __int__(self) -> int:
        return int(self._value())

    def __float__(self) -> float:
        return float(self._value())

    def __str__(self) -> str:
        return str(self._value())

    def __format__(self, spec: str) -> str:
        return format(self._value(), spec)
