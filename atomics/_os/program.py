"""The program that this process belongs to: a main process and multiprocessing's children of it.

The main process need not have imported atomics, so it has no token and is known by its pid.
"""

import os
import sys
from os import getpid, register_at_fork
from typing import Any

from . import cpython

__all__ = ["getpid", "register_at_fork"]

_main_pid: int | None = getpid()


def become_worker() -> None:
    """For a worker that was started neither by a fork nor by multiprocessing."""
    global _main_pid
    _main_pid = None


def _parent() -> Any:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing and multiprocessing.parent_process()


def is_main_process() -> bool:
    return getpid() == _main_pid and not _parent()


def _pid_space() -> str:
    """Pids mean something only inside one container."""
    try:
        return f"{os.stat('/proc/self/ns/pid').st_ino:x}"
    except FileNotFoundError:
        return f"{os.stat('/').st_dev:x}"


def _exists(pid: int) -> bool:
    for probe in os.kill, os.killpg:
        try:
            probe(pid, 0)
        except ProcessLookupError:
            continue
        except PermissionError:
            pass
        return True
    return False


def started_by() -> str | None:
    """The program, if this is a child of multiprocessing whose parent lives.

    A grandchild does not know the main process's pid, and names the process group in its place.
    """
    if not (parent := _parent()) or not _exists(parent.pid):
        return None
    pid = parent.pid if cpython.process_depth() == 1 else max(os.getpgrp(), 1)
    return f"{_pid_space()}-{pid}"


def led_by_this_process() -> str | None:
    return None if _parent() else f"{_pid_space()}-{getpid()}"


def lives(program: str) -> bool | None:
    """None if the program belongs to another container."""
    space, _, pid = program.partition("-")
    return _exists(int(pid)) if space == _pid_space() else None
