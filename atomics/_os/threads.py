"""Sleeping in the kernel from a thread that gevent may have turned into a greenlet."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

T = TypeVar("T")


def is_patched_by_gevent(module: str) -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched(module))


# Collecting a suspended greenlet would run its `finally` blocks.
_left_behind: list[object] = []


def leave_greenlets_behind() -> None:
    """In a forked child, the parent's greenlets would go on running whenever this one waits."""
    local = sys.modules.get("gevent._hub_local")
    if local is not None and (hub := local.get_hub_if_exists()) is not None:
        _left_behind.append(hub)
        hub.loop.destroy()
        local.set_loop(None)
        local.set_hub(type(hub)(default=True))


@contextmanager
def letting_greenlets_run(call: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """The call itself, or under gevent one that makes it in a real thread."""
    if not is_patched_by_gevent("threading"):
        yield call
        return
    __import__("gevent.threadpool")
    threads = sys.modules["gevent.threadpool"].ThreadPool(1)
    try:
        yield partial(threads.apply, call)
    finally:
        threads.kill()
