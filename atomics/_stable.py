"""The functions that stored pickles call. Their names and arguments never change."""

from ._codec.arrays import rebuild_array
from ._codec.old_names import load_version_1
from ._codec.tensors import rebuild_tensor, set_attributes
from ._memory.segments import segment_by_id, take_over_pin
from ._memory.shared import restore_handle

__all__ = [
    "load_version_1",
    "rebuild_array",
    "rebuild_tensor",
    "restore_handle",
    "segment_by_id",
    "set_attributes",
    "take_over_pin",
]
