"""The one private name of cloudpickle that we use. tests/pool/test_pool_functions.py checks it."""

from typing import Any

from cloudpickle.cloudpickle import _dynamic_class_reduce


def reduce_class_by_value(cls: type) -> Any:
    """cloudpickle offers this only for a whole module, and for the whole process."""
    return _dynamic_class_reduce(cls)
