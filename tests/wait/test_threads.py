"""Threads that share one handle. On free-threaded Python they really run at once."""

import queue
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support import PATIENCE, wait_until_asleep

from atomics import (
    AbortFlag,
    Atomic,
    AtomicArray,
    Counter,
    Event,
    Lock,
    Queue,
    Ring,
    Semaphore,
    SharedArray,
)
from atomics._os.native import SYNC_LAYOUT, core
from atomics._wait import gates

THREADS = 3
LARGE = bytes(200_000)  # copied without the GIL


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has a GIL")
def test_the_gil_stays_off():
    assert not sys._is_gil_enabled()


def test_threads_lose_no_update():
    counter, lock, plain = Counter(), Lock(), [0]

    def count(_):
        for turn in range(20_000):
            counter.increment()
            with lock:
                seen = plain[0]
                if turn % 500 == 0:
                    time.sleep(0.0001)  # Otherwise the GIL alone would keep the others out.
                plain[0] = seen + 1

    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(count, range(THREADS)))
    assert counter.value == plain[0] == THREADS * 20_000


def pass_messages(shared):
    shared.put([1, {"a": 2}])
    shared.put(LARGE)
    shared.get_many(2)
    shared.qsize()


def send(end):
    with suppress(queue.Full, RuntimeError):  # the other threads may be using it
        end.put_nowait(b"x")
        end.put_nowait(LARGE)


def use_briefly(lock):
    if lock.acquire(False):
        lock.release()


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (Counter, Counter.increment),
        (Atomic, lambda cell: (cell.fetch_add(1), cell.notify())),
        (AbortFlag, lambda flag: (flag.set("x"), flag.reason)),
        (Ring, Ring.qsize),
        (lambda: Ring().producer(), send),
        (lambda: Queue(capacity_bytes=64 << 20), pass_messages),
        (lambda: AtomicArray(8), lambda cells: (cells.fetch_add(1, 1), cells.add_at([1, 2]))),
        (lambda: SharedArray(1 << 16), lambda shared: shared.array.fill(1)),
        (Lock, use_briefly),
        (Semaphore, use_briefly),
        (Event, lambda event: (event.set(), event.clear())),
    ],
)
def test_closing_under_busy_threads(make, use):
    def hammer(handle, running):
        running.release()
        with pytest.raises(ValueError, match=f"this {type(handle).__name__} is closed"):
            while True:
                use(handle)

    with ThreadPoolExecutor(THREADS) as threads:
        for _ in range(5):
            handle, running = make(), threading.Semaphore(0)
            hammers = [threads.submit(hammer, handle, running) for _ in range(THREADS)]
            for _ in hammers:
                running.acquire()
            handle.close()
            assert [each.result() for each in hammers] == [None] * THREADS


def test_a_sleeper_that_is_served_while_it_rearms_still_wakes_the_next(no_rechecks, monkeypatch):
    semaphore, arm = Semaphore(0), gates.Bell.arm
    sleepers = [threading.Thread(target=semaphore.acquire, daemon=True) for _ in range(2)]
    for sleeper in sleepers:
        sleeper.start()
        time.sleep(0.05)  # or it may only be waiting for the GIL
        wait_until_asleep(sleeper.native_id)

    def release_two_first(bell, may_wake_one):
        monkeypatch.setattr(gates.Bell, "arm", arm)
        semaphore.release()
        semaphore.release()
        return arm(bell, may_wake_one)

    monkeypatch.setattr(gates.Bell, "arm", release_two_first)
    # This wakes one, as for a permit that someone else has snatched.
    core.ring_bell(semaphore._memory, SYNC_LAYOUT.state_bell)
    for sleeper in sleepers:
        sleeper.join(PATIENCE)
    assert not any(sleeper.is_alive() for sleeper in sleepers)
