"""How the parent's threads, greenlets and coroutines wait for the pool's thread.

threading.Condition takes and frees its lock in Python code, where a Ctrl-C would leave it locked.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from time import monotonic

from ..._os.greenlets import refuse_inside_hub
from ..._os.mutex import Mutex
from ..._values.abort import AbortFlag
from ..._wait.drivers import run, run_async
from ..._wait.gates import Gate, Steps
from ..._wait.watcher import PrivateBell, Watches


class _Change(Gate):
    __slots__ = ("_condition", "_in_line")
    waker_can_die = False

    def __init__(self, condition: Monitor, in_line: bool) -> None:
        self._condition, self._in_line = condition, in_line

    def arm(self, may_wake_one: bool) -> Watches:
        with (condition := self._condition):
            bell = condition.bell = condition.bell or PrivateBell.make()
            return bell.arm()

    def line(self) -> Hashable | None:
        return id(self._condition) if self._in_line else None


class Monitor(Mutex):  # type: ignore[misc]
    """`ready` is called with the lock held, and the wait returns at once if it gives true.

    Waits `in_line` are all for the same thing, so they can take turns to look.
    """

    bell: PrivateBell | None = None  # It has one while anyone may be waiting.

    def notify_all(self) -> None:
        with self:
            if (bell := self.bell) is not None:
                bell.ring()
                self.bell = None

    def _waiting(
        self, ready: Callable[[], object], in_line: bool, blocks_until: float
    ) -> Steps[bool]:
        gate = _Change(self, in_line)
        while True:
            with self:
                if ready():
                    return True
            if blocks_until == math.inf:
                refuse_inside_hub("a pool")
            if not (yield gate):
                return False

    def wait_until(
        self,
        ready: Callable[[], object],
        deadline: float = math.inf,
        abort: AbortFlag | None = None,
        in_line: bool = False,
    ) -> bool:
        return run(self._waiting(ready, in_line, deadline), _timeout(deadline), abort)

    async def wait_until_async(
        self,
        ready: Callable[[], object],
        deadline: float = math.inf,
        abort: AbortFlag | None = None,
        in_line: bool = False,
    ) -> bool:
        return await run_async(self._waiting(ready, in_line, 0), _timeout(deadline), abort)


def _timeout(deadline: float) -> float | None:
    return None if deadline == math.inf else deadline - monotonic()
