"""ProcessPool as an Executor: futures, map, shutdown, back-pressure, options and statistics."""

import itertools
import math
import multiprocessing
import os
import queue
import threading
import time
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    as_completed,
    wait,
)

import pytest
from pool_support import echo, fail, forked_pool, occupy, wait_for_workers, worker_pids
from support import PATIENCE, eventually, wait_until_asleep

from atomics import Aborted, AbortFlag, Counter, ProcessPool, task_flag


def test_results_exceptions_and_closures(start_method):
    offset = 5
    with ProcessPool(2, multiprocessing.get_context(start_method)) as pool:
        assert isinstance(pool, Executor)
        assert pool.submit(int, "ff", base=16).result() == 255
        assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
        assert pool.submit(lambda x: lambda: x + offset, 1).result()() == 6
        assert pool.submit(os.getpid).result() in worker_pids()
        error = pool.submit(fail, KeyError, "why").exception()
        assert (type(error), error.args) == (KeyError, ("why",))
        assert "in fail\n    raise error_type(*args)" in str(error.__cause__)


@pytest.mark.parametrize("error_type", [SystemExit, KeyboardInterrupt, GeneratorExit])
def test_any_exception_is_the_tasks_and_spares_its_worker(error_type):
    with forked_pool() as pool:
        pid = pool.submit(os.getpid).result()
        assert type(pool.submit(fail, error_type).exception()) is error_type
        assert pool.submit(os.getpid).result() == pid


def test_wait_as_completed_and_callbacks():
    with forked_pool(2) as pool:
        release, [slow] = occupy(pool)
        quick, called = pool.submit(echo, 1), queue.SimpleQueue()
        slow.add_done_callback(called.put)
        assert isinstance(slow, Future)
        assert wait([slow, quick], PATIENCE, FIRST_COMPLETED) == ({quick}, {slow})
        for timeout in 0.01, 0, -1:
            with pytest.raises(TimeoutError):
                slow.result(timeout)
        order = as_completed([slow, quick], PATIENCE)
        assert next(order) is quick
        release.set()
        assert list(order) == [slow] == [called.get(timeout=PATIENCE)]


def test_many_threads_wait_for_one_future():
    with forked_pool() as pool, ThreadPoolExecutor(4) as threads:
        release, [future] = occupy(pool)
        waits = [threads.submit(future.result, limit) for limit in (None, math.inf, 50, 0.05)]
        assert isinstance(waits.pop().exception(), TimeoutError)
        release.set()
        assert {each.result(PATIENCE) for each in waits} == worker_pids()


def test_a_failing_callback_harms_nothing(caplog):
    with forked_pool() as pool:
        pool.submit(time.sleep, 0.05).add_done_callback(lambda _: 1 / 0)
        assert pool.submit(echo, 1).result() == 1
    assert "ZeroDivisionError" in caplog.text


def test_cancel_stops_only_what_has_not_started():
    runs = Counter()
    with forked_pool() as pool:
        release, [running] = occupy(pool)
        queued = pool.submit(runs.increment)
        assert (running.running(), queued.running()) == (True, False)
        assert (running.cancel(), queued.cancel(), queued.cancel()) == (False, True, True)
        assert wait([queued], 0).done == {queued}
        with pytest.raises(CancelledError):
            queued.result()
        release.set()
        assert pool.submit(echo, 1).result() == 1
        assert (running.cancel(), running.running(), running.done()) == (False, False, True)
    assert runs == 0


def test_a_long_task_holds_no_short_one_back():
    with forked_pool(2) as pool:
        release, [slow] = occupy(pool)
        assert list(pool.map(abs, range(3000), timeout=PATIENCE)) == list(range(3000))
        assert slow.running()
        release.set()


def test_tasks_start_in_order_beyond_what_is_in_flight():
    tickets = Counter()
    with forked_pool() as pool:
        release, _ = occupy(pool)
        futures = [pool.submit(next, tickets) for _ in range(1500)]
        release.set()
        assert [future.result() for future in futures] == list(range(1500))


def test_many_threads_submit():
    with forked_pool(2, max_queue=4) as pool, ThreadPoolExecutor(4) as threads:
        futures = threads.map(lambda number: pool.submit(echo, number), range(1000))
        assert [future.result() for future in futures] == list(range(1000))


def test_a_full_queue_blocks_times_out_and_can_be_aborted():
    with forked_pool(max_queue=2) as pool, ThreadPoolExecutor(1) as thread:
        release, _ = occupy(pool)
        queued = [pool.schedule(echo, [number], timeout=0) for number in range(2)]
        for timeout in 0, 0.02:
            with pytest.raises(queue.Full):
                pool.schedule(echo, [2], timeout=timeout)
        impatience = AbortFlag()
        threading.Timer(0.02, impatience.set, ["enough"]).start()
        with pytest.raises(Aborted, match="enough"):
            pool.schedule(echo, [2], abort=impatience)
        blocked = thread.submit(pool.submit, echo, 2)
        assert not wait([blocked], 0.05).done
        release.set()
        assert [future.result() for future in [*queued, blocked.result()]] == [0, 1, 2]


def test_shutdown_wakes_a_blocked_submit():
    with forked_pool(max_queue=1) as pool, ThreadPoolExecutor(1) as thread:
        release, _ = occupy(pool)
        pool.submit(echo, 0)
        native_id = thread.submit(threading.get_native_id).result()
        blocked = thread.submit(pool.submit, echo, 1)
        wait_until_asleep(native_id)
        pool.shutdown(wait=False)
        assert isinstance(blocked.exception(PATIENCE), RuntimeError)
        release.set()


def test_callbacks_may_submit_to_a_full_queue():
    followers = []
    with forked_pool(max_queue=1) as pool:
        release, [first] = occupy(pool)
        pool.submit(echo, 0)
        first.add_done_callback(lambda _: followers.extend(pool.submit(echo, n) for n in range(9)))
        release.set()
        eventually(lambda: len(followers) == 9)
        assert [future.result(PATIENCE) for future in followers] == list(range(9))


def test_leaving_the_block_finishes_the_queued_work():
    with ProcessPool(2, "fork") as pool:
        futures = [pool.submit(time.sleep, 0.005) for _ in range(20)]
    assert [future.result(0) for future in futures] == [None] * 20
    assert not worker_pids()
    for argument in 1, threading.Lock():
        with pytest.raises(RuntimeError, match="after shutdown"):
            pool.submit(echo, argument)
    pool.shutdown()


@pytest.mark.parametrize("cancel", [False, True])
def test_shutdown_without_waiting(cancel):
    with forked_pool() as pool:
        release, [running] = occupy(pool)
        queued = [pool.submit(echo, number) for number in range(1100)]
        pool.shutdown(wait=False, cancel_futures=cancel)
        assert running.running()
        release.set()
    assert running.exception(0) is None
    assert not wait(queued, 0).not_done
    assert {future.cancelled() for future in queued} == {cancel}


def test_a_callback_may_shut_the_pool_down():
    with forked_pool() as pool:
        release, [future] = occupy(pool)
        future.add_done_callback(lambda _: pool.shutdown())
        release.set()
        eventually(lambda: not worker_pids())


def test_a_dropped_pool_finishes_its_work_and_goes():
    future = ProcessPool(1, "fork").submit(echo, 1)
    assert future.result(PATIENCE) == 1
    eventually(lambda: "atomics-pool" not in [each.name for each in threading.enumerate()])
    assert not worker_pids()


def test_a_forked_child_cannot_use_or_disturb_the_pool(processes):
    def meddle():
        with pytest.raises(RuntimeError, match="inherited by fork"):
            pool.submit(echo, 1)
        assert not queued.cancel() and not queued.abort()
        pool.shutdown(cancel_futures=True)

    with forked_pool() as pool:
        release, _ = occupy(pool)
        queued = pool.submit(echo, 1)
        processes.join(processes.start(meddle))
        release.set()
        assert queued.result(PATIENCE) == 1


def sum_in_a_pool():
    with ProcessPool(1, "fork") as inner:
        return sum(inner.map(abs, range(10)))


def test_a_task_may_have_a_pool_of_its_own():
    with forked_pool() as pool:
        assert pool.submit(sum_in_a_pool).result() == 45


def test_max_tasks_per_child():
    starts = Counter()
    with forked_pool(1, starts.increment, max_tasks_per_child=3) as pool:
        pids = [future.result() for future in [pool.submit(os.getpid) for _ in range(10)]]
        assert [len(list(run)) for _, run in itertools.groupby(pids)] == [3, 3, 3, 1]
        assert (starts, pool.statistics().restarts) == (4, 0)


def test_statistics():
    with forked_pool(2) as pool:
        wait_for_workers(pool, 2)
        assert pool.statistics() == (0, 0, 0, 0, 0, 2, 0, 0.0)
        wait([pool.submit(echo, 1), pool.submit(fail, OSError), pool.submit(threading.Lock)])
        release, _ = occupy(pool, 2)
        queued = [pool.submit(echo, number) for number in range(4)]
        queued[0].cancel()
        busy = pool.statistics()
        assert (busy.queued, busy.running) == (3, 2)
        assert (busy.completed, busy.failed, busy.cancelled) == (1, 2, 1)
        eventually(lambda: 0.6 < pool.statistics().utilisation <= 1)
        release.set()
        eventually(lambda: pool.statistics().utilisation < 0.5)
    assert pool.statistics()[:7] == (0, 0, 6, 2, 1, 0, 0)


@pytest.mark.parametrize(
    ("option", "value", "error"),
    [
        ("max_workers", 0, ValueError),
        ("max_workers", 1.5, TypeError),
        ("max_workers", 10**6, ValueError),
        ("mp_context", 3, TypeError),
        ("initializer", 3, TypeError),
        ("initargs", 3, TypeError),
        ("max_tasks_per_child", 0, ValueError),
        ("max_tasks_per_child", "1", TypeError),
        ("max_queue", 0, ValueError),
        ("max_queue", None, TypeError),
        ("task_timeout", 0, ValueError),
        ("task_timeout", math.nan, ValueError),
        ("task_timeout", "1", TypeError),
        ("grace", -1, ValueError),
        ("grace", math.inf, ValueError),
        ("grace", math.nan, ValueError),
        ("abort", threading.Event(), TypeError),
    ],
)
def test_a_bad_option_is_named_at_construction(option, value, error):
    with pytest.raises(error, match=option):
        ProcessPool(**{option: value})


def test_an_initializer_that_cannot_be_pickled_raises_at_construction():
    with pytest.raises(TypeError, match="pickle"):
        ProcessPool(2, "spawn", echo, [threading.Lock()])


def test_bad_calls_are_named_and_queue_nothing():
    with forked_pool() as pool:
        for option, value, error in [
            ("task_timeout", -1, ValueError),
            ("timeout", math.nan, ValueError),
            ("abort", 1, TypeError),
        ]:
            with pytest.raises(error, match=option):
                pool.schedule(echo, [1], **{option: value})
        for option in "chunksize", "buffersize":
            with pytest.raises(ValueError, match=option):
                pool.map(echo, [1], **{option: 0})
        with pytest.raises(RuntimeError, match="only inside a task"):
            task_flag()
    assert pool.statistics()[:5] == (0, 0, 0, 0, 0)


def test_threads_that_first_use_a_pool_together_share_its_workers():
    with ThreadPoolExecutor(4) as threads:
        pool = ProcessPool(1)
        pids = set(threads.map(lambda _: pool.submit(os.getpid).result(PATIENCE), range(4)))
    assert pids == worker_pids()
    pool.shutdown()
