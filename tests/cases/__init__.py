"""What each class adds to the tests that cover every class. A module here may define:

KINDS        by class: a Kind, for the tests of names, travel, closing and lifetime
STATES       by class: what `show --json` gives as the state of that Kind, once it is marked
CALLS        by "Class.method": a function that gives a Blocked, for timeouts, aborts and awaits
CLAIMS       by class: a Claim on that Kind, for exclusion and deaths in every setting
INTERRUPTED  by any label: a function that gives an Interrupted, for raising signal handlers
SABOTAGE     by the storm's complaint, up to any comma: (its scene, what to monkeypatch)
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from itertools import count
from typing import NamedTuple

import numpy as np

from atomics import RoleTaken


def gather(table):
    modules = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    entries = [entry for module in modules for entry in getattr(module, table, {}).items()]
    assert len(dict(entries)) == len(entries), f"two modules use one key of {table}"
    return dict(entries)


class Kind(NamedTuple):
    """A shared class, with a change that one handle can make and another can see."""

    make: Callable
    mark: Callable
    is_marked: Callable


class Claim(NamedTuple):
    """Something that one process has for as long as it lives and keeps the result of `take`."""

    take: Callable
    is_taken: Callable


def role(claim):
    def is_taken(channel):
        try:
            claim(channel).close()
        except RoleTaken:
            return True
        return False

    return Claim(claim, is_taken)


class Interrupted(NamedTuple):
    """`work` makes public calls, over and over, until a signal handler raises inside it.

    Then `check` asserts that nothing is left held and at most one message is lost, and makes things
    ready for the next trial. `close` ends any process or thread that the case has started.
    """

    work: Callable[[], object]
    check: Callable[[], object] = lambda: None
    close: Callable[[], object] = lambda: None
    trials: int = 300


@dataclass
class Blocked:
    """A blocking call that is set up so that it has to wait."""

    target: object
    method: str
    args: tuple
    unblock: Callable[[], object]
    result: object  # what the call gives after `unblock`
    timed_out: object = False  # what it gives, or raises, on timeout
    is_block: bool = False

    def call(self, **options):
        outcome = getattr(self.target, self.method)(*self.args, **options)
        if not self.is_block:
            return plain(outcome)
        with outcome as entered:
            return self._seen(entered)

    async def call_async(self, **options):
        outcome = getattr(self.target, f"{self.method}_async")(*self.args, **options)
        if not self.is_block:
            return plain(await outcome)
        async with outcome as entered:
            return self._seen(entered)

    def _seen(self, entered):
        return len(entered) if self.method.startswith("reserve") else plain(entered)


def plain(result):
    return result.tolist() if isinstance(result, np.ndarray | memoryview) else result


def settable(make):
    flag = make()
    return Blocked(flag, "wait", (), flag.set, True)


def every_tenth(owner, method, misbehave):
    """Sabotage that makes every tenth call `misbehave(real_method, ...)`."""
    real, calls = getattr(owner, method), count(1)

    def sabotaged(*args):
        return real(*args) if next(calls) % 10 else misbehave(real, *args)

    return owner, method, sabotaged
