"""Helpers for tests that use real processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from atomics._codec.message import CopyingPacker
from atomics._os.native import core

START_METHODS = ["fork", "spawn", "forkserver"]
ROOT = Path(__file__).resolve().parent.parent
FOLDER = Path(os.environ.get("ATOMICS_DIR") or "/dev/shm")

# How long a test waits for something that should happen at once. It is no speed target.
SLOWDOWN = int(os.environ.get("HOST_SLOWDOWN", 1))
PATIENCE = 20 * SLOWDOWN


def shm_files():
    """Every segment, name and pin. A folder of pins counts itself only if it is empty."""
    found = set()
    for name in os.listdir(FOLDER):
        if name.startswith(("atomics.pins.", "atomics.folder.")):
            for path, folders, pins in os.walk(FOLDER / name):
                inside = os.path.relpath(path, FOLDER)
                found.update([f"{inside}/{pin}" for pin in pins] or [name] * (not folders))
        elif name.startswith("atomics."):
            found.add(name)
    return found


def require_installed(package):
    """As pytest.importorskip, for a package that would change this process if it were imported."""
    if find_spec(package) is None:
        pytest.skip(f"{package} is not installed")


def without_secrets(filenames):
    """Some of `shm_files`, as a sweep and the command line call them."""
    return {
        "/".join(dict.fromkeys((name.split("/")[0], name.split("/")[-1]))) for name in filenames
    }


def eventually(condition, timeout=PATIENCE):
    """Return the condition's first true result, or fail."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.002)
    return result


def dumps(obj):
    """The object as a dict stores it."""
    return bytes(core.pack(CopyingPacker.rules, obj))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def is_running(pid):
    """The main thread is a zombie while the others, which keep its files open, are still ending."""
    try:
        return state_of(pid) not in "ZX" or len(os.listdir(f"/proc/{pid}/task")) > 1
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until_asleep(pid):
    """Wait until a process, or a thread by its native id, sleeps on a futex."""
    if (wchan := Path(f"/proc/{pid}/wchan")).exists():
        eventually(lambda: "futex" in wchan.read_text())
    else:  # gVisor does not say where, so a sleep that lasts has to do.
        eventually(lambda: all(time.sleep(0.005) or state_of(pid) == "S" for _ in range(10)))


def python_command(source, *args):
    return [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]


def run_quietly(command, **options):
    """Run a program that must succeed without a word on stderr; return its stdout."""
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=50 * SLOWDOWN, **options
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return result.stdout


def run_python(source, *args, **options):
    return run_quietly(python_command(source, *args), **options)


def in_own_mounts(mounts, command):
    """The command in a mount namespace that this line of shell has prepared."""
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if subprocess.run([*unshare, "sh", "-c", mounts], capture_output=True).returncode:
        pytest.skip(f"this user or host cannot run: {mounts}")
    if "/dev/shm" in mounts:  # It is mounted in order to be used.
        mounts += " && unset ATOMICS_DIR"
    return [*unshare, "sh", "-c", f'{mounts} && exec "$@"', "sh", *map(str, command)]


def with_own_shm(size, command):
    """The command in a mount namespace with an empty /dev/shm of this size, such as "16m"."""
    return in_own_mounts(f"mount -t tmpfs -o size={size} tmpfs /dev/shm", command)


class Processes:
    def __init__(self):
        self._children = []
        self._programs = []

    def start(self, target, *args, method="fork"):
        child = multiprocessing.get_context(method).Process(target=target, args=args)
        child.start()
        self._children.append(child)
        return child

    def popen(self, command, **options):
        """Start a program with its output piped, as text."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self._programs.append(subprocess.Popen(command, **(pipes | options)))
        return self._programs[-1]

    def join(self, *children, exitcode=0):
        """Wait for these children, or all, and check how they ended."""
        for child in children or self._children:
            child.join(PATIENCE)
            assert child.exitcode == exitcode

    def kill(self, child):
        child.kill()
        self.join(child, exitcode=-signal.SIGKILL)

    def any_were_killed(self):
        statuses = [child.exitcode for child in self._children]
        return any(status < 0 for status in statuses + [each.returncode for each in self._programs])

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for child in self._children:
            child.kill()
            child.join()
        for program in self._programs:
            with program:
                program.kill()
