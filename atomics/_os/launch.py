"""Starting a worker: by a context of multiprocessing, or as a fresh interpreter of our own.

Either way the worker is a multiprocessing.Process, so that active_children(), parent_process(),
multiprocessing's own locks and queues, and freezers such as PyInstaller work with it.
"""

from __future__ import annotations

import multiprocessing
import operator
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import popen_spawn_posix, reduction, resource_tracker, spawn, util
from multiprocessing.context import SpawnContext, get_spawning_popen, set_spawning_popen
from multiprocessing.process import BaseProcess
from typing import Any

from . import folder, greenlets
from .mutex import Mutex
from .worker import GROUP_SIGNALS, ParentInfo

ORIGINAL_DIR: str | None = multiprocessing.process.ORIGINAL_DIR  # type: ignore[attr-defined]
# Python forgets this at the script's last line, when there may still be workers to start.
_SCRIPT = getattr(sys.modules["__main__"], "__file__", None)

# This runs before the child has its parent's sys.path, so it cannot be a function of ours.
_FIRST_STEPS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
if "atomics._os.worker" not in sys.modules:
    sys.path = path
from atomics._os.worker import ParentInfo, watch_parent
watch_parent(ParentInfo(*parent_info), environment)
from atomics._os.launch import outlive_failed_import
outlive_failed_import()
"""

# In a worker, this is what went wrong in importing the main script.
import_error: BaseException | None = None


class Snapshot:
    """The parent as it was when a pool started, which every worker of that pool starts from."""

    def __init__(self) -> None:
        self.environment = dict(os.environ)
        if folder.path() != (self.environment.get(folder.VARIABLE) or folder.DEFAULT):
            self.environment[folder.VARIABLE] = folder.path()
        self.directory: str | None = None
        with suppress(FileNotFoundError):
            self.directory = os.getcwd()
        # An empty entry has meant each directory that the program has been in.
        here = [*dict.fromkeys(filter(None, (self.directory, ORIGINAL_DIR)))]
        self.path = [each for entry in sys.path for each in ([entry] if entry else here)]
        self.argv = list(sys.argv)
        self.main = _how_to_import_main()
        self.script = self.main.get("init_main_from_path") or _main_file()


def _main_file() -> str | None:
    return getattr(sys.modules["__main__"], "__file__", _SCRIPT)


def _cannot_be_read_again(script: str | None) -> bool:
    """A script may have come through a pipe. One that is merely missing is an error to report."""
    if script is None or script.startswith(("<stdin>", "/dev/stdin", "/dev/fd/", "/proc/self/")):
        return True
    return os.path.exists(script) and not os.path.isfile(script)


def _how_to_import_main() -> dict[str, str]:
    """This is in the words of spawn.prepare. It is empty where a worker imports nothing."""
    main = sys.modules["__main__"]
    if name := getattr(getattr(main, "__spec__", None), "name", None):
        return {} if name.rpartition(".")[2] == "__main__" else {"init_main_from_name": name}
    path = _main_file()
    if _cannot_be_read_again(path):
        return {}
    return {"init_main_from_path": os.path.normpath(os.path.join(ORIGINAL_DIR or "", str(path)))}


class _Call:
    """Unpickling this makes the call."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._reduction = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


class _NameWithFirstSteps(str):
    """A child reads its name before the slow import of the main script, so the name carries what
    cannot wait. A process has such a name only while it is being pickled for its own child."""

    first_steps: _Call

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.first_steps, str(self)), 1)


_prepare = spawn.prepare
# A child loads these with its other settings, before it imports the main script.
extra_settings: dict[str, Any] = {}


def _prepare_or_note_error(settings: dict[str, Any]) -> None:
    global import_error
    try:
        _prepare(settings)
    except BaseException as error:
        import_error = error


def outlive_failed_import() -> None:
    """Otherwise only stderr would say why this worker could not import the main script."""
    spawn.prepare = _prepare_or_note_error  # type: ignore[assignment]


class MissingMainGuard(RuntimeError):
    """No further attempt to start a worker would fare better."""


def is_importing_main() -> bool:
    """Whether this is a child that is still running the top level of its parent's script."""
    return bool(getattr(multiprocessing.current_process(), "_inheriting", False))


# These are the tracker's descriptor, pid and pipe when a worker last started.
_tracker_seen: tuple[int, int | None, int | None] = -1, None, None


def _inode(descriptor: int) -> int | None:
    try:
        return os.fstat(descriptor).st_ino
    except OSError:
        return None


def _shared_tracker() -> int:
    """A worker with a resource tracker of its own would remove its parent's SharedMemory."""
    global _tracker_seen
    tracker: Any = resource_tracker._resource_tracker
    if _tracker_seen[:2] == (tracker._fd, tracker._pid) and _inode(tracker._fd) != _tracker_seen[2]:
        tracker._fd = tracker._pid = None  # The program has closed it, as a daemon does.
    descriptor = resource_tracker.getfd()
    assert descriptor is not None
    if greenlets.may_put_off_close():
        # At exit Python closes the descriptor and waits for the tracker, unless it lacks the pid.
        tracker._pid = None
    _tracker_seen = descriptor, tracker._pid, _inode(descriptor)
    return descriptor


class _FreshPopen(popen_spawn_posix.Popen):
    """As the spawn method, but from a Snapshot."""

    _fds: list[int]
    _child: subprocess.Popen[bytes] | None = None

    def _launch(self, process: FreshProcess) -> None:
        snapshot = vars(process).pop("snapshot")
        settings = {
            "name": process.name,
            "authkey": bytes(process.authkey),
            "sys_path": snapshot.path,
            "sys_argv": snapshot.argv,
            "orig_dir": ORIGINAL_DIR,
            "start_method": multiprocessing.get_start_method(allow_none=True),
            **snapshot.main,
            **extra_settings,
        }
        directory = None
        if snapshot.directory and os.path.isdir(snapshot.directory):
            directory = settings["dir"] = snapshot.directory
        with spawning_by(self):
            message = b"".join(map(reduction.ForkingPickler.dumps, (settings, process)))
        tracker = _shared_tracker()
        with ExitStack() as stack:
            ours: list[int] = []
            self.finalizer = util.Finalize(self, _close, (ours,))
            self.sentinel, sign_of_life = os.pipe()
            ours += (self.sentinel,)
            stack.callback(os.close, sign_of_life)
            source, sink = os.pipe()
            ours += (sink,)
            stack.callback(os.close, source)
            stack.enter_context(_group_signals_blocked())
            command = spawn.get_command_line(tracker_fd=tracker, pipe_handle=source)
            passed = [*self._fds, tracker, source, sign_of_life]
            if not greenlets.can_use_subprocess():
                self.pid = util.spawnv_passfds(os.fsencode(command[0]), command, passed)
            else:
                self._child = subprocess.Popen(
                    command, pass_fds=passed, env=snapshot.environment, cwd=directory
                )
                self.pid = self._child.pid
        # A child that has died already is noticed as any other death is.
        with suppress(BrokenPipeError), open(sink, "wb", closefd=False) as file:
            file.write(message)

    def poll(self, flag: int = os.WNOHANG) -> int | None:
        if self._child is None:
            return super().poll(flag)
        self.returncode = self._child.poll() if flag else self._child.wait()
        return self.returncode


def _close(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


class FreshProcess(BaseProcess):
    _start_method = None
    _Popen = _FreshPopen

    @staticmethod
    def _after_fork() -> None:
        """A fresh interpreter has inherited no finalizers, so there are none to forget."""


class FreshContext(SpawnContext):
    Process = FreshProcess  # type: ignore[assignment]


@contextmanager
def spawning_by(popen: Any) -> Iterator[None]:
    """multiprocessing pickles its locks and pipes only for a process that it is starting."""
    earlier = get_spawning_popen()
    try:
        set_spawning_popen(popen)
        yield
    finally:
        set_spawning_popen(earlier)


class Descriptors:
    """Stands in for a Popen, and notes what its child is given, for other children to have."""

    def __init__(self, popen: Any = None) -> None:
        self.given: list[int] = []
        self._give = int if popen is None else popen.duplicate_for_child
        self.DupFd = int if popen is None else popen.DupFd

    @classmethod
    def of_starting_child(cls) -> Descriptors:
        return cls(get_spawning_popen())

    def duplicate_for_child(self, fd: int) -> int:
        self.given.append(fd)
        return self._give(fd)

    def give_again(self) -> None:
        """Given in the same order, they have the same numbers in the child that is now starting."""
        popen: Any = get_spawning_popen()
        for fd in self.given:
            popen.duplicate_for_child(fd)


@contextmanager
def _group_signals_blocked() -> Iterator[None]:
    """The child inherits the block, and lifts it when it has its own ways with these signals."""
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, GROUP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


@contextmanager
def _script_to_import() -> Iterator[None]:
    """multiprocessing has a new process run the file that __main__.__file__ names."""
    main = vars(sys.modules["__main__"])
    if _SCRIPT is not None:
        main.setdefault("__file__", _SCRIPT)
    is_hidden = "__file__" in main and _cannot_be_read_again(main["__file__"])
    hidden = {"__file__": main.pop("__file__")} if is_hidden else {}
    try:
        yield
    finally:
        main.update(hidden)


_starting = Mutex()


def _forget_other_threads() -> None:
    global _starting
    _starting = Mutex()


os.register_at_fork(after_in_child=_forget_other_threads)


def start(process: BaseProcess, method: str, parent_info: ParentInfo, snapshot: Snapshot) -> None:
    """Start a process that dies with this one, which is why a daemonic process may do so too."""
    name, this = process.name, multiprocessing.current_process()
    with _starting, greenlets.one_at_a_time(_starting), ExitStack() as stack:
        if this.daemon:
            stack.callback(setattr, this, "daemon", True)
            this.daemon = False
        if isinstance(process, FreshProcess):
            vars(process)["snapshot"] = snapshot
        elif method == "fork":
            stack.enter_context(_group_signals_blocked())
        else:
            stack.enter_context(_script_to_import())
        if method != "fork":
            # The program may have come to shadow a standard module since it imported atomics.
            path = [os.path.dirname(subprocess.__file__), *snapshot.path]
            names = {"signals": [*map(int, GROUP_SIGNALS)], "path": path}
            known = {
                **names,
                "parent_info": tuple(parent_info),
                "environment": snapshot.environment,
            }
            stack.callback(setattr, process, "name", name)
            process.name = carrier = _NameWithFirstSteps(name)
            carrier.first_steps = _Call(exec, _FIRST_STEPS, known)
        process.start()
