"""Running something when this process exits, however it was started."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from . import cpython


class ExitHook:
    """Calls `action` at the normal exit of this process and of every process forked from it.

    Children of multiprocessing skip atexit but run its finalizers, as the main process does too.
    Those of negative priority run after child processes have been joined. An interrupted `install`
    is done again, so the action has to be safe to repeat.
    """

    def __init__(self, action: Callable[[], object], priority: int) -> None:
        self._action = action
        self._priority = priority
        self._installed = False

    def install(self) -> None:
        if self._installed:
            return
        self._register()
        os.register_at_fork(after_in_child=self._register)
        # multiprocessing forgets a child's finalizers after the fork hooks have run.
        cpython.after_multiprocessing_fork(self, ExitHook._register)
        self._installed = True

    def _register(self) -> None:
        cpython.add_finalizer(self._action, self._priority)


def after_children(action: Callable[[], object]) -> None:
    """If this process comes to use multiprocessing, call `action` when it has joined its children.

    Unlike an ExitHook this imports nothing, so it is cheap enough to arrange on import.
    """

    def at_exit() -> None:
        if "multiprocessing.util" not in sys.modules:
            return
        if cpython.finalizers_have_run():
            action()
        else:
            cpython.add_finalizer(action, -1)

    atexit.register(at_exit)


def after_other_threads(action: Callable[[], object]) -> None:
    """Call `action` once the threads that keep this process alive have ended.

    Before Python 3.13, a child of multiprocessing runs its finalizers first and joins them later.
    """

    def others() -> list[threading.Thread]:
        exempt = (threading.current_thread(), threading.main_thread())
        return [each for each in threading.enumerate() if not each.daemon and each not in exempt]

    def finish() -> None:
        while threads := others():
            with suppress(RuntimeError):  # The thread is only just starting.
                threads[0].join()
        action()

    if others():
        threading.Thread(target=finish, daemon=False).start()
    else:
        action()
