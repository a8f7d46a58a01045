"""What it costs to import the library, and to hold many objects."""

import multiprocessing
import resource
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from time import monotonic

from harness.model import Contender, Limit, Ratio, Row, Unit, duration, size
from harness.usage import memory_bytes

from atomics import Counter

IMPORT = """
import sys, time
start = time.monotonic()
import {}
print(time.monotonic() - start)
assert "numpy" not in sys.modules
"""


def import_seconds(module: str) -> float:
    command = [sys.executable, "-c", IMPORT.format(module)]
    subprocess.check_output(command)  # fills the bytecode and file caches
    return float(subprocess.check_output(command))


def per_counter(count: int, what: str) -> float:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    Counter().close()  # the first object also sweeps /dev/shm
    before, start = memory_bytes(), monotonic()
    counters = [Counter(i) for i in range(count)]
    assert sum(counter.increment() for counter in counters) == count * (count + 1) // 2
    seconds, held = monotonic() - start, memory_bytes() - before
    start = monotonic()
    for counter in counters:
        counter.close()
    return {"time": seconds + monotonic() - start, "memory": held}[what] / count


def making(make_and_drop: Callable[[], object], count: int = 5000) -> float:
    make_and_drop()
    start = monotonic()
    for _ in range(count):
        make_and_drop()
    return (monotonic() - start) / count


def counters_row(what: str, unit: Unit, rounds: int) -> Row:
    return Row(
        f"many_counters_{what}",
        f"{what.capitalize()} per counter, under ulimit -n 256",
        unit,
        [
            Contender(f"{n:,} counters", partial(per_counter, n, what), "ours")
            for n in (10_000, 1000)
        ],
        [Ratio(1 / 1.5, "1,000 counters")],
        rounds,
    )


ROWS = [
    Row(
        "import_time",
        "Import in a fresh interpreter, without NumPy",
        duration,
        [
            Contender("atomics", partial(import_seconds, "atomics"), "ours"),
            Contender("mp.shared_memory", partial(import_seconds, "multiprocessing.shared_memory")),
        ],
        [Limit(0.030)],
    ),
    Row(
        "making_a_counter",
        "Making and closing a counter",
        duration,
        [
            Contender("Counter", partial(making, lambda: Counter().close()), "ours"),
            Contender("mp.Value", partial(making, lambda: multiprocessing.Value("q"))),
        ],
        [Ratio(1)],
    ),
    counters_row("time", duration, rounds=3),
    counters_row("memory", size, rounds=1),
]
