"""What this process and all its descendants use."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def _family() -> list[int]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has exited
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = [os.getpid()]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family


def idle_share(seconds: float) -> float:
    """Sleep, and return the share of one core that was used meanwhile."""
    # What clock_getcpuclockid returns. /proc counts in ticks, too coarse for a share under 1%.
    clocks = [~pid << 3 | 2 for pid in _family()]
    before = sum(map(time.clock_gettime, clocks))
    time.sleep(seconds)
    return (sum(map(time.clock_gettime, clocks)) - before) / seconds


def memory_bytes() -> int:
    """Private resident memory, and everything in /dev/shm."""
    pages = 0
    for pid in _family():
        _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
        pages += resident - shared
    return pages * os.sysconf("SC_PAGE_SIZE") + shutil.disk_usage("/dev/shm").used


def private_bytes() -> int:
    """What no other process shares, including the pages that this one has copied since a fork."""
    status = Path("/proc/self/smaps_rollup").read_text()
    return int(status.partition("Private_Dirty:")[2].split()[0]) * 1024


def growth(work: Callable[[int], object], count: int) -> float:
    """The bytes gained over `count` operations, after a tenth as many have filled the caches."""
    work(count // 10)
    before = memory_bytes()
    work(count)
    return max(0, memory_bytes() - before)
