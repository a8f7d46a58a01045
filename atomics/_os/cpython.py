"""CPython's private interfaces. tests/os/test_cpython.py checks each of them.

Two classes have to extend private parts of the standard library, in futures.py and launch.py.
"""

import _thread
import sys
import threading
from collections.abc import Callable
from typing import Any

# The class behind threading.RLock, whose methods run no Python code.
NativeRLock = _thread.RLock


def in_main_interpreter() -> bool:
    if sys.version_info >= (3, 12):
        return bool(_thread._is_main_interpreter())  # type: ignore[attr-defined, unused-ignore]
    import _xxsubinterpreters as interpreters

    return bool(interpreters.get_current() == interpreters.get_main())


def mark_other_threads_ended() -> None:
    """Do what threading does after a fork, for a library that has turned that off."""
    private: Any = threading
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            private._active.pop(thread.ident, None)
            if sys.version_info < (3, 13):
                thread._reset_internal_locks(False)  # type: ignore[attr-defined, unused-ignore]
    getattr(threading, "_shutdown_locks", set()).clear()


def callers_module() -> str | None:
    """The module that has called the function which calls this one."""
    return sys._getframe(2).f_globals.get("__name__")


def multiprocessing_reducers() -> dict[type, Callable[[Any], Any]]:
    """The live table by which multiprocessing sends connections, sockets and the like."""
    from multiprocessing.reduction import ForkingPickler

    return ForkingPickler._extra_reducers  # type: ignore[attr-defined, no-any-return]


def process_depth() -> int:
    """How many generations of multiprocessing's children lie between the main process and this."""
    from multiprocessing import current_process

    return len(current_process()._identity)


def is_multiprocessing_child() -> bool:
    """It is true also while a spawned child imports the main script, when it has no parent yet."""
    from multiprocessing import current_process, parent_process

    return bool(parent_process() or getattr(current_process(), "_inheriting", False))


def inherited_settings() -> dict[str, Any]:
    """The dict that multiprocessing copies to each child, under every start method."""
    from multiprocessing import current_process

    return current_process()._config  # type: ignore[attr-defined, no-any-return]


def add_finalizer(action: Callable[[], object], priority: int) -> None:
    """Have multiprocessing call `action` at exit. Higher priorities go first."""
    from multiprocessing import util

    util.Finalize(None, action, exitpriority=priority)


def finalizers_have_run() -> bool:
    from multiprocessing import util

    return bool(util.is_exiting())


def after_multiprocessing_fork(owner: Any, action: Callable[[Any], object]) -> None:
    """Call `action(owner)` in a child, once multiprocessing has cleared its finalizers there."""
    from multiprocessing import util

    util.register_after_fork(owner, action)
