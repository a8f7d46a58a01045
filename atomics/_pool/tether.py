"""Making sure that a worker, and whatever it started, ends when the parent says so or dies."""

from __future__ import annotations

import fcntl
import operator
import os
import signal
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._os.mutex import Mutex

_pipe_ends: set[int] = set()
_no_fork = Mutex()  # held while the set and the open descriptors differ


def _close_inherited() -> None:
    while _pipe_ends:
        os.close(_pipe_ends.pop())
    _no_fork.release()


# A child's copy of a pipe would keep it open after the parent's death.
os.register_at_fork(
    before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_inherited
)


def _state_and_parent(pid: int | str) -> tuple[bytes, int]:
    state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
    return state, int(parent)


def has_ended(pid: int) -> bool:
    try:
        return _state_and_parent(pid)[0] in b"ZX"
    except OSError as error:
        return isinstance(error, FileNotFoundError | ProcessLookupError)


def _descendants(pid: int) -> list[int]:
    children = defaultdict(list)
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            children[_state_and_parent(entry)[1]].append(int(entry))
    family = [pid]
    for member in family:
        family += children.pop(member, ())
    return family[1:]


class Tether:
    """A pipe with both ends in the parent, set to send SIGKILL to the worker when either closes.

    The kernel does the killing, so it works on a worker that is still starting or is stuck in C
    code, and it cannot hit another process that has been given the same pid.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        with _no_fork:
            self._ends: tuple[int, ...] = os.pipe()
            _pipe_ends.update(self._ends)
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
        self._aim(pid)

    def _aim(self, owner: int) -> None:
        for end in self._ends:
            with suppress(ProcessLookupError):
                fcntl.fcntl(end, fcntl.F_SETOWN, owner)

    def take_in_group(self) -> None:
        """For when the worker is known to lead a process group."""
        self._aim(-self._pid)

    def kill(self) -> None:
        """Kill the living worker, its group, and its descendants who have left the group."""
        if self._ends:
            for pid in _descendants(self._pid):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            with suppress(OSError):  # a task may have moved it to another group
                os.kill(self._pid, signal.SIGKILL)
        self.cut()

    def cut(self) -> None:
        """Kill whatever is left of the worker's group."""
        ends, self._ends = self._ends, ()
        with _no_fork:
            for end in ends:
                _pipe_ends.discard(end)
                os.close(end)

    def untie(self) -> None:
        self._aim(0)
        self.cut()


class _NewProcessGroup:
    def __reduce__(self) -> tuple[Any, ...]:
        return os.setpgid, (0, 0)


class DetachingName(str):
    """A process name that moves the process into a group of its own as it is unpickled.

    The name is the first thing that a spawned child reads, before the slow import of the main
    script. A Ctrl-C during that import would otherwise kill it, noisily.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((_NewProcessGroup(), str(self)), 1)
