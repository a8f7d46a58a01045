"""The limits that control groups, of version 1 or 2, put on this process.

A file that is missing or unreadable, or that says "max", means no limit.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from .files import ignoring_failure

ROOT = "/sys/fs/cgroup"
MEMBERSHIPS = "/proc/self/cgroup"

# Version 1 spells "no limit" as a number just below 2**63.
_UNLIMITED = 1 << 62
# For each version: the limit's file, the usage's file, and the caches that the kernel can drop.
_MEMORY_FILES = {
    1: ("limit_in_bytes", "usage_in_bytes", ("total_active_file", "total_inactive_file")),
    2: ("max", "current", ("active_file", "inactive_file", "slab_reclaimable")),
}


def _read(path: str) -> str:
    with ignoring_failure, open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.readall())
    return ""


@lru_cache(4)
def _folders(root: str, memberships: str, controller: str) -> list[tuple[int, str]]:
    """The version and folder of each group that this process is in, directly or not."""
    # In a container, the root is the container's own group.
    found = {(2, root), (1, f"{root}/{controller}")}
    for line in memberships.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            version, folder = (1, f"{root}/{controller}") if controllers else (2, root)
            for part in filter(None, path.split("/")):
                found.add((version, folder := f"{folder}/{part}"))
    return [*found]


def cpu_quotas() -> Iterator[float]:
    """Each quota, in CPUs."""
    for version, folder in _folders(ROOT, _read(MEMBERSHIPS), "cpu"):
        names = ["max"] if version == 2 else ["cfs_quota_us", "cfs_period_us"]
        with suppress(ValueError):
            text = " ".join(_read(f"{folder}/cpu.{name}") for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                yield quota / period


def memory_limits() -> Iterator[tuple[int, int]]:
    """Each limit, and how much of it is in use and cannot be reclaimed."""
    for version, folder in _folders(ROOT, _read(MEMBERSHIPS), "memory"):
        limit_file, usage_file, caches = _MEMORY_FILES[version]
        limit = _number(_read(f"{folder}/memory.{limit_file}"), _UNLIMITED)
        if limit < _UNLIMITED:
            lines = _read(f"{folder}/memory.stat").splitlines()
            counts = dict(line.partition(" ")[::2] for line in lines)
            cached = sum(_number(counts.get(name, ""), 0) for name in caches)
            used = _number(_read(f"{folder}/memory.{usage_file}"), 0)
            yield limit, max(used - cached, 0)


def _number(text: str, otherwise: int) -> int:
    return int(text) if text.strip().isdecimal() else otherwise
