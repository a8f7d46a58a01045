"""Signals to a pool's parent and to its whole process group."""

import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import wait
from contextlib import contextmanager

import pytest
from pool_support import each_context, echo, forked_pool, in_own_group, occupy, script, worker_pids
from support import PATIENCE, eventually, is_running, python_command

from atomics import ProcessPool

PRELUDE = """
    import multiprocessing, os, signal, sys, time, atomics

    def say(*words):
        os.write(1, " ".join(map(str, words)).encode() + b"\\n")

    def sleep():
        say(os.getpid())
        time.sleep(60)
"""


def read_pids(program, count):
    return [int(program.stdout.readline()) for _ in range(count)]


@each_context
def test_idle_busy_and_starting_workers_die_with_their_parent(processes, tmp_path, context):
    source = """
    def spin():
        say(os.getpid())
        sum(range(10**15))  # holds the GIL

    if __name__ == "__main__":
        pool = atomics.ProcessPool(2, sys.argv[1] or None)
        pool.submit(spin)
        say(pool.submit(os.getpid).result())
        initializing = atomics.ProcessPool(1, sys.argv[1] or None, sleep).__enter__()
        os.environ["SLOW_IMPORT"] = "1"
        importing = [atomics.ProcessPool(1, each).__enter__() for each in ("spawn", None)]
        time.sleep(60)
    elif "SLOW_IMPORT" in os.environ:
        sleep()
    """
    with in_own_group(processes, [*script(tmp_path, PRELUDE + source), context or ""]) as parent:
        pids = read_pids(parent, 5)
        parent.kill()
        eventually(lambda: not any(map(is_running, pids)), 2)


def test_a_worker_whose_parent_dies_in_starting_it_goes(processes):
    source = """
        import os, time, atomics, multiprocessing.util
        os.register_at_fork(
            after_in_child=lambda: print(os.getpid(), flush=True) or time.sleep(0.1),
            after_in_parent=lambda: os.kill(os.getpid(), 9),
        )
        atomics.ProcessPool(1, "fork").__enter__()
    """
    [pid] = read_pids(processes.popen(python_command(source)), 1)
    try:
        eventually(lambda: not is_running(pid), 2)
    except AssertionError:
        os.kill(pid, signal.SIGKILL)
        raise


WAYS_TO_WAIT = {
    "result": "with pool: futures[-1].result()",
    "leaving the block": "with pool: pass",
    "no block": "futures[-1].result()",
}


@pytest.mark.parametrize(
    ("method", "way"),
    [
        ("spawn", "result"),
        ("fork", "result"),
        ("forkserver", "result"),
        *((None, way) for way in WAYS_TO_WAIT),
    ],
)
def test_one_ctrl_c_ends_everything_quietly(processes, tmp_path, method, way):
    source = f"""
    if __name__ == "__main__":
        pool = atomics.ProcessPool(2, {method!r}, grace=0.2)
        futures = [pool.submit(sleep) for _ in range(20)]
        say(0)
        {WAYS_TO_WAIT[way]}
    """
    with in_own_group(processes, script(tmp_path, PRELUDE + source)) as program:
        pids = read_pids(program, 3)
        os.killpg(program.pid, signal.SIGINT)
        output, errors = program.communicate(timeout=5)
    assert (program.returncode, output) == (-signal.SIGINT, "")
    assert errors.count("Traceback") == 1 and errors.endswith("\nKeyboardInterrupt\n")
    assert not any(map(is_running, pids))


@pytest.mark.parametrize("context", [None, "spawn"])
def test_ctrl_c_spares_a_worker_that_is_still_importing(processes, tmp_path, context):
    source = f"""
    if __name__ == "__main__":
        with atomics.AbortFlag().on_signals(), atomics.ProcessPool(1, {context!r}) as pool:
            say(pool.submit(os.getpid).result(), pool.statistics().restarts)
    else:
        say(os.getpid())
        time.sleep(0.5)
    """
    with in_own_group(processes, script(tmp_path, PRELUDE + source)) as program:
        [pid] = read_pids(program, 1)
        os.killpg(program.pid, signal.SIGINT)
        assert program.communicate(timeout=PATIENCE) == (f"{pid} 0\n", "")


@each_context
def test_sigterm_to_the_group_is_the_parents_to_handle(processes, tmp_path, context):
    source = """
    def work(stop):
        say(os.getpid())
        stop.wait()
        time.sleep(0.3)  # long enough to be taken for dead with the fork server
        return "finished"

    if __name__ == "__main__":
        pool = atomics.ProcessPool(1, sys.argv[1] or None)
        with atomics.AbortFlag().on_signals() as stop, pool:
            say(pool.submit(work, stop).result(), stop.reason, pool.statistics().restarts)
            say(type(pool.submit(os._exit, 1).exception()).__name__, pool.submit(abs, -1).result())
    """
    with in_own_group(processes, [*script(tmp_path, PRELUDE + source), context or ""]) as program:
        read_pids(program, 1)
        os.killpg(program.pid, signal.SIGTERM)
        assert program.communicate(timeout=PATIENCE) == ("finished SIGTERM 0\nWorkerDied 1\n", "")
    assert program.returncode == 0


def test_a_starting_worker_outlives_its_fork_server(processes, tmp_path):
    source = """
    if __name__ == "__main__":
        multiprocessing.set_forkserver_preload([])
        with atomics.AbortFlag().on_signals(), atomics.ProcessPool(1, "forkserver") as pool:
            say(0)
            say(pool.submit(os.getpid).result(), pool.statistics().restarts)
    else:
        say(os.getpid())
        time.sleep(0.5)
    """
    with in_own_group(processes, script(tmp_path, PRELUDE + source)) as program:
        pid = max(read_pids(program, 2))
        os.killpg(program.pid, signal.SIGTERM)
        assert program.communicate(timeout=PATIENCE) == (f"{pid} 0\n", "")


def test_sigterm_aborts_the_work_of_a_pool_that_has_the_flag(processes, tmp_path):
    source = """
    def work():
        say(os.getpid())
        atomics.task_flag().wait()
        say("cleaned up")

    if __name__ == "__main__":
        with atomics.AbortFlag().on_signals() as stop, atomics.ProcessPool(1, abort=stop) as pool:
            futures = [pool.submit(work) for _ in range(5)]
            say(0)
        say({future.exception().reason for future in futures})
    """
    with in_own_group(processes, script(tmp_path, PRELUDE + source)) as program:
        read_pids(program, 2)
        os.killpg(program.pid, signal.SIGTERM)
        assert program.communicate(timeout=PATIENCE) == ("cleaned up\n{'SIGTERM'}\n", "")


def test_a_ctrl_c_that_another_thread_receives_still_ends_a_wait_for_a_result():
    with forked_pool() as pool:
        release, [future] = occupy(pool)
        began = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            future.result(PATIENCE)
        assert time.monotonic() - began < PATIENCE / 2
        release.set()


@contextmanager
def signal_at(point, handler):
    """Call the handler at the nth of the places where Python would run one for a signal."""
    places, fired, pid = itertools.count(), [], os.getpid()

    def profile(frame, event, argument):
        if (
            frame.f_code is threading.Thread.start.__code__
            and getattr(argument, "__name__", "") == "__enter__"
        ):
            return  # Python 3.14 would leave threading's own lock held, for all threads
        if event in ("call", "c_return") and os.getpid() == pid and next(places) == point:
            fired.append(True)
            handler()

    sys.setprofile(profile)
    try:
        yield fired
    finally:
        sys.setprofile(None)


def ctrl_c():
    raise KeyboardInterrupt


def is_cut_short(point, action, handler=ctrl_c):
    fired = []
    try:
        with signal_at(point, handler) as fired:
            action()
    except KeyboardInterrupt:
        assert fired
    except RuntimeError as error:  # what Thread.start may make of it
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
    return bool(fired)


def time_out(future):
    try:  # noqa: SIM105 - contextlib would add places of its own
        future.result(1e-6)
    except TimeoutError:
        pass


ACTIONS = {
    "submit": lambda pool, running, queued: pool.submit(echo, 1),
    "cancel": lambda pool, running, queued: queued.cancel(),
    "abort queued": lambda pool, running, queued: queued.abort(),
    "abort running": lambda pool, running, queued: running.abort(),
    "result": lambda pool, running, queued: time_out(running),
}


@pytest.mark.parametrize("action", ACTIONS.values(), ids=ACTIONS)
def test_ctrl_c_at_any_point_leaves_the_pool_whole(action):
    with forked_pool(grace=PATIENCE) as pool:
        slots = len(pool._manager.dispatcher._free_slots)
        for point in itertools.count():
            release, [running] = occupy(pool)
            queued = pool.submit(echo, 1)
            was_cut = is_cut_short(point, lambda: action(pool, running, queued))  # noqa: B023
            release.set()
            assert not wait([running, queued], PATIENCE).not_done
            if not was_cut:
                break
        eventually(lambda: len(pool._manager.dispatcher._free_slots) == slots)
        assert point > 5 and pool.statistics().restarts == 0


def interrupt_starts():
    sys.unraisablehook = lambda _: None  # it may land in a finalizer
    pools = []
    # A first start has pickle import our classes, which turns a Ctrl-C into a PicklingError.
    with ProcessPool(1, "fork"):
        pass
    for point in itertools.count(0, 13):
        was_cut = is_cut_short(point, lambda: pools.append(ProcessPool(1, "fork").__enter__()))
        while pools:
            pools.pop().shutdown()
        eventually(lambda: not worker_pids())
        if not was_cut:
            break


@pytest.mark.needs_sweep  # A start that is cut short kills its forked worker, which holds segments.
def test_ctrl_c_in_starting_leaves_no_worker(processes):
    processes.join(processes.start(interrupt_starts))


def test_a_signal_handler_may_shut_the_pool_down_in_the_middle_of_a_submit():
    def submit():
        try:
            futures.append(pool.submit(time.sleep, 0))
        except RuntimeError as error:
            assert "after shutdown" in str(error)

    for point in itertools.count():
        futures = []
        with ProcessPool(1, "fork") as pool:
            was_cut = is_cut_short(point, submit, lambda: pool.shutdown(cancel_futures=True))
        assert all(future.cancelled() or future.result(0) is None for future in futures)
        if not was_cut:
            break
