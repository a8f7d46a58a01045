"""The private names of cloudpickle that we use. tests/pool/test_pool_functions.py checks them."""

from collections.abc import Callable
from typing import Any

from cloudpickle import cloudpickle

# How it pickles code, loggers, views of dicts and other things that `pickle` refuses.
REDUCERS: dict[type, Callable[[Any], Any]] = cloudpickle.Pickler._dispatch_table
# This is the live set behind `register_pickle_by_value`.
BY_VALUE_MODULES: set[str] = cloudpickle._PICKLE_BY_VALUE_MODULES

reduce_class: Callable[[type], Any] = cloudpickle._class_reduce
# cloudpickle offers this only for a whole module, and for the whole process.
reduce_class_by_value: Callable[[type], Any] = cloudpickle._dynamic_class_reduce
