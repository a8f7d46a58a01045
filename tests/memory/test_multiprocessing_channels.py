"""What goes through multiprocessing's channels outlives its sender, while the program lives."""

import multiprocessing
import os
import sys

import pytest
from support import PATIENCE, die, run_python, run_quietly, shm_files

from atomics import Counter
from atomics._memory import sweep


def send_and_exit(channel):
    (getattr(channel, "put", None) or channel.send)(Counter(5))


def send_and_die(channel):
    channel.put(Counter(5))
    die()


def send_through_a_child(channel, method):
    child = multiprocessing.get_context(method).Process(target=send_and_exit, args=(channel,))
    child.start()
    child.join()


@pytest.mark.parametrize("kind", ["Queue", "SimpleQueue", "Pipe"])
def test_a_sender_that_has_exited(kind, processes, start_method):
    channel = getattr(multiprocessing.get_context(start_method), kind)()
    receive, end = (channel[0].recv, channel[1]) if kind == "Pipe" else (channel.get, channel)
    processes.join(processes.start(send_and_exit, end, method=start_method))
    sweep.sweep()
    assert receive() == 5


def test_a_sender_that_was_killed(processes):
    channel = multiprocessing.SimpleQueue()
    processes.join(processes.start(send_and_die, channel), exitcode=-9)
    sweep.sweep()
    assert channel.get() == 5


def test_a_grandchild_whose_parent_has_exited_too(processes, start_method):
    channel = multiprocessing.get_context(start_method).SimpleQueue()
    processes.join(
        processes.start(send_through_a_child, channel, start_method, method=start_method)
    )
    sweep.sweep()
    assert channel.get() == 5


def test_a_sender_that_was_forked_by_hand():
    source = """
        import atomics, multiprocessing, os, sys
        channel = multiprocessing.SimpleQueue()
        if not (pid := os.fork()):
            sys.exit(channel.put(atomics.Counter(5)))
        os.waitpid(pid, 0)
        print(channel.get())
    """
    assert run_python(source) == "5\n"


def send_from_another_group(channel, method):
    os.setpgrp()
    send_through_a_child(channel, method)


def test_a_grandchild_in_a_process_group_that_has_gone(processes, start_method):
    Counter()  # The main process has used the library, so spawned children learn its pid.
    channel = multiprocessing.get_context(start_method).SimpleQueue()
    processes.join(
        processes.start(send_from_another_group, channel, start_method, method=start_method)
    )
    sweep.sweep()
    assert channel.get() == 5


# A worker that is forked while another thread attaches an object holds it without knowing.
@pytest.mark.needs_sweep
def test_results_of_workers_that_retire():
    with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
        assert pool.map_async(Counter, range(30), 1).get(PATIENCE) == list(range(30))
        pool.close()
        pool.join()


UNREAD = """
    import {first}, {second}, os

    context = multiprocessing.get_context("fork")
    channel = context.SimpleQueue()
    child = context.Process(target=lambda: channel.put(atomics.Counter()))
    child.start()
    {ending}
"""


@pytest.mark.parametrize(
    "imports", [("atomics", "multiprocessing.util"), ("multiprocessing.util", "atomics")]
)
@pytest.mark.parametrize("ending", ["child.join()", "pass"])
def test_what_is_never_read_goes_with_the_program(imports, ending):
    before = shm_files()
    run_python(UNREAD.format(first=imports[0], second=imports[1], ending=ending))
    assert shm_files() == before


def test_what_a_killed_program_never_read_is_swept():
    before = shm_files()
    run_python(
        UNREAD.format(first="atomics", second="multiprocessing", ending="child.join(); os._exit(0)")
    )
    assert shm_files() > before
    run_quietly([sys.executable, "-m", "atomics", "clean"])
    assert shm_files() == before
