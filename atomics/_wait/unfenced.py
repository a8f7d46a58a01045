"""The gate at a bell whose waker may leave out its fence, as in csrc/core/base/unfenced.h."""

from .._os.native import core
from .gates import Bell
from .watcher import Watches


class UnfencedBell(Bell):
    """`mark` is the offset of the waker's mark, or None if the bell has several wakers."""

    __slots__ = ("_mark", "longest_sleep")

    def __init__(
        self, handle: core.Handle, offset: int, mark: int | None, spins: bool = False
    ) -> None:
        super().__init__(handle, offset, spins=spins)
        self._mark = mark

    def arm(self, may_wake_one: bool) -> Watches:
        memory, offset = self._handle._memory, self._offset
        armed, self.longest_sleep = self._handle._arm_unfenced(memory, offset, self._mark)
        return ((memory, offset, armed),)
