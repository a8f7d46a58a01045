"""The examples of cells, flags and rings, run as a user would run them."""

import hashlib
import os
import re
import signal
import sys

import pytest
from support import PATIENCE, ROOT, python_command, require_installed, run_quietly, shm_files


@pytest.fixture(autouse=True)
def needs_no_sweep():
    before = shm_files()
    yield
    assert shm_files() <= before


def path_of(example):
    return ROOT / "examples" / f"{example}.py"


def command_for(method, example, *args):
    source = """
        import multiprocessing, runpy, sys
        _, method, *sys.argv = sys.argv
        multiprocessing.set_start_method(method)
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    return python_command(source, method, path_of(example), *args)


@pytest.fixture(params=["fork", "forkserver"])  # the defaults before and since Python 3.14
def run(request):
    return lambda *args: run_quietly(command_for(request.param, *args))


def test_lost_update(run):
    totals = {label: int(n) for label, n in map(str.split, run("lost_update").splitlines())}
    assert 0 < totals["plain"] <= totals["Counter"] == totals["expected"] == 1_000_000


def test_parallel_search_stops_at_a_hit(run):
    number = run("parallel_search", "abcd").rpartition("stopped: found ")[2].strip()
    assert hashlib.sha256(number.encode()).hexdigest().startswith("abcd")


def test_parallel_search_shows_progress_and_stops_cleanly_on_ctrl_c(processes):
    command = command_for("fork", "parallel_search", "0" * 30)
    search = processes.popen(command, start_new_session=True)
    try:
        shown = ""
        while shown.count(",000 tried") < 3:
            shown += (character := search.stdout.read(1))
            assert character
    finally:
        os.killpg(search.pid, signal.SIGINT)
    output, errors = search.communicate(timeout=PATIENCE)
    assert (search.returncode, errors) == (128 + signal.SIGINT, "")
    assert output.endswith("stopped: SIGINT\n")


def test_hand_off(run):
    assert run("hand_off").splitlines() == [f"{n} squared is {n * n}" for n in range(1, 6)]


def test_ring_in_shared_memory(run):
    assert run("ring_in_shared_memory") == f"1000 messages, which add up to {sum(range(1000))}\n"


def test_attach_by_name():
    output = run_quietly([sys.executable, path_of("attach_by_name")])
    assert output == "3 programs counted 300000 hits\n"


def test_data_loader(run):
    require_installed("torch")
    read, grown = map(int, re.findall(r"\d+", run("data_loader", 100_000)))
    assert read == 100_000 and grown < 4  # With a plain list it is 8.
