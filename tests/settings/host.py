"""What a setting does to the processes of a test, and who else is on their host."""

import asyncio
import fcntl
import os
import shutil
import signal
import struct
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

from support import FOLDER, PATIENCE

from . import MEMORY_LIMIT, NOBODY, STRANGER

CACHED = 1 << 30  # A group that has been reading files is always at its limit.


def become(user):
    os.setgid(user)
    os.setuid(user)


def settle(setting):
    """A server's worker does this once it has its handles."""
    if setting.drops_root and not os.geteuid():
        become(NOBODY)
        sys.meta_path.clear()  # Python and its packages may lie where only root can read them.


def start(work, *args):
    child = get_context("fork").Process(target=work, args=args)
    child.start()
    return child


def finish(child, exitcode=0):
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == exitcode


def together(setting, *jobs):
    """Each job has a plain function and a coroutine function. Their results come in order."""

    async def gather():
        return await asyncio.gather(*(awaited() for _, awaited in jobs))

    if setting.waiters == "asyncio":
        return asyncio.run(gather())
    with ThreadPoolExecutor(len(jobs)) as threads:  # Monkey-patching makes them greenlets.
        return [future.result() for future in [threads.submit(plain) for plain, _ in jobs]]


def soon(action):
    """A job that lets the others go to sleep first, and so runs only if they let it."""

    async def awaited():
        await asyncio.sleep(0.005)
        await asyncio.to_thread(action)

    return lambda: (time.sleep(0.005), action()), awaited


def charge(setting):
    """Count what the folder holds against the mocked control group, as the kernel would."""
    if not setting.control_group:
        return
    used = shutil.disk_usage(FOLDER).used
    assert used < MEMORY_LIMIT, "the kernel would have killed this process"
    group = Path("/sys/fs/cgroup", "memory" if setting.control_group == 1 else "")
    names = {1: ("limit_in_bytes", "usage_in_bytes", "total_"), 2: ("max", "current", "")}
    limit, usage, prefix = names[setting.control_group]
    counts = f"{prefix}shmem {used}\n{prefix}inactive_file {CACHED}\n{prefix}active_file 0"
    group.mkdir(exist_ok=True)
    for name, content in (limit, MEMORY_LIMIT), (usage, used + CACHED), ("stat", counts):
        (draft := group / f"{os.getpid()}.{threading.get_ident()}").write_text(f"{content}\n")
        draft.replace(group / f"memory.{name}")


def _names_to_take(name):
    """The name itself, for when it is free again, and those that can be told from it."""
    kind, _, rest = name.lstrip(".").removeprefix("atomics.").partition(".")
    if kind == "seg":
        return [f"atomics.pins.{rest}", f"atomics.folder.{rest}.0"]
    return [f"atomics.pins.p{rest}"] if kind == "token" else [name] * (kind in ("pins", "folder"))


def _readable(path):
    with suppress(OSError):
        if os.path.isdir(path):
            return [each for name in os.listdir(path) for each in _readable(f"{path}/{name}")]
        return [path] if Path(path).read_bytes() else []
    return []


def be_a_stranger(disk_prefix, ready):
    """Locks the folder, takes every name that it can foresee, and exits if it can read anything."""
    become(STRANGER)
    whole, exact, wanted = os.open(FOLDER, os.O_RDONLY), os.open(FOLDER, os.O_RDONLY), set()
    fcntl.fcntl(whole, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_RDLCK, 0, 0, 0, 0))
    os.mkdir(FOLDER / ".atomics.roster.0")
    ready.send(True)
    disk, _, start = disk_prefix.rpartition("/")
    while True:
        on_disk = [f"{disk}/{name}" for name in os.listdir(disk) if name.startswith(start)]
        for name in os.listdir(FOLDER):
            wanted.update(_names_to_take(name))
            if name.startswith(".atomics.token."):
                byte = struct.pack("hhqqi", fcntl.F_RDLCK, 0, int(name[15:], 16), 1, 0)
                fcntl.fcntl(exact, fcntl.F_OFD_SETLK, byte)
        for name in wanted:
            with suppress(OSError):
                os.mkdir(FOLDER / name)
        assert not [each for path in (FOLDER, *on_disk) for each in _readable(str(path))]
        time.sleep(0.01)


def outcome_of(work, *args):
    """What went wrong with the work in a process of its own, or None."""
    results, outlet = get_context("fork").Pipe(duplex=False)

    def report():
        os.setpgrp()
        try:
            work(*args)
            outlet.send(None)
        except BaseException:
            outlet.send(traceback.format_exc())

    child = start(report)
    outcome = results.recv() if results.poll(PATIENCE) else "it hangs"
    child.join(0 if outcome else PATIENCE)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.join()
    return outcome
