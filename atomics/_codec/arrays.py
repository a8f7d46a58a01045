"""NumPy arrays inside messages. Their data is handed to the pickler as a buffer, not copied."""

from pickle import PickleBuffer
from sys import intern
from typing import Any

from .._naming import stable
from .._os.native import core

# Within these kinds, a dtype's string says all there is to say, and is far quicker than its pickle.
_SIMPLE_KINDS = "biufcSUmM"
_USER_DEFINED = 2


class LentMemory(core.Memory):
    """Memory that its owner will want back, and so lists the arrays that are made on it."""

    __slots__ = ("views",)
    views: list[Any]


def reduce_array(array: Any) -> Any:
    dtype = array.dtype
    if dtype.hasobject or not dtype.itemsize:
        return NotImplemented
    simple = dtype.kind in _SIMPLE_KINDS and dtype.isbuiltin != _USER_DEFINED
    if simple and dtype.metadata is None and dtype.names is None:
        dtype = intern(dtype.str)  # A message then spells it once.
    order = "F" if array.flags.fnc else "C"
    data = array.ravel(order).view("B")  # This copies only if the array is strided.
    return rebuild_array, (PickleBuffer(data), array.shape, dtype, order)


def own_memory(data: Any) -> Any:
    """Undo pickle's making a buffer read-only because the sender's was."""
    if type(data) is memoryview:
        return data.obj
    return bytearray(data) if type(data) is bytes else data


@stable
def rebuild_array(data: Any, shape: tuple[int, ...], dtype: Any, order: Any) -> Any:
    import numpy as np

    memory = own_memory(data)
    array = np.ndarray(shape, dtype, memory, 0, None, order)
    if type(memory) is LentMemory:
        array = array.view()  # Slices of it keep the memory even if it is emptied.
        memory.views.append(array)
    return array
