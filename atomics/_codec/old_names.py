"""Loading the pickles of release 0.1, which name its private modules."""

import io
import pickle
from typing import Any

from .._naming import stable

_FUNCTIONS = {
    ("atomics._message", "_rebuild_array"): "rebuild_array",
    ("atomics._segment", "by_id"): "segment_by_id",
    ("atomics._segment", "take_over_pin"): "take_over_pin",
    ("atomics._shared", "_restore"): "restore_handle",
}
# These held classes and functions that `atomics` exports under the same names.
_MODULES = {
    f"atomics.{module}"
    for module in (
        "_abort", "_atomic", "_atomic_array", "_cell", "_counter", "_errors", "_lock", "_queue",
        "_ring", "_ring.consumer", "_ring.producer", "_shared_array", "_sync.barrier",
        "_sync.event", "_sync.semaphore", "_pool.dispatch", "_pool.executor", "_pool.future",
        "_pool.worker",
    )
}  # fmt: skip


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _FUNCTIONS:
            return super().find_class("atomics._stable", _FUNCTIONS[module, name])
        return super().find_class("atomics" if module in _MODULES else module, name)


@stable
def load_version_1(data: Any, *buffers: Any) -> Any:
    return _Unpickler(io.BytesIO(data), buffers=buffers).load()


def as_sections(references: bytes, data: Any, buffers: list[Any]) -> list[Any]:
    """An old pickle as the sections of a parcel, whose own pickle calls `load_version_1`."""
    call = b"\x80\x05catomics._stable\nload_version_1\n(%btR." % (
        pickle.NEXT_BUFFER * (1 + len(buffers))
    )
    return [references, call, data, *buffers]
