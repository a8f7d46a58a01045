"""Running something when this process exits, however it was started."""

import os
from collections.abc import Callable


class ExitHook:
    """Calls `action` at the normal exit of this process and of every process forked from it.

    Children of multiprocessing skip atexit but run its finalizers, as the main process does too.
    Those of negative priority run after child processes have been joined.
    """

    def __init__(self, action: Callable[[], object], priority: int) -> None:
        self._action = action
        self._priority = priority
        self._installed = False

    def install(self) -> None:
        if self._installed:
            return
        from multiprocessing import util  # slow to import

        self._installed = True
        self._register()
        os.register_at_fork(after_in_child=self._register)
        # multiprocessing forgets a child's finalizers after the fork hooks have run.
        util.register_after_fork(self, ExitHook._register)

    def _register(self) -> None:
        from multiprocessing import util

        util.Finalize(None, self._action, exitpriority=self._priority)
