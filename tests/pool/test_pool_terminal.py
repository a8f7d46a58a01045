"""Workers share their parent's terminal and job, and take what they started with them."""

import _thread
import asyncio
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import pytest
from pool_support import forked_pool, in_own_group, worker_pids
from support import PATIENCE, eventually, in_own_mounts, is_running, python_command

from atomics import WorkerDied

FAMILY = """
    import os, subprocess, sys, time, atomics

    def start_family():
        children = [
            subprocess.Popen(["sleep", "60"], env={}),
            subprocess.Popen(["sleep", "60"], start_new_session=True),
        ]
        daemon = subprocess.check_output(["sh", "-c", "setsid sleep 60 >/dev/null & echo $!"])
        print(os.getpid(), int(daemon), *(child.pid for child in children), flush=True)
        sum(range(10**15))  # This holds the GIL.

    with atomics.ProcessPool(1, sys.argv[1] or None) as pool:
        pool.submit(start_family).exception()
"""


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


@pytest.mark.needs("tty")
def test_a_task_may_set_up_the_terminal_and_read_a_password(processes):
    source = """
        import fcntl, getpass, subprocess, termios, atomics
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        with atomics.ProcessPool(1) as pool:
            status = pool.submit(subprocess.call, ["stty", "-echo"]).result()
            print(status, pool.submit(getpass.getpass, "word?").result())
    """
    keyboard, terminal = pty.openpty()
    with open(keyboard, "r+b", 0) as keys, open(terminal, "rb", 0):
        program = processes.popen(python_command(source), stdin=terminal, start_new_session=True)
        assert keys.read(99) == b"word?"
        keys.write(b"secret\n")
        assert program.communicate(timeout=PATIENCE) == ("0 secret\n", "")


def test_ctrl_z_stops_the_whole_job_and_the_time_stopped_is_no_tasks(processes):
    source = """
        import os, time, atomics

        def work():
            print(os.getpid(), flush=True)
            for _ in range(30):
                time.sleep(0.01)
            return "finished"

        with atomics.ProcessPool(1, task_timeout=1.2) as pool:
            print(pool.submit(work).result())
    """
    program = processes.popen(python_command(source), process_group=0)
    worker = int(program.stdout.readline())
    os.killpg(program.pid, signal.SIGTSTP)
    eventually(lambda: state(worker) == state(program.pid) == "T")
    time.sleep(1.3)
    os.killpg(program.pid, signal.SIGCONT)
    assert program.communicate(timeout=PATIENCE) == ("finished\n", "")


@pytest.mark.parametrize(
    ("context", "victim", "mounts"),
    [
        ("", "parent", None),
        ("forkserver", "parent", None),
        ("fork", "stopped worker's parent", None),
        ("fork", "worker", None),
        ("fork", "parent", "mount -t tmpfs tmpfs /proc"),
        ("fork", "worker", "mount -t tmpfs tmpfs /proc"),
    ],
)
def test_nothing_that_a_task_started_outlives_a_kill(processes, context, victim, mounts):
    command = python_command(FAMILY, context)
    with in_own_group(processes, in_own_mounts(mounts, command) if mounts else command) as program:
        family = [int(pid) for pid in program.stdout.readline().split()]
        assert len(family) == 4 and all(map(is_running, family))
        if "stopped" in victim:
            os.kill(family[0], signal.SIGSTOP)
        os.kill(family[0] if victim == "worker" else program.pid, signal.SIGKILL)
        try:
            eventually(lambda: not any(map(is_running, family)), 5)
        finally:
            for pid in filter(is_running, family):
                os.kill(pid, signal.SIGKILL)
        program.wait(PATIENCE)


def test_a_kill_spares_what_other_workers_and_retired_ones_have_started():
    def start():
        return os.posix_spawnp("sleep", ["sleep", "60"], {})

    with forked_pool(2) as pool:
        doomed, spared = [each.result() for each in pool.run_on_each(start)]
        os.kill(pool._processes()[0].pid, signal.SIGKILL)
        eventually(lambda: not is_running(doomed))
    assert is_running(spared)
    os.kill(spared, signal.SIGKILL)


def test_workers_outlive_the_parents_closing_of_descriptors(processes):
    source = """
        import os, time, atomics
        pool = atomics.ProcessPool(1, "fork")
        pid = pool.submit(os.getpid).result()
        pool.submit(os.closerange, 3, 1024).result()
        os.closerange(3, 1024)
        time.sleep(0.1)
        print(pool.submit(os.getpid).result() == pid, flush=True)
        os.kill(os.getpid(), 9)
    """
    assert processes.popen(python_command(source)).communicate(timeout=PATIENCE)[0] == "True\n"


def test_a_worker_dies_of_a_sigterm_that_its_parent_would_die_of():
    with forked_pool() as pool:
        future = pool.submit(time.sleep, PATIENCE)
        eventually(future.running)
        subprocess.run(["kill", str(*worker_pids())], check=True)
        error = future.exception(PATIENCE)
        assert (type(error), error.signal) == (WorkerDied, signal.SIGTERM)


def test_a_task_keeps_its_own_uses_of_sigint():
    def interrupt_a_child():
        with subprocess.Popen(["sleep", "60"]) as child:
            child.send_signal(signal.SIGINT)
        return child.returncode

    with forked_pool() as pool:
        assert pool.submit(interrupt_a_child).result(PATIENCE) == -signal.SIGINT
        for interrupt in _thread.interrupt_main, lambda: signal.raise_signal(signal.SIGINT):
            error = pool.submit(lambda act=interrupt: (act(), time.sleep(0))).exception()
            assert type(error) is KeyboardInterrupt
        pool.submit(lambda: asyncio.run(asyncio.sleep(0))).result()
        pool.submit(lambda: signal.signal(2, signal.signal(2, signal.SIG_IGN)) and None).result()
        os.kill(pid := pool.submit(os.getpid).result(), signal.SIGINT)
        assert pool.submit(os.getpid).result() == pid
