"""stream, run_on_each and worker_index."""

import asyncio
import itertools
import os
import threading
import time

import numpy as np
import pytest
from event_loops import each_loop, run_on
from pool_support import echo, fail, forked_pool, occupy, wait_for_workers
from support import PATIENCE, die, eventually

from atomics import (
    Aborted,
    AbortFlag,
    Counter,
    ProcessPool,
    TaskTimeout,
    WorkerDied,
    task_flag,
    worker_index,
)
from atomics._pool.parent import stream as streams
from atomics._pool.parent import supervisor
from atomics._pool.shared.protocol import STREAM_WINDOW


def endless(made, closed, item=None):
    try:
        for number in itertools.count():
            made += 1
            yield number if item is None else item
    finally:
        closed.set()


def test_items_of_any_size_arrive_in_order_and_as_they_are_made():
    def generate(go):
        yield from (1, np.arange(300_000), Counter(7))
        go.wait()
        yield from range(5000)
        yield from [bytes(3 << 20)] * 5

    with forked_pool() as pool:
        stream = pool.stream(generate, go=(go := AbortFlag()))
        one, array, counter = itertools.islice(stream, 3)
        assert (one, array.sum(), counter) == (1, sum(range(300_000)), 7)
        go.set()
        assert (list(stream), list(stream)) == ([*range(5000), *[bytes(3 << 20)] * 5], [])


@pytest.mark.parametrize(
    ("item", "most"), [(None, 2 * STREAM_WINDOW), (bytes(1 << 20), 12)], ids=["small", "large"]
)
@pytest.mark.parametrize("how", ["close", "drop"])
def test_it_waits_for_its_reader_and_ends_with_it(item, most, how):
    made, closed = Counter(), AbortFlag()
    with forked_pool(grace=PATIENCE) as pool:
        stream = pool.stream(endless, made, closed, item)
        next(stream)
        assert not made.wait_at_least(most, 0.1)
        if how == "close":
            stream.close()
            assert list(stream) == []
        del stream
        assert closed.wait(PATIENCE)
        assert (pool.submit(echo, 1).result(), pool.statistics().restarts) == (1, 0)


class RefusesUnpickling:
    def __reduce__(self):
        return fail, (OSError, "cannot come")


@pytest.mark.parametrize(
    ("act", "error_type"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (die, WorkerDied),
        (lambda: task_flag().wait() and task_flag().check(), TaskTimeout),
        (threading.Lock, TypeError),
        (RefusesUnpickling, OSError),
    ],
)
def test_it_ends_with_its_tasks_exception_after_the_items_before(act, error_type):
    def generate():
        yield from range(100)
        yield act()
        yield "too late"

    with forked_pool(task_timeout=0.3 if error_type is TaskTimeout else None) as pool:
        stream, got = pool.stream(generate), []
        with pytest.raises(error_type):
            got.extend(stream)
        assert (got, list(stream)) == (list(range(100)), [])


@pytest.mark.parametrize("result", [3, None, "text"])
def test_a_function_that_gives_no_iterator_is_named(result):
    with forked_pool() as pool:
        with pytest.raises(TypeError, match=f"generator.*returned {type(result).__name__}"):
            next(pool.stream(echo, result))
        with pytest.raises(TypeError, match="pickle"):
            pool.stream(echo, threading.Lock())


def test_shutdown_finishes_a_short_stream_and_aborts_an_endless_one_that_nobody_reads(monkeypatch):
    monkeypatch.setattr(streams, "_UNREAD_SECONDS", 0.1)
    monkeypatch.setattr(streams, "_LAST_WINDOW", 4000)
    with ProcessPool(3, "fork") as pool:
        short, unread = pool.stream(range, 3000), pool.stream(itertools.count)
        abandoned = pool.stream(lambda: map(time.sleep, itertools.repeat(0.05)))
        next(abandoned)
    assert list(short) == list(range(3000))
    for stream in unread, abandoned:
        with pytest.raises(Aborted, match="nobody reads"):
            list(stream)


@each_loop
def test_async_for_leaves_the_loop_free_and_loses_nothing_when_cancelled(loop):
    def generate(go):
        go.wait()
        yield from range(1000)

    async def main():
        go = AbortFlag()
        async with ProcessPool(1, "fork") as pool, pool.stream(generate, go) as stream:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.02)
            go.set()
            assert [item async for item in stream] == list(range(1000))

    run_on(loop, main)


def test_run_on_each_reaches_idle_and_busy_workers_in_order_of_index():
    with forked_pool(3) as pool:
        for _ in range(10):
            assert [each.result(PATIENCE) for each in pool.run_on_each(worker_index)] == [0, 1, 2]
        release, [busy] = occupy(pool)
        futures = pool.run_on_each(lambda ballast: os.getpid(), bytes(1 << 20))
        eventually(lambda: sum(each.done() for each in futures) == 2)
        release.set()
        assert busy.result() in (pids := {each.result(PATIENCE) for each in futures})
        assert len(pids) == 3
        assert {type(f.exception()) for f in pool.run_on_each(echo, threading.Lock())} == {
            TypeError
        }


def set_version(new):
    global version
    version = new


def test_run_on_each_keeps_its_place_among_the_other_tasks():
    with forked_pool(2, set_version, [0]) as pool:
        futures = []
        for number in range(1, 9):
            futures += [pool.submit(lambda: version) for _ in range(300)]
            pool.run_on_each(set_version, number)
        assert [each.result() for each in futures] == [n // 300 for n in range(2400)]


def test_a_task_for_one_worker_can_be_cancelled_and_outlasts_that_workers_death():
    with forked_pool() as pool:
        release, [busy] = occupy(pool)
        [cancelled], [kept] = pool.run_on_each(die), pool.run_on_each(worker_index)
        assert cancelled.cancel()
        os.kill(pool._processes()[0].pid, 9)
        assert isinstance(busy.exception(PATIENCE), WorkerDied)
        assert (kept.result(PATIENCE), pool.statistics().restarts) == (0, 1)
        release.set()


def test_a_task_for_a_worker_that_cannot_start_fails_alone(monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_BACKOFF_SECONDS", 0.001)
    with forked_pool(2, lambda: worker_index() and fail(OSError, "no second GPU")) as pool:
        first, second = pool.run_on_each(echo, 1)
        assert first.result(PATIENCE) == 1
        assert "no second GPU" in str(second.exception(PATIENCE))


def test_a_replacement_inherits_its_index():
    with forked_pool(2, lambda: set_version(worker_index())) as pool:
        doomed = pool.run_on_each(lambda: worker_index() and die())
        assert isinstance(doomed[1].exception(PATIENCE), WorkerDied)
        wait_for_workers(pool, 2, restarts=1)
        assert [each.result() for each in pool.run_on_each(lambda: version)] == [0, 1]
    with pytest.raises(RuntimeError, match="only inside an initializer or a task"):
        worker_index()


@each_loop
def test_asyncio_wait_takes_the_futures(loop):
    async def main():
        async with ProcessPool(2, "fork") as pool:
            release, [slow] = occupy(pool)
            quick = await pool.submit_async(time.sleep, 0.02)
            began = time.monotonic()
            first = asyncio.wait([slow, quick], timeout=PATIENCE, return_when="FIRST_COMPLETED")
            assert await first == ({quick}, {slow})
            assert time.monotonic() - began < PATIENCE / 2 and not slow._done_callbacks
            release.set()

    run_on(loop, main)
