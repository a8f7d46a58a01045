"""Each scenario runs on our class and on multiprocessing's, and must go the same way on both."""

import multiprocessing
import threading
import time
from contextlib import suppress
from threading import BrokenBarrierError

import pytest
from support import PATIENCE, eventually, wait_until_asleep

import atomics
from atomics import AtomicArray, Counter, SharedArray


@pytest.fixture(params=[atomics, multiprocessing.get_context("fork")], ids=["ours", "theirs"])
def library(request):
    return request.param


def expect_broken(barrier):
    with pytest.raises(BrokenBarrierError):
        barrier.wait()


@pytest.mark.parametrize("kind", ["Lock", "Semaphore"])
def test_acquiring_and_timing_out(library, kind):
    lock = getattr(library, kind)()
    with lock as taken:
        assert taken is True
        assert lock.acquire(False) is lock.acquire(block=False, timeout=PATIENCE) is False
        assert lock.acquire(timeout=-1) is lock.acquire(0) is False
        start = time.monotonic()
        assert lock.acquire(True, 0.02) is False
        assert time.monotonic() - start > 0.015
    assert lock.acquire(timeout=0) is True


def test_any_thread_releases_a_lock_once(library):
    lock = library.Lock()
    thread = threading.Thread(target=lock.acquire)
    thread.start()
    thread.join()
    lock.release()
    with pytest.raises(ValueError, match="too many times"):
        lock.release()


@pytest.mark.parametrize("kind", ["Lock", "Semaphore"])
def test_mutual_exclusion(library, processes, kind):
    lock, total, start = getattr(library, kind)(), SharedArray(1, "i8").array, library.Barrier(3)

    def add():
        start.wait()
        for _ in range(20_000):
            with lock:
                total[0] += 1

    for _ in range(3):
        processes.start(add)
    processes.join()
    assert total[0] == 60_000


def test_a_lock_guards_a_multiprocessing_value(library):
    value = multiprocessing.Value("i", 1, lock=library.Lock())
    value.value += 1
    with value.get_lock():
        assert value.get_obj().value == 2


def test_a_semaphore_counts_and_anyone_releases(library, processes):
    semaphore = library.Semaphore(value=2)
    processes.join(processes.start(semaphore.release))
    with suppress(NotImplementedError):  # theirs, in builds without sem_getvalue
        assert semaphore.get_value() == 3
    assert [semaphore.acquire(False) for _ in range(4)] == [True, True, True, False]
    with pytest.raises((ValueError, OSError)):
        library.Semaphore(-1)


def test_an_event_stays_set_until_cleared(library):
    event = library.Event()
    event.clear()
    assert event.is_set() is event.wait(0) is event.wait(timeout=0.01) is False
    event.set()
    event.set()
    assert event.is_set() is event.wait() is event.wait(-1) is True
    event.clear()
    assert event.is_set() is event.wait(0) is False


def test_an_event_wakes_all(library, processes):
    event = library.Event()
    for _ in range(3):
        wait_until_asleep(processes.start(event.wait).pid)
    event.set()
    processes.join()


@pytest.mark.parametrize("workers", [1, 3])
def test_a_barrier_keeps_rounds_apart(library, processes, workers):
    rounds, actions = 200, Counter()
    barrier, indices = library.Barrier(workers, actions.increment), AtomicArray((rounds, workers))

    def work():
        for number in range(rounds):
            indices.fetch_add((number, barrier.wait()), 1)
            assert actions == number + 1

    for _ in range(workers):
        processes.start(work)
    processes.join()
    assert (indices.array == 1).all()
    assert (barrier.parties, barrier.n_waiting, barrier.broken) == (workers, 0, False)


def test_more_processes_than_parties_pass_in_groups(library, processes):
    barrier, indices = library.Barrier(2), AtomicArray(2)
    for _ in range(6):
        processes.start(lambda: indices.fetch_add(barrier.wait(), 1))
    processes.join()
    assert list(indices) == [3, 3]


@pytest.mark.parametrize("how", ["abort", "reset", "timeout"])
def test_breaking_a_barrier(library, processes, how):
    barrier = library.Barrier(3)
    processes.start(expect_broken, barrier)
    eventually(lambda: barrier.n_waiting == 1)
    if how == "timeout":
        with pytest.raises(BrokenBarrierError):
            barrier.wait(0.01)
    else:
        getattr(barrier, how)()
    processes.join()
    assert (barrier.broken, barrier.n_waiting) == (how != "reset", 0)
    if barrier.broken:
        expect_broken(barrier)
        barrier.reset()
    for _ in range(3):
        processes.start(barrier.wait)
    processes.join()


def test_a_barriers_default_timeout_applies(library, processes):
    barrier = library.Barrier(2, timeout=0.01)
    processes.join(processes.start(expect_broken, barrier))
    assert barrier.broken


def test_a_failing_action_breaks_the_barrier(library, processes):
    barrier = library.Barrier(2, action=lambda: 1 / 0)
    processes.start(expect_broken, barrier)
    eventually(lambda: barrier.n_waiting == 1)
    with pytest.raises(ZeroDivisionError):
        barrier.wait()
    processes.join()
    assert barrier.broken
