"""The program that this process belongs to: a main process, and what it forks or spawns.

The others need not have imported atomics, so they have no tokens and are known by their pids.
"""

import os
import sys
from os import getpid, register_at_fork

from . import cpython

__all__ = ["getpid", "register_at_fork"]

_SETTING = "atomics_main_pid"
_GROUP = "g"


def _uses_multiprocessing() -> bool:
    return "multiprocessing" in sys.modules


def _is_multiprocessing_child() -> bool:
    return _uses_multiprocessing() and cpython.is_multiprocessing_child()


# Forked children inherit this.
_main_pid = None if _is_multiprocessing_child() else getpid()
_exiting_pid: int | None = None


def become_worker() -> None:
    """For a worker that was started neither by a fork nor by multiprocessing."""
    global _main_pid
    _main_pid = os.getppid()


def is_main_process() -> bool:
    return getpid() == _main_pid and not _is_multiprocessing_child()


def _parent_pid() -> int | None:
    """The process that asked for this one, which a fork server is not."""
    parent = sys.modules["multiprocessing"].parent_process()
    return parent.pid if parent else None


def _known_main_pid() -> int | None:
    if cpython.process_depth() == 1:
        return cpython.inherited_settings().get(_SETTING) or _parent_pid()
    return cpython.inherited_settings().get(_SETTING) or _main_pid


def pass_on_main_pid() -> None:
    """Tell the children that multiprocessing spawns from now on, who inherit no globals."""
    cpython.inherited_settings()[_SETTING] = _known_main_pid()


def note_exit() -> None:
    """From now on this process keeps no program alive in its own eyes."""
    global _exiting_pid
    _exiting_pid = getpid()


def _pid_space() -> str:
    """Pids mean something only inside one container."""
    try:
        # The link's text has the inode, which under gVisor a stat would give afresh each time.
        return f"{int(os.readlink('/proc/self/ns/pid').strip('pid:[]')):x}"
    except FileNotFoundError:
        return f"{os.stat('/').st_dev:x}"


def identify() -> str:
    """The main process, the parent and this process: any of them may be the last to go.

    Where no ancestor has passed on the main process's pid, the process group stands in for it.
    """
    main = _known_main_pid() or f"{_GROUP}{os.getpgrp()}"
    return "-".join(
        map(str, dict.fromkeys(filter(None, [_pid_space(), main, _parent_pid(), getpid()])))
    )


def _exists(member: str) -> bool:
    try:
        if member.startswith(_GROUP):
            os.killpg(int(member.removeprefix(_GROUP)), 0)
        else:
            os.kill(int(member), 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return member != str(_exiting_pid)


def lives(program: str) -> bool | None:
    """None if the program belongs to another container."""
    space, *members = program.split("-")
    return any(map(_exists, members)) if space == _pid_space() else None


if _uses_multiprocessing() and is_main_process():
    pass_on_main_pid()
