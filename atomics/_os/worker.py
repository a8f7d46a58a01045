"""Tying a worker process to its parent. csrc/os/worker_api.h explains lifeline and lineage."""

import os
import signal
from typing import NamedTuple

from . import files, program
from .native import checked, ffi, lib

# A terminal or a supervisor sends these to a whole process group, which the workers are in.
GROUP_SIGNALS = (
    signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2,
)  # fmt: skip


class ParentInfo(NamedTuple):
    """What a worker needs to know of its parent before anything else."""

    lifeline: str
    signals_offset: int  # This is where the lifeline's file has the bits of `handled_signals`.
    parent: int
    lineage: int


class Lifeline:
    """While the parent holds this, its workers may live."""

    def __init__(self, path: str, signals_offset: int) -> None:
        self._path, self._signals_offset = path, signals_offset
        self._held = ffi.new("void **")

    def hold(self) -> None:
        checked(lib.at_os_hold_lifeline(os.fsencode(self._path), self._held))

    def drop(self) -> None:
        held, self._held[0] = self._held[0], ffi.NULL
        lib.at_os_drop_lifeline(held)

    def new_parent_info(self) -> ParentInfo:
        lineage = 1 << 62 | files.new_nonce() >> 3
        return ParentInfo(self._path, self._signals_offset, os.getpid(), lineage)


def handled_signals() -> int:
    """A bit for each of the group's signals that would not end this process."""
    return sum(1 << each for each in GROUP_SIGNALS if signal.getsignal(each) != signal.SIG_DFL)


def kill_lineage(lineage: int, worker: int) -> None:
    """Kill a worker, if it has taken its lineage, and everything that it has started."""
    lib.at_os_kill_lineage(lineage, worker)


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass
    except PermissionError as error:
        raise PermissionError(
            error.errno,
            f"uid {os.geteuid()} may not kill the worker {pid}: drop root before starting a pool",
        ) from None


_tied_pid = 0


def _on_interrupt(number: int, frame: object) -> None:
    """The filter passes on only what the worker raised itself, but a task may have removed it."""
    if lib.at_os_signal_is_filtered(number) or os.getpid() != _tied_pid:
        raise KeyboardInterrupt
    lib.at_os_filter_signal(number)


def watch_parent(parent_info: ParentInfo, environment: dict[str, str]) -> None:
    """Call this first in a worker, and again once the main script has been imported."""
    global _tied_pid
    if _tied_pid != os.getpid():
        _tied_pid = os.getpid()
        program.become_worker()
        checked(lib.at_os_guard_worker(os.fsencode(parent_info.lifeline), *parent_info[1:]))
        _set_environment(environment)
    signal.set_wakeup_fd(-1)
    signal.pthread_sigmask(signal.SIG_BLOCK, GROUP_SIGNALS)
    for number in GROUP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _on_interrupt if number == signal.SIGINT else signal.SIG_DFL)
            lib.at_os_filter_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, GROUP_SIGNALS)


def _set_environment(wanted: dict[str, str]) -> None:
    """A fork server's children, and workers that are forked later, start with another one."""
    found = dict(os.environ)
    for name in found.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - found.items())


def exit_at_once(status: int) -> None:
    os._exit(status)
