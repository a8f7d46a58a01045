"""What the shared tests need to know of locks, events, semaphores and barriers."""

from functools import partial
from threading import BrokenBarrierError

from support import eventually

import atomics
from atomics import Lock

from . import Blocked, Kind, settable


def held(make, method="acquire", result=True, **details):
    lock = make()
    lock.acquire()
    return Blocked(lock, method, (), lock.release, result, **details)


def barrier():
    meeting = atomics.Barrier(2)

    def join():
        eventually(lambda: meeting.n_waiting)
        meeting.wait()

    return Blocked(meeting, "wait", (), join, 0, BrokenBarrierError)


KINDS = {
    "Lock": Kind(atomics.Lock, lambda lock: lock.acquire(), lambda lock: lock.locked()),
    "Event": Kind(atomics.Event, lambda event: event.set(), lambda event: event.is_set()),
    "Semaphore": Kind(atomics.Semaphore, lambda s: s.release(), lambda s: s.get_value() == 2),
    "Barrier": Kind(
        lambda **options: atomics.Barrier(2, **options), lambda b: b.abort(), lambda b: b.broken
    ),
}

CALLS = {
    "Event.wait": partial(settable, atomics.Event),
    "Lock.acquire": partial(held, atomics.Lock),
    "Lock.recover": partial(
        held, atomics.Lock, "recover", False, timed_out=TimeoutError, is_block=True
    ),
    "Semaphore.acquire": partial(held, atomics.Semaphore),
    "Barrier.wait": barrier,
}

SABOTAGE = {
    "hid a death": ("locks", (Lock, "_attempt", lambda lock: lock.recover().__enter__() or True)),
}
