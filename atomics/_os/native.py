"""The compiled core, with its native types installed."""

import os
from typing import Any

from .. import _core as core

__all__ = ["LAYOUT", "checked", "core", "ffi", "lib", "own_token", "pointer"]

ffi: Any = core.ffi
lib: Any = core.lib

if lib.at_install_natives() != 0:
    raise ImportError("atomics could not set up its native types")

LAYOUT: Any = lib.at_layout


def pointer(handle: core.Handle, offset: int = 0) -> Any:
    """The handle's bytes for one cffi call, which they outlast. Arithmetic would lose that."""
    return ffi.from_buffer(memoryview(handle._memory)[offset:])


def checked(result: int) -> int:
    """Raise the negated errno that a system call of the core returned."""
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def own_token() -> int:
    """What shows other processes that this one lives."""
    return int(lib.at_token_take()) or checked(-ffi.errno)
