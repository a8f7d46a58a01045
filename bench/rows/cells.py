"""Counter, Atomic and AbortFlag."""

import mmap
from operator import attrgetter, methodcaller
from typing import Any

from harness.model import Contender, Ratio, Row, duration
from harness.processes import FORK

from atomics import AbortFlag, Atomic, Counter

from .statements import alone, contended, returning

START = 1000  # above the small ints that Python keeps ready
WITHIN_A_TENTH = Ratio(1 / 1.1, "atomicshm")
load, get, value = methodcaller("load"), methodcaller("get"), attrgetter("value")


def counter() -> Counter:
    return Counter(START)


def atomic() -> Atomic:
    return Atomic(START)


def locked_value() -> Any:
    """The parts of a Value: its own `value` would take the lock a second time."""
    shared = FORK.Value("q", START)
    return shared.get_lock(), shared.get_obj()


def atomicshm_cell() -> Any:
    from atomicshm import AtomicView

    cell = AtomicView(mmap.mmap(-1, 8)).cell_u64(0)
    cell.store(START)
    return cell


def fastipc_cell() -> Any:
    from fastipc._primitives import AtomicU64

    cell = AtomicU64(memoryview(mmap.mmap(-1, 8)))
    cell.store(START)
    return cell


def fastipc_word() -> Any:
    """What its NamedEvent wraps, without the Python method in between."""
    from fastipc._primitives import FutexWord

    return FutexWord(memoryview(mmap.mmap(-1, 4)), shared=True)


def cereggii_cell() -> Any:
    from cereggii import AtomicInt64

    return AtomicInt64(START)


LOCKED_ADD = "with x.get_lock(): x.value += 1", lambda: FORK.Value("q", START), value
BARE_LOCKED_ADD = "with x[0]: x[1].value += 1", locked_value, lambda x: x[1].value
ATOMICSHM_ADD = "x.fetch_add(1)", atomicshm_cell, load


def contended_row(processes: int) -> Row:
    return Row(
        f"increment_contended_{processes}",
        f"Increments from {processes} processes",
        duration,
        [
            Contender("Counter", contended(processes, "x += 1", counter, int), "ours"),
            Contender("locked Value", contended(processes, *LOCKED_ADD)),
            Contender("atomicshm", contended(processes, *ATOMICSHM_ADD), needs="atomicshm"),
        ],
        [Ratio(1, "atomicshm")],
    )


ROWS = [
    Row(
        "increment_alone",
        "counter += 1",
        duration,
        [
            Contender("Counter", alone("x += 1", counter, int, 1), "ours"),
            Contender("local int", alone("x += 1", lambda: START, int, 1), "reference"),
            Contender("locked Value", alone(*LOCKED_ADD, 1)),
            Contender("Lock and raw value", alone(*BARE_LOCKED_ADD, 1)),
            Contender("atomicshm", alone(*ATOMICSHM_ADD, 1), needs="atomicshm"),
        ],
        [Ratio(1, "local int"), Ratio(30, "locked Value", headline=True)],
    ),
    contended_row(2),
    contended_row(8),
    Row(
        "atomic_fetch_add",
        "fetch_add",
        duration,
        [
            Contender("Atomic", alone("x.fetch_add(1)", atomic, load, 1), "ours"),
            Contender("atomicshm", alone(*ATOMICSHM_ADD, 1), needs="atomicshm"),
            Contender(
                "cereggii (threads only)",
                alone("x.get_and_increment(1)", cereggii_cell, get, 1),
                "reference",
                "cereggii",
            ),
        ],
        [WITHIN_A_TENTH],
    ),
    Row(
        "atomic_load",
        "load",
        duration,
        [
            Contender("Atomic", returning("x.load()", atomic, START), "ours"),
            Contender("atomicshm", returning("x.load()", atomicshm_cell, START), needs="atomicshm"),
            Contender("fastipc", returning("x.load()", fastipc_cell, START), needs="fastipc"),
        ],
        [WITHIN_A_TENTH],
    ),
    Row(
        "atomic_compare_exchange",
        "compare_exchange that succeeds",
        duration,
        [
            Contender(
                "Atomic", returning(f"x.compare_exchange({START}, {START})", atomic, START), "ours"
            ),
            Contender(
                "atomicshm",
                returning(f"x.cas({START}, {START})", atomicshm_cell, START),
                needs="atomicshm",
            ),
            Contender(
                "fastipc",
                returning(f"x.cas({START}, {START})", fastipc_cell, True),
                needs="fastipc",
            ),
        ],
        [WITHIN_A_TENTH],
    ),
    Row(
        "flag_is_set",
        "AbortFlag.is_set()",
        duration,
        [
            Contender("AbortFlag", returning("x.is_set()", AbortFlag, False), "ours"),
            Contender("mp.Event", returning("x.is_set()", FORK.Event, False)),
            Contender("fastipc", returning("x.load_acquire()", fastipc_word, 0), needs="fastipc"),
        ],
        [Ratio(25, "mp.Event", headline=True)],
    ),
]
