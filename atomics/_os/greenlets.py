"""What changes when gevent or eventlet runs greenlets in a thread. Nothing here imports either."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from itertools import count
from sys import modules
from time import monotonic
from typing import Any

from . import cpython
from .hubs import EventletHub, GeventHub, Hub, left_behind

SLICE_SECONDS = 0.00025  # Calls that never have to wait may keep a loop or hub for this long.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.1

# These lie far above the numbers that the core gives to threads.
_numbers = count(1 << 40)
_no_exclusion = nullcontext()


def _gevent_hub() -> Any:
    return (find := getattr(modules.get("gevent._hub_local"), "get_hub_if_exists", None)) and find()


def _eventlet_hub() -> Any:
    return getattr(getattr(modules.get("eventlet.hubs"), "_threadlocal", None), "hub", None)


def _thread_hub() -> Hub | None:
    if "greenlet" not in modules:
        return None
    kind: Callable[[Any], Hub]
    if (theirs := _gevent_hub()) is not None:
        kind = GeventHub
    elif (theirs := _eventlet_hub()) is not None:
        kind = EventletHub
    else:
        return None
    ours: Hub | None = getattr(theirs, "_atomics_hub", None)
    if ours is None or ours.is_closed():
        ours = theirs._atomics_hub = kind(theirs)
    return ours


def current_hub() -> Hub | None:
    """The hub to wait through. There is none in a plain thread, or inside the hub itself."""
    return None if (hub := _thread_hub()) is None or hub.is_running() else hub


def inside_hub() -> bool:
    return (hub := _thread_hub()) is not None and hub.is_running()


def refuse_inside_hub(awaited: str) -> None:
    """Call this before waiting for something that another greenlet may have to do."""
    if inside_hub():
        raise RuntimeError(
            f"waiting for {awaited} in a signal handler or a hub's callback would stop every "
            "greenlet of this thread for good: spawn a greenlet that waits"
        )


def number() -> int:
    """What tells the calling greenlet from the others, or 0 if the caller is simply a thread."""
    if "greenlet" not in modules:
        return 0
    caller = modules["greenlet"].getcurrent()
    if not hasattr(caller, "_atomics_number"):  # csrc/python/sync/caller.c reads this.
        has_hub = _gevent_hub() is not None or _eventlet_hub() is not None
        caller._atomics_number = next(_numbers) if has_hub and caller.parent is not None else 0
    return int(caller._atomics_number)


def let_greenlets_run() -> None:
    """Let other greenlets run now and then, also if no call ever has to wait."""
    if (hub := current_hub()) is not None and monotonic() > hub.slice_ends:
        hub.pause(0)
        hub.slice_ends = monotonic() + SLICE_SECONDS


_inside: dict[int, int] = {}


@contextmanager
def _excluding(hub: Hub, key: int) -> Iterator[None]:
    me, pause = number(), _FIRST_PAUSE_SECONDS
    while _inside.get(key, me) != me:
        hub.pause(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
    is_outermost = key not in _inside
    try:
        _inside[key] = me
        yield
    finally:
        if is_outermost:
            _inside.pop(key, None)


def one_at_a_time(mutex: object) -> AbstractContextManager[None]:
    """A Mutex lets in every greenlet of its thread. Add this to a block that may switch to one."""
    hub = current_hub()
    return _no_exclusion if hub is None else _excluding(hub, id(mutex))


def _gevent_has_patched(module: str) -> bool:
    monkey = modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched(module))


def unpatched(module: str, name: str) -> Any:
    """A function of the standard library as it was before any monkey-patching."""
    if _gevent_has_patched(module):
        return modules["gevent.monkey"].get_original(module, name)
    if getattr(modules.get("eventlet.patcher"), "already_patched", None):
        return getattr(modules["eventlet.patcher"].original(module), name)
    return getattr(modules.get(module) or import_module(module), name)


def sleep_without_switching(seconds: float) -> None:
    unpatched("time", "sleep")(seconds)


def start_real_thread(work: Callable[[], object], name: str) -> None:
    start = unpatched("_thread", "start_new_thread")
    if start is modules["_thread"].start_new_thread:
        threading.Thread(target=work, name=name, daemon=True).start()
    else:
        start(work, ())


def may_put_off_close() -> bool:
    """gevent leaves os.close to its hub, which no longer runs at exit."""
    return _gevent_has_patched("os")


def can_use_subprocess() -> bool:
    """gevent's Popen works only in the main thread, and a pool's thread may be another."""
    in_main_thread = _gevent_has_patched("threading") and threading.get_native_id() == os.getpid()
    return in_main_thread or not _gevent_has_patched("subprocess")


def leave_behind() -> None:
    """In a forked child, the parent's greenlets would go on running whenever this one waits."""
    if (hub := _gevent_hub()) is not None:
        left_behind.append(hub)
        hub.loop.destroy()
        modules["gevent._hub_local"].set_loop(None)
        modules["gevent._hub_local"].set_hub(type(hub)(default=True))
    if (hub := _eventlet_hub()) is not None:
        left_behind.append(hub)
        if hasattr(hub, "loop"):  # Its asyncio loop still counts as running.
            modules["asyncio"]._set_running_loop(None)
        modules["eventlet.hubs"].use_hub(type(hub))
        cpython.mark_other_threads_ended()  # eventlet does not, so the exit would wait for them.


def _after_fork() -> None:
    """eventlet leaves parent and child with one epoll, where each would get the other's events."""
    _inside.clear()
    if (hub := _eventlet_hub()) is None:
        return
    if (ours := vars(hub).pop("_atomics_hub", None)) is not None:
        ours.part_from_parent()
    if type(getattr(hub, "poll", None)).__name__ == "epoll":
        hub.poll = type(hub.poll)()
        for descriptor in {*hub.listeners[hub.READ], *hub.listeners[hub.WRITE]}:
            hub.register(descriptor, new=True)


os.register_at_fork(after_in_child=_after_fork)
