"""Lock, Semaphore and Event."""

import mmap
from collections.abc import Callable
from typing import Any

from harness.model import Contender, Ratio, Row, duration
from harness.processes import FORK

from atomics import Event, Lock, Semaphore

from .cells import fastipc_word
from .channels import Channel, both_ends
from .statements import alone, contended
from .traffic import round_trip


def fastipc_mutex() -> Any:
    """What its NamedMutex wraps, without the Python methods in between."""
    from fastipc._primitives import Mutex

    return Mutex(memoryview(mmap.mmap(-1, 64)), shared=True)


def locks(workload: Callable[[Callable[[], Any]], Callable[[], float]]) -> list[Contender]:
    return [
        Contender("Lock", workload(Lock), "ours"),
        Contender("mp.Lock", workload(FORK.Lock)),
        Contender("fastipc", workload(fastipc_mutex), needs="fastipc"),
    ]


def uncontended(make_lock: Callable[[], Any]) -> Callable[[], float]:
    def is_free(lock: Any) -> bool:
        assert lock.try_acquire() if hasattr(lock, "try_acquire") else lock.acquire(False)
        lock.release()
        return True

    return alone("with x: pass", make_lock, is_free)


def contended_row(processes: int) -> Row:
    def guarding(make_lock: Callable[[], Any]) -> Callable[[], float]:
        def make() -> tuple[Any, memoryview]:
            return make_lock(), memoryview(mmap.mmap(-1, 8)).cast("q")

        return contended(processes, "with x[0]: x[1][0] += 1", make, lambda x: x[1][0])

    title = f"with lock: around an increment, from {processes} processes"
    return Row(
        f"lock_contended_{processes}", title, duration, locks(guarding), [Ratio(1, "mp.Lock")]
    )


SET, WAIT = "tx.set()", "received = rx.wait(); rx.clear()"
EVENTS = [
    Channel("Event", lambda _: both_ends(Event()), SET, WAIT, "ours"),
    Channel("mp.Event", lambda _: both_ends(FORK.Event()), SET, WAIT),
    Channel(
        "fastipc",
        lambda _: both_ends(fastipc_word()),
        "tx.store_release(1); tx.wake(1)",
        "while not (received := rx.load_acquire()): rx.wait(0)\nrx.store_release(0)",
        needs="fastipc",
    ),
]

ROWS = [
    Row(
        "lock_alone",
        "Lock: an uncontended with block",
        duration,
        locks(uncontended),
        [Ratio(3, "mp.Lock")],
    ),
    Row(
        "semaphore_alone",
        "Semaphore: an uncontended with block",
        duration,
        [
            Contender("Semaphore", uncontended(Semaphore), "ours"),
            Contender("mp.Semaphore", uncontended(FORK.Semaphore)),
        ],
        [Ratio(1.5, "mp.Semaphore")],
    ),
    contended_row(2),
    contended_row(8),
    Row(
        "event_round_trip",
        "Event round trip",
        duration,
        [channel.doing(round_trip, True) for channel in EVENTS],
        [Ratio(3, "mp.Event")],
    ),
]
