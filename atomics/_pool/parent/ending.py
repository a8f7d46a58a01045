"""How a pool ends: by shutdown, by being dropped, or with the process."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator

from ..._errors import summarize
from ..._os.exit import ExitHook
from ..._os.greenlets import inside_hub
from .manager import Manager

_managers: weakref.WeakSet[Manager] = weakref.WeakSet()


def after_shutdown() -> RuntimeError:
    return RuntimeError("cannot schedule new futures after shutdown")


def stop_accepting(manager: Manager) -> None:
    if manager.dispatcher.is_ours:
        manager.dispatcher.refuse(after_shutdown)


def end_with(pool: object, manager: Manager) -> None:
    """Have the workers finish their work and go when the pool is dropped, or the process exits."""
    _exit_hook.install()
    _managers.add(manager)
    weakref.finalize(pool, stop_accepting, manager).atexit = False


def finishing_inputs(manager: Manager) -> Iterator[Callable[[], object]]:
    for job in [*manager.dispatcher.jobs]:
        yield from job.finishing_input()


def shut_down_and_wait(manager: Manager) -> None:
    """Being interrupted in this aborts the work."""
    thread = manager.thread
    # A signal handler may have come in with the lock that the pool's thread needs, or in its hub.
    if manager.dispatcher.is_interrupted or thread is threading.current_thread() or inside_hub():
        return stop_accepting(manager)
    try:
        for is_ready in finishing_inputs(manager):
            manager.dispatcher.lock.wait_until(is_ready)
        stop_accepting(manager)
        manager.stopping.wait_until(manager.has_stopped)
    except BaseException as error:
        stop_accepting(manager)
        manager.abort_all(summarize(error))
        manager.stopping.wait_until(manager.has_stopped)
        raise
    if thread.is_alive():
        thread.join()


def _finish_all() -> None:
    managers = [manager for manager in _managers if manager.dispatcher.is_ours]
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for manager in managers:
            stop_accepting(manager)
            manager.abort_all("KeyboardInterrupt")
    for manager in managers:
        shut_down_and_wait(manager)


# This comes before multiprocessing waits for its children, which the workers are.
_exit_hook = ExitHook(_finish_all, priority=20)
