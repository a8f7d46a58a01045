"""How many CPUs this process can keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")


def usable() -> int:
    """The CPUs that it may run on, less what a quota withholds, unless the user has said."""
    stated = os.environ.get("PYTHON_CPU_COUNT", "")
    if stated.isdecimal() and int(stated):
        return int(stated)
    # From Python 3.13 on, this also honours -X cpu_count.
    count = getattr(os, "process_cpu_count", lambda: len(os.sched_getaffinity(0)))()
    return int(min([count, *map(math.ceil, _quotas())]))


def _quotas() -> Iterator[float]:
    """The quotas of this process's control groups and of those above them, in CPUs."""
    groups = {Path()}
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups |= {own, *own.parents}
    for group in groups:
        version_1 = [f"cpu/{group}/cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in [f"{group}/cpu.max"], version_1:
            with suppress(OSError, ValueError):  # The file is missing, or says "max".
                text = " ".join((_CGROUPS / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
