"""Stopping tasks: the flag, the kill after the grace period, timeouts, and their races."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import wait

import pytest
from pool_support import echo, forked_pool, occupy, stick_in_c, wait_for_workers
from support import PATIENCE, eventually, is_running

from atomics import (
    Aborted,
    AbortFlag,
    AtomicArray,
    Counter,
    ProcessPool,
    Queue,
    TaskTimeout,
    task_flag,
)
from atomics._pool.worker.reporter import Reporter


def cooperate(notes):
    try:
        notes.put(os.getpid())
        while True:
            task_flag().check()
    finally:
        notes.put(task_flag().reason)


def test_a_task_that_checks_its_flag_cleans_up_and_keeps_its_worker():
    notes = Queue(capacity_bytes=4096)
    with forked_pool(grace=PATIENCE) as pool:
        future = pool.submit(cooperate, notes)
        pid = notes.get(timeout=PATIENCE)
        assert (future.abort("why"), future.abort("again")) == (True, False)
        with pytest.raises(Aborted, match="why"):
            future.result(PATIENCE)
        assert notes.get_nowait() == "why"
        assert pool.submit(lambda: (os.getpid(), task_flag().is_set())).result() == (pid, False)


def test_a_flag_first_asked_for_after_the_abort_is_set():
    go, seen = AbortFlag(), Counter()
    with forked_pool(grace=PATIENCE) as pool:
        future = pool.submit(lambda: go.wait() and seen.increment(task_flag().is_set()))
        eventually(future.running)
        future.abort()
        go.set()
        assert isinstance(future.exception(PATIENCE), Aborted)
    assert seen == 1


def test_aborting_a_queued_or_finished_task():
    runs = Counter()
    with forked_pool() as pool:
        release, [running] = occupy(pool)
        queued = pool.submit(runs.increment)
        with pytest.raises(TypeError, match="reason"):
            queued.abort(3)
        assert queued.abort("why") and not queued.cancel()
        assert queued.exception(0).reason == "why"
        release.set()
        pid = running.result()
        assert not running.abort() and running.result() == pid
    assert runs == 0


def start_children_and_stick(pids):
    children = [subprocess.Popen(["sleep", "60"], start_new_session=new) for new in (False, True)]
    orphan = subprocess.check_output(["sh", "-c", "sleep 60 >/dev/null & echo $!"])
    pids.put([os.getpid(), int(orphan), *(child.pid for child in children)])
    stick_in_c()


@pytest.mark.parametrize(
    ("error", "context"),
    [(Aborted, None), (Aborted, "forkserver"), (Aborted, "fork"), (TaskTimeout, "fork")],
)
def test_a_task_stuck_in_c_is_killed_with_all_that_it_started(error, context):
    pids, grace = Queue(capacity_bytes=4096), 0.2
    with ProcessPool(1, context, echo, [start_children_and_stick], grace=grace) as pool:
        timeout = 0.7 if error is TaskTimeout else None
        future = pool.schedule(start_children_and_stick, [pids], task_timeout=timeout)
        behind = pool.submit(int)
        family = pids.get(timeout=PATIENCE)
        if error is Aborted:
            began = time.monotonic()
            future.abort()
            wait([future], PATIENCE)
            assert grace <= time.monotonic() - began < grace + 3
        assert type(future.exception(PATIENCE)) is error
        eventually(lambda: not any(map(is_running, family)), 3)
        assert behind.result(PATIENCE) == 0
        wait_for_workers(pool, 1, restarts=1)


def test_the_timeout_counts_from_the_start_and_can_be_set_for_one_task():
    with forked_pool(task_timeout=0.3, grace=PATIENCE) as pool:
        slow = pool.schedule(time.sleep, [0.5], task_timeout=float("inf"))
        behind = pool.submit(echo, 1)
        late = pool.submit(lambda: task_flag().wait())
        assert (slow.result(), behind.result()) == (None, 1)
        with pytest.raises(TimeoutError, match=r"task_timeout of 0\.3 s") as caught:
            late.result()
        assert caught.type is TaskTimeout
        assert pool.statistics().restarts == 0


def test_a_slow_callback_does_not_time_out_a_task_that_ended_in_time():
    with forked_pool(2) as pool:
        release, [first] = occupy(pool)
        first.add_done_callback(lambda _: time.sleep(0.7))
        second = pool.schedule(lambda: release.wait() and time.sleep(0.05), task_timeout=0.6)
        eventually(second.running)
        release.set()
        assert second.exception(PATIENCE) is None


def test_an_exception_that_leaves_the_block_aborts_everything():
    with pytest.raises(KeyError), ProcessPool(2, "fork", grace=0.1) as pool:
        _, futures = occupy(pool)
        futures += [pool.submit(stick_in_c) for _ in range(20)]
        eventually(futures[1].running)
        raise KeyError("why")
    assert {repr(future.exception(0)) for future in futures} == {repr(Aborted("KeyError: 'why'"))}


def test_the_pools_flag_aborts_everything():
    flag = AbortFlag()
    with forked_pool(abort=flag) as pool:
        _, futures = occupy(pool)
        futures += [pool.submit(echo, number) for number in range(1100)]
        flag.set("why")
        flag.close()
        assert {future.exception(PATIENCE).reason for future in futures} == {"why"}
        with pytest.raises(Aborted, match="why"):
            pool.submit(echo, 1)


def test_a_worker_frozen_between_finishing_and_reporting_cannot_block_an_abort(monkeypatch):
    frozen = AbortFlag()

    def freeze(self, kind, task, message, send=Reporter.send):
        if task:
            frozen.set()
            os.kill(os.getpid(), signal.SIGSTOP)
        return send(self, kind, task, message)

    monkeypatch.setattr(Reporter, "send", freeze)
    with pytest.raises(KeyError), ProcessPool(1, "fork", grace=0.05) as pool:
        future = pool.submit(echo, 1)
        assert frozen.wait(PATIENCE)
        raise KeyError
    assert isinstance(future.exception(0), Aborted)


def note_run(runs, number, ballast):
    runs.fetch_add(number, 1)
    time.sleep(number % 3 / 5000)
    return number


@pytest.mark.parametrize(("grace", "count"), [(PATIENCE, 1500), (0, 150)])
def test_cancel_abort_and_timeout_race_with_start_and_finish(grace, count):
    runs, ends, draw = AtomicArray(count), AtomicArray(count), random.Random(1)
    with forked_pool(2, grace=grace) as pool:
        for number in range(count):
            ballast = bytes(draw.choice([0, 0, 50_000]))
            timeout = draw.choice([None, None, 0.0002])
            future = pool.schedule(note_run, (runs, number, ballast), task_timeout=timeout)
            future.add_done_callback(lambda _, number=number: ends.fetch_add(number, 1))
            bystander = pool.submit(echo, number)
            time.sleep(draw.random() / 3000)
            action = draw.choice([future.cancel, future.abort])
            if not action():
                assert future.exception(PATIENCE) is None or timeout
                assert future.exception() or (future.result(), runs[number]) == (number, 1)
            elif action == future.abort:
                assert isinstance(future.exception(PATIENCE), Aborted)
            else:
                runs.fetch_add(number, 1)  # so a run shows as a second
            assert bystander.result(PATIENCE) == number
    assert runs.array.max() == 1
    assert set(ends.array) == {1}
