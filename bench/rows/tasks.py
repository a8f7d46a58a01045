"""What the pools run. Workers import this module, so it imports next to nothing."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


def echo(value: Any) -> Any:
    return value


def nothing(_: Any) -> None:
    return None


@dataclass
class Job:
    name: str
    number: int
    weight: float


def first(value: Any, *_: Any, **__: Any) -> Any:
    return value


def count_to(count: int) -> Iterator[int]:
    yield from range(count)


def sleep_if(seconds: float) -> float:
    if seconds:
        time.sleep(seconds)
    return seconds


def burn(seconds: float) -> float:
    """Counts its own CPU time, so a core shared with anything else makes it take longer."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(200))
    return seconds


def pid_after(seconds: float) -> int:
    time.sleep(seconds)
    return os.getpid()
