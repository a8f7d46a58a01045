"""The compiled core, with its native types installed."""

import os
from typing import Any

from .cpython import in_main_interpreter

if not in_main_interpreter():
    raise ImportError(
        "atomics cannot be imported in a subinterpreter, because its native types exist once in a "
        "process. Under mod_wsgi, set WSGIApplicationGroup %{GLOBAL}"
    )

# The extension imports this from C, where freezers such as PyInstaller cannot see it.
import _cffi_backend  # noqa: F401

from .. import _core as core

__all__ = [
    "RING_LAYOUT",
    "SYNC_LAYOUT",
    "VALUES_LAYOUT",
    "checked",
    "core",
    "ffi",
    "lib",
    "pointer",
]

ffi: Any = core.ffi
lib: Any = core.lib

if lib.at_install_natives() != 0:
    raise ImportError("atomics could not set up its native types")

RING_LAYOUT: Any = lib.at_ring_layout
SYNC_LAYOUT: Any = lib.at_sync_layout
VALUES_LAYOUT: Any = lib.at_values_layout


def pointer(handle: core.Handle, offset: int = 0) -> Any:
    """A pointer for one cffi call. It keeps the memory mapped; a sum of pointers would not."""
    return ffi.from_buffer(memoryview(handle._memory)[offset:])


def checked(result: int) -> int:
    """Raise the negated errno that a system call of the core returned."""
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result
