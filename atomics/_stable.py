"""The functions that stored pickles call. Their names and arguments never change."""

from ._codec.message import rebuild_array
from ._memory.segments import segment_by_id, take_over_pin
from ._memory.shared import restore_handle

__all__ = ["rebuild_array", "restore_handle", "segment_by_id", "take_over_pin"]
