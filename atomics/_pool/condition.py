"""A future's condition that a Ctrl-C cannot leave locked, which would hang the pool's thread."""

import math
from _thread import LockType, allocate_lock, get_ident
from time import monotonic

from .._os.mutex import Mutex
from .._wait.drivers import RECHECK_SECONDS


class Condition(Mutex):  # type: ignore[misc]
    """What a Future needs of threading.Condition, which takes and frees its lock in Python code."""

    _sleepers: tuple[LockType, ...] = ()

    def wait(self, timeout: float | None = None) -> None:
        deadline = math.inf if timeout is None else monotonic() + timeout
        sleeper, held_once = allocate_lock(), (1, get_ident())
        sleeper.acquire()
        self._sleepers += (sleeper,)
        try:
            self.release()
            # In naps, since a signal that comes just before one, or to another thread, ends none.
            while (left := deadline - monotonic()) > 0:
                if sleeper.acquire(True, min(left, RECHECK_SECONDS)):
                    break
        finally:
            self._acquire_restore(held_once)  # type: ignore[attr-defined]  # signals wait for it
            if self._sleepers:
                self._sleepers = tuple(each for each in self._sleepers if each is not sleeper)

    def notify_all(self) -> None:
        sleepers, self._sleepers = self._sleepers, ()
        for sleeper in sleepers:
            sleeper.release()
