"""How many CPUs this process can keep busy."""

import math
import os

from .control_groups import cpu_quotas


def usable() -> int:
    """The CPUs that it may run on, less what a quota withholds, unless the user has said."""
    stated = os.environ.get("PYTHON_CPU_COUNT", "")
    if stated.isdecimal() and int(stated):
        return int(stated)
    # From Python 3.13 on, this also honours -X cpu_count.
    count = getattr(os, "process_cpu_count", lambda: len(os.sched_getaffinity(0)))()
    return int(min([count, *map(math.ceil, cpu_quotas())]))
