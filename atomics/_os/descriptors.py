"""Finding which descriptors can be read without blocking."""

import errno
import select

from .greenlets import unpatched
from .native import checked, lib


class Descriptors:
    __slots__ = ("_numbers", "_poll")

    def __init__(self, numbers: list[int]) -> None:
        self._numbers = numbers
        self._poll = poll = unpatched("select", "poll")()
        for number in numbers:
            poll.register(number, select.POLLIN)

    def readable(self, seconds: float = 0) -> set[int]:
        """Those that have data, have ended or have failed, waiting this long for the first."""
        found = set()
        for number, event in self._poll.poll(seconds * 1000):
            if event & select.POLLNVAL:
                raise OSError(errno.EBADF, f"cannot wait on descriptor {number}: it is not open")
            found.add(number)
        return found

    def ring_when_readable(self) -> None:
        """Have the bell of csrc/core/base/relay_api.h rung. Arm it first."""
        result = lib.at_relay_ask(self._numbers, len(self._numbers))
        if result < 0 and not self.readable():  # A regular file is refused, but always readable.
            checked(result)
