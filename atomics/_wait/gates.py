"""Where blocking calls wait.

A blocking call is written once, as a generator of *steps*: it tries its operation, and when it
cannot go on it yields the gate to wait at. It is resumed with a true value to try again, or with
a false one when its time is up. Steps never take anything and then yield, so an interrupted wait
consumes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Hashable
from contextlib import suppress
from typing import TypeVar

from .._os.native import core
from .watcher import Watches

T = TypeVar("T")

EXPIRED, RECHECK, WOKEN = range(3)


class Gate:
    """Where a call sleeps. It refers to the handle, so that a traceback keeps no memory mapped."""

    __slots__ = ()
    # How long past its timeout a call keeps waiting here.
    overtime = 0.0
    # The most seconds that the sleep after `arm` may last. Arming may change it.
    longest_sleep = math.inf
    # Whether a wake-up can be lost with a process, so that sleepers have to look now and then.
    waker_can_die = True

    def arm(self, may_wake_one: bool) -> Watches:
        """Ask to be woken. The steps try once more between this and the sleep."""
        raise NotImplementedError

    def spin(self, watches: Watches) -> bool:
        """Busy-wait briefly where that pays; True if there is no need to sleep."""
        return False

    def leave(self) -> None:
        """Called when a thread that slept here goes, and so may owe the next sleeper a wake-up."""

    def line(self) -> Hashable | None:
        """Calls may share a line if none of them can go on while an earlier one cannot."""
        return None

    def may_pass_the_line(self) -> bool:
        """Whether this call need not wait for its turn. It raises if the handle has been closed."""
        return False


class HandleGate(Gate):
    """A gate at a word in a handle's memory."""

    __slots__ = ("_handle", "_offset")
    _handle: core.Handle
    _offset: int

    def _address(self) -> int:
        return self._handle._memory.address + self._offset

    def may_pass_the_line(self) -> bool:
        self._address()
        return False


Steps = Generator[Gate, int, T]

# Yielded by long work that has no need to wait: `abort` is checked, and other tasks may run.
YIELD = Gate()


class Bell(HandleGate):
    """A bell of csrc/core/base/bell.h. With `rivals`, sleepers compete, so only one is woken."""

    __slots__ = ("_rivals", "_spins")

    def __init__(
        self, handle: core.Handle, offset: int, rivals: bool = False, spins: bool = False
    ) -> None:
        self._handle = handle
        self._offset = offset
        self._rivals = rivals
        self._spins = spins

    def arm(self, may_wake_one: bool) -> Watches:
        memory, offset = self._handle._memory, self._offset
        return ((memory, offset, core.arm(memory, offset, self._rivals and may_wake_one)),)

    def spin(self, watches: Watches) -> bool:
        return self._spins and self._handle._spin(*watches[0][:3])

    def leave(self) -> None:
        if self._rivals:
            with suppress(ValueError):  # closed meanwhile: the others recheck
                core.pass_on(self._handle._memory, self._offset)


class LineBell(Bell):
    """A bell at which tasks and greenlets wait in a line."""

    __slots__ = ()

    def line(self) -> Hashable:
        return self._address()


class Word(HandleGate):
    """Sleeps while a 32- or 64-bit word holds these bits."""

    __slots__ = ("_bits", "_size")

    def __init__(self, handle: core.Handle, offset: int, size: int, bits: int) -> None:
        self._handle, self._offset, self._size, self._bits = handle, offset, size, bits

    def arm(self, may_wake_one: bool) -> Watches:
        low = (self._handle._memory, self._offset, self._bits & 0xFFFFFFFF)
        return (low,) if self._size == 4 else ((*low, self._bits >> 32),)


def until(attempt: Callable[[], T], gate: Gate) -> Steps[T]:
    """Steps that give the first true result of `attempt`, or its last when time is up."""
    while not (result := attempt()) and (yield gate):
        pass
    return result
