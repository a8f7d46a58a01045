"""Locks that a Ctrl-C cannot leave taken."""

import sys
from typing import TYPE_CHECKING

from .cpython import NativeRLock


class SafeEntry:
    """Python 3.14 runs signal handlers between a native __enter__ and its block, so an exception
    from one skips __exit__. It does not run them as a Python __enter__ returns."""

    __slots__ = ()

    if sys.version_info[:2] == (3, 14) and not TYPE_CHECKING:

        def __init_subclass__(cls) -> None:
            super().__init_subclass__()
            cls._enter_natively = super().__enter__

        def __enter__(self) -> bool:
            # A call is followed by a check for signals, and unpacking is not.
            (taken,) = map(type(self)._enter_natively, (self,))
            return taken


class Mutex(SafeEntry, NativeRLock):  # type: ignore[misc]
    """A lock for threads. It is reentrant, because signal handlers and finalizers may call in."""
