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
