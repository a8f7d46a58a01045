"""This process's waiters on a condition whose table was full.

The condition only counts the notifications that its table could not use. Each process hands every
one of those to its own oldest waiter, so none is lost with a process that dies.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from functools import partial

from .._os import program
from .._os.mutex import Mutex
from .._os.native import core


class Overflow:
    def __init__(self) -> None:
        self._mutex = Mutex()
        # Each waiter has its ticket, which is also the number of its first possible notification.
        self._waiting: OrderedDict[int, int] = OrderedDict()
        self._next_unused = 0

    def join(self, waiter: int, ticket: int) -> None:
        with self._mutex:
            self._waiting[waiter] = ticket

    def is_notified(self, waiter: int, condition: core.Condition) -> bool:
        with self._mutex:
            end = condition._overflow_ticket()
            while self._waiting:
                oldest, ticket = next(iter(self._waiting.items()))
                if (number := max(ticket, self._next_unused)) >= end:
                    break
                del self._waiting[oldest]
                self._next_unused = number + 1
            return waiter not in self._waiting

    def leave(self, waiter: int, condition: core.Condition) -> bool:
        """Returns whether it was notified."""
        with self._mutex:
            notified = self.is_notified(waiter, condition)
            self._waiting.pop(waiter, None)
            return notified


# Each lasts as long as a wait uses it. Entries remove themselves through dict.pop.
_by_address: dict[int, weakref.ref[Overflow]] = {}
program.register_at_fork(after_in_child=_by_address.clear)


def overflow_of(memory: core.Memory) -> Overflow:
    """The caller holds the condition's lock."""
    reference = _by_address.get(memory.address)
    if reference is None or (overflow := reference()) is None:
        overflow = Overflow()
        _by_address[memory.address] = weakref.ref(
            overflow, partial(_by_address.pop, memory.address)
        )
    return overflow
