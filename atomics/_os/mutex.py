"""Locks that a Ctrl-C cannot leave taken."""

import sys
from _thread import RLock
from typing import Any


class SafeEntry:
    """Python 3.14 runs signal handlers between a native __enter__ and its block, so an exception
    from one skips __exit__. It does not run them as a Python __enter__ returns."""

    __slots__ = ()
    acquire: Any

    if sys.version_info[:2] == (3, 14):

        def __enter__(self) -> bool:
            (taken,) = map(type(self).acquire, (self,))  # unlike a call, not followed by handlers
            return taken  # type: ignore[no-any-return]


class Mutex(SafeEntry, RLock):  # type: ignore[misc]
    """For threads. Reentrant, because signal handlers and finalizers may call in."""
