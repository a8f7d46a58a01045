"""The standard library's `multiprocessing`, faster and safe from kills.

    import atomics.multiprocessing as mp

The queues, locks, shared ctypes and Pool are ours. Everything else is the standard library's own
object. Type checkers are shown the standard library's types, of which ours are subclasses.
"""

import multiprocessing as _standard
from typing import TYPE_CHECKING

from ._install import install as install

if TYPE_CHECKING:
    from multiprocessing import *  # noqa: F403

    from . import connection as connection
    from . import context as context
    from . import managers as managers
    from . import pool as pool
    from . import process as process
    from . import queues as queues
    from . import shared_memory as shared_memory
    from . import sharedctypes as sharedctypes
    from . import synchronize as synchronize
else:
    from . import _contexts, _mirror
    from . import context as context

    __all__ = list(_standard.__all__)
    globals().update(
        (
            name,
            getattr(
                _contexts._default_context if name in vars(_contexts.Context) else _standard, name
            ),
        )
        for name in __all__
    )
    __getattr__ = _mirror.submodule_or_standard
