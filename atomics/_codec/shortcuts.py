"""Reductions for built-in types whose own method spends microseconds on nothing.

Those of the standard library search their class for slots each time, because a built-in class has
nowhere to note that it has none. NumPy's import a module. Nobody can change these classes, so
each reduction here always rebuilds what the type's own would.
"""

import sys
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

Reducer = Callable[[Any], Any]

# Python's own numbers hold these scalars without loss.
_EXACT_SCALARS = "?bBhHiIlLefdFD"


def _reduce_timezone(zone: Any) -> Any:
    return type(zone), zone.__getinitargs__()


def _reduce_deque(items: deque[Any]) -> Any:
    return deque, () if items.maxlen is None else ((), items.maxlen), None, iter(items)


def _reduce_ordered_dict(items: OrderedDict[Any, Any]) -> Any:
    return NotImplemented if vars(items) else (OrderedDict, (), None, None, iter(items.items()))


def _reducing_as(number: type) -> Reducer:
    """Converting a NaN may change its bits."""
    return lambda scalar: (type(scalar), (number(scalar),)) if scalar == scalar else NotImplemented


def shortcut_for(kind: type) -> Reducer | None:
    if kind is deque or kind is OrderedDict:
        return _reduce_deque if kind is deque else _reduce_ordered_dict
    if kind is getattr(sys.modules.get("datetime"), "timezone", None):
        return _reduce_timezone
    numpy: Any = sys.modules.get("numpy")
    is_numpys = numpy is not None and getattr(kind, "__module__", None) == "numpy"
    if is_numpys and any(kind is numpy.dtype(code).type for code in _EXACT_SCALARS):
        return _reducing_as(type(kind().item()))
    return None
