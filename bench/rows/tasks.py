"""What the pools run. Workers import this module, so it imports next to nothing."""

import os
import time
from typing import Any


def echo(value: Any) -> Any:
    return value


def burn(seconds: float) -> float:
    """Counts its own CPU time, so a core shared with anything else makes it take longer."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(200))
    return seconds


def pid_after(seconds: float) -> int:
    time.sleep(seconds)
    return os.getpid()
