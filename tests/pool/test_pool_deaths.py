"""Supervision: workers that die or cannot start, and what they leave behind."""

import ctypes
import faulthandler
import gc
import itertools
import os
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import BrokenExecutor, wait
from functools import partial

import pytest
from pool_support import echo, fail, forked_pool, occupy, wait_for_workers, worker_pids
from support import PATIENCE, die, eventually, shm_files

from atomics import AtomicArray, Counter, ProcessPool, Queue, WorkerDied, task_flag
from atomics._pool.parent import supervisor
from atomics._pool.shared import transfer
from atomics._pool.worker import serving as worker

LARGE = bytes(range(256)) * 8192


def segfault():
    faulthandler.disable()
    ctypes.string_at(0)


def run_or_crash(runs, number, crashed):
    runs.fetch_add(number, 1)
    if number == 50:
        crashed += os.getpid()
        segfault()
    return number


def test_a_segfault_fails_only_its_own_task(start_method):
    runs, crashed = AtomicArray(100), Counter()
    with ProcessPool(2, start_method) as pool:
        futures = [pool.submit(run_or_crash, runs, number, crashed) for number in range(100)]
        error = futures.pop(50).exception(PATIENCE)
        assert (type(error), error.pid, error.exitcode) == (WorkerDied, crashed.value, None)
        assert error.signal == signal.SIGSEGV and "SIGSEGV" in str(error)
        assert [future.result() for future in futures] == [*range(50), *range(51, 100)]
        wait_for_workers(pool, 2, restarts=1)
    assert set(runs.array) == {1}


@pytest.mark.parametrize("code", [0, 3])
def test_a_worker_that_exits_gives_its_code(code):
    with forked_pool() as pool:
        error = pool.submit(os._exit, code).exception(PATIENCE)
        assert (type(error), error.signal, error.exitcode) == (WorkerDied, None, code)


def test_killing_every_idle_worker_fails_nothing():
    with forked_pool(2) as pool:
        wait_for_workers(pool, 2)
        for pid in worker_pids():
            os.kill(pid, signal.SIGKILL)
        assert list(pool.map(echo, range(20), timeout=PATIENCE)) == list(range(20))
        wait_for_workers(pool, 2, restarts=2)


def test_a_frozen_worker_is_not_taken_for_dead():
    with forked_pool() as pool:
        release, [future] = occupy(pool)
        [pid] = worker_pids()
        os.kill(pid, signal.SIGSTOP)
        release.set()
        assert not wait([future], 0.3).done
        os.kill(pid, signal.SIGCONT)
        assert future.result(PATIENCE) == pid


def test_a_death_is_noticed_though_the_workers_child_lives():
    def fork_and_die():
        if not os.fork():
            time.sleep(60)
        die()

    with forked_pool() as pool:
        assert isinstance(pool.submit(fork_and_die).exception(5), WorkerDied)


def die_in(monkeypatch, owner, method, times=1):
    """Make workers forked from now on die at their first calls of a method."""
    real, parent, deaths = getattr(owner, method), os.getpid(), Counter()

    def fatal(*args):
        if os.getpid() != parent and deaths.try_increment(limit=times):
            die()
        return real(*args)

    monkeypatch.setattr(owner, method, fatal)


@pytest.mark.parametrize(
    "place", [(worker._Worker, "_attend"), (transfer.Incoming, "step")], ids=["offer", "argument"]
)
def test_a_task_that_had_not_started_goes_to_another_worker(place, monkeypatch):
    die_in(monkeypatch, *place)
    with forked_pool() as pool:
        assert pool.submit(echo, LARGE).result(PATIENCE) == LARGE
        assert pool.statistics().restarts == 1


def test_a_task_whose_arrival_always_kills_fails_in_the_end(monkeypatch):
    die_in(monkeypatch, transfer.Incoming, "step", times=1000)
    with forked_pool() as pool:
        assert isinstance(pool.submit(echo, LARGE).exception(PATIENCE), WorkerDied)
        assert pool.submit(echo, 1).result(PATIENCE) == 1


def test_a_death_while_sending_a_result_reruns_nothing_and_leaks_nothing(monkeypatch):
    die_in(monkeypatch, transfer.Outgoing, "step")
    runs = Counter()
    with forked_pool() as pool:
        before = shm_files()
        future = pool.submit(lambda: (runs.increment(), Counter(), LARGE))
        assert isinstance(future.exception(PATIENCE), WorkerDied)
        assert pool.submit(echo, LARGE).result(PATIENCE) == LARGE
        assert (runs, shm_files() - before) == (1, set())


def test_a_worker_whose_loop_fails_goes_though_a_thread_remains(monkeypatch, capfd):
    monkeypatch.setattr(
        worker, "_flush_output", lambda: threading.active_count() > 1 and fail(MemoryError)
    )
    with forked_pool() as pool:
        future = pool.submit(lambda: threading.Thread(target=time.sleep, args=[60]).start())
        assert future.exception(PATIENCE).exitcode == 1
    assert "MemoryError" in capfd.readouterr().err


def start_badly(attempts, how):
    attempts.put(time.monotonic())
    how()


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (lambda: fail(KeyError, "why"), "KeyError: 'why'"),
        (lambda: sys.exit(4), "SystemExit: 4"),
        (lambda: os._exit(3), "exited with code 3"),
        (segfault, "SIGSEGV"),
    ],
    ids=["raises", "exits", "vanishes", "crashes"],
)
def test_workers_that_cannot_start_fail_the_futures_with_the_cause(how, cause, monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_BACKOFF_SECONDS", 0.02)
    attempts = Queue(capacity_bytes=4096)
    with forked_pool(1, start_badly, (attempts, how)) as pool:
        for future in [pool.submit(echo, number) for number in range(3)]:
            error = future.exception(PATIENCE)
            assert isinstance(error, WorkerDied) and isinstance(error, BrokenExecutor)
            assert cause in str(error)
    times = attempts.get_many(100)
    assert len(times) == supervisor.START_ATTEMPTS
    for failures, (earlier, later) in enumerate(itertools.pairwise(times)):
        assert later - earlier >= 0.02 * 2**failures


def test_an_initializer_that_fails_at_first_is_tried_again():
    attempts = Counter()
    with forked_pool(1, lambda: attempts.increment() > 2 or fail(OSError)) as pool:
        assert pool.submit(echo, 1).result(PATIENCE) == 1
    assert attempts == 3


def descriptors():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


def test_deaths_and_retirements_leak_no_descriptor_thread_or_segment():
    def churn(pool):
        doomed = pool.submit(lambda: (Counter(), task_flag(), os._exit(1)))
        assert isinstance(doomed.exception(PATIENCE), WorkerDied)
        assert list(pool.map(Counter, range(5))) == list(range(5))
        wait_for_workers(pool, 1, pool.statistics().restarts)

    # This starts multiprocessing's resource tracker, which keeps a descriptor.
    ProcessPool(1).__enter__().shutdown()
    outside = descriptors(), shm_files()
    with ProcessPool(1, max_tasks_per_child=4) as pool:
        inside = descriptors(), shm_files()
        for _ in range(3):
            churn(pool)
        eventually(lambda: descriptors() <= inside[0] and shm_files() <= inside[1])
    assert descriptors() <= outside[0] and shm_files() <= outside[1]
    assert "atomics-pool" not in [thread.name for thread in threading.enumerate()]


def test_memory_is_flat_over_many_tasks():
    def traced():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    def churn():
        for _ in pool.map(echo, range(3000), buffersize=50):
            pass
        return traced(), pool.submit(traced).result()

    tracemalloc.start()
    try:
        with forked_pool(task_timeout=60) as pool:
            before, after = churn(), churn()
    finally:
        tracemalloc.stop()
    assert all(new - old < 3000 * 8 for old, new in zip(before, after, strict=True))


def test_if_the_pools_thread_fails_every_future_and_iterator_gets_the_error(monkeypatch):
    with ProcessPool(1, "fork") as pool:
        _, futures = occupy(pool)
        futures.append(pool.submit(int))
        iterators = pool.map(abs, range(9)), pool.map(abs, [1], buffersize=1), pool.stream(range, 9)
        monkeypatch.setattr(pool._manager, "_watch", lambda: fail(KeyError, "a fault"))
        steps = [*(partial(each.result, PATIENCE) for each in futures), lambda: pool.submit(int)]
        for step in *steps, *(each.__next__ for each in iterators):
            with pytest.raises(BrokenExecutor, match="a fault"):
                step()


@pytest.mark.parametrize(("method", "number"), [("terminate", 15), ("kill", 9)])
def test_terminate_workers_and_kill_workers(method, number):
    with ProcessPool(2, "fork") as pool:
        _, running = occupy(pool, 2)
        waiting = pool.submit(int)
        getattr(pool, f"{method}_workers")()
        assert [each.exception(PATIENCE).signal for each in running] == [number] * 2
        assert waiting.cancelled()
        with pytest.raises(RuntimeError, match="after shutdown"):
            pool.submit(int)
    pool.kill_workers()
    assert not worker_pids()
