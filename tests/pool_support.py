"""Tasks and fixtures for the tests of ProcessPool."""

import ctypes
import multiprocessing
import os
import signal
import sys
import textwrap
from contextlib import contextmanager, suppress

import pytest
from support import PATIENCE, START_METHODS, eventually

from atomics import AbortFlag, Counter, ProcessPool, task_flag

# These are the pool's own way to start workers, and each of multiprocessing's.
each_context = pytest.mark.parametrize("context", [None, *START_METHODS])


@contextmanager
def forked_pool(workers=1, *args, **options):
    """A pool that has ended its work, or is made to, by the end of the block."""
    with ProcessPool(workers, "fork", *args, **options) as pool:
        yield pool
        eventually(lambda: not pool.statistics().queued and not pool.statistics().running)


def worker_pids():
    return {child.pid for child in multiprocessing.active_children()}


def wait_for_workers(pool, count, restarts=0):
    def is_whole():
        statistics = pool.statistics()
        return (statistics.workers, statistics.restarts) == (count, restarts)

    eventually(is_whole)


def echo(value):
    return value


def fail(error_type, *args):
    raise error_type(*args)


def hold(started, release):
    """Run until released or aborted."""
    started += 1
    release.wait(abort=task_flag())
    return os.getpid()


def occupy(pool, workers=1):
    """Make this many workers busy; return the flag that releases them, and their futures."""
    started, release = Counter(), AbortFlag()
    futures = [pool.submit(hold, started, release) for _ in range(workers)]
    assert started.wait_at_least(workers, PATIENCE)
    return release, futures


def stick_in_c():
    """Never return, nor release the GIL."""
    while True:
        ctypes.PyDLL(None).pause()


def script(folder, source):
    """The command that runs this source from a file."""
    path = folder / "script.py"
    path.write_text(textwrap.dedent(source))
    return [sys.executable, str(path)]


@contextmanager
def in_own_group(processes, command):
    program = processes.popen(command, start_new_session=True)
    try:
        yield program
    finally:
        if program.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
