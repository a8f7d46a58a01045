"""Three races between real processes, measured as they run."""

from __future__ import annotations

import mmap
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_int64
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from .. import AbortFlag, Atomic, Counter, Ring
from .table import print_table

WORKERS = 4
INCREMENTS = 250_000  # by each worker: several time slices, so they overlap even on one CPU
MESSAGES = 100_000
MESSAGE_BYTES = 64
PATIENCE = 60  # seconds; only a fault takes this long

# The demo has no threads, and fork keeps start-up short.
_context = multiprocessing.get_context("fork")


class Result(NamedTuple):
    label: str
    expected: int
    got: int
    seconds: float


class Impossible(NamedTuple):
    label: str
    reason: str


@contextmanager
def _started(jobs: Sequence[Callable[[], object]]) -> Iterator[list[BaseProcess]]:
    """A process for each job. All are up when the block begins, and start together."""
    cpus, ready, go = sorted(os.sched_getaffinity(0)), Counter(), Counter()

    def work(number: int) -> None:
        # Left alone, the kernel may run such short jobs one after another on one CPU.
        os.sched_setaffinity(0, {cpus[number % len(cpus)]})
        ready.increment()
        if go.wait_at_least(1, PATIENCE):
            jobs[number]()

    workers: list[BaseProcess] = []
    try:
        # Ctrl-C is the parent's: workers inherit this mask and keep it.
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            for number in range(len(jobs)):
                worker = _context.Process(target=work, args=(number,))
                worker.start()
                workers.append(worker)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        ready.wait_at_least(len(jobs), PATIENCE)
        go.increment()
        yield workers
    finally:
        for each in workers:
            each.kill()
            each.join()


def _timed(*jobs: Callable[[], object]) -> float:
    """Seconds from the first job's start to the last job's end."""
    first, last = Atomic(float("inf"), "float64"), Atomic(0, "float64")

    def clocked(job: Callable[[], object]) -> None:
        first.fetch_min(time.monotonic())
        job()
        last.fetch_max(time.monotonic())

    with _started([partial(clocked, job) for job in jobs]) as workers:
        for worker in workers:
            worker.join(PATIENCE)
    return float(last) - float(first)


def _add_plainly(shared: Any) -> None:
    for _ in range(INCREMENTS):
        shared.value += 1


def _add_under_lock(shared: Any) -> None:
    lock, number = shared.get_lock(), shared.get_obj()
    for _ in range(INCREMENTS):
        with lock:
            number.value += 1


def _add_atomically(counter: Counter) -> None:
    for _ in range(INCREMENTS):
        counter += 1


def _race(label: str, add: Callable[[Any], None], shared: Any) -> Result:
    seconds = _timed(*[partial(add, shared)] * WORKERS)
    return Result(label, WORKERS * INCREMENTS, shared.value, seconds)


def _stream(label: str, open_sender: Callable[[], Any], open_receiver: Callable[[], Any]) -> Result:
    messages = [number.to_bytes(MESSAGE_BYTES) for number in range(MESSAGES)]
    intact = Counter()

    def send() -> None:
        put = open_sender().put
        for message in messages:
            put(message)

    def receive() -> None:
        get = open_receiver().get
        intact.increment(sum(get() == message for message in messages))

    seconds = _timed(send, receive)
    return Result(label, MESSAGES, intact.value, seconds)


def _stop() -> Result:
    flag, busy, stopped, last = AbortFlag(), Counter(), Counter(), Atomic(0, "float64")
    reason = "that is enough"

    def compute() -> None:
        busy.increment()
        while not flag.is_set():
            sum(range(100))
        last.fetch_max(time.monotonic())
        stopped.increment(flag.reason == reason)

    with _started([compute] * WORKERS) as workers:
        busy.wait_at_least(WORKERS, PATIENCE)
        start = time.monotonic()
        flag.set(reason)
        for worker in workers:
            worker.join(PATIENCE)
    return Result("atomics.AbortFlag", WORKERS, stopped.value, float(last) - start)


def _unless_impossible(label: str, race: Callable[[str], Result]) -> Result | Impossible:
    """The standard library's locks are POSIX semaphores, which need /dev/shm."""
    try:
        return race(label)
    except OSError as error:
        return Impossible(label, f"cannot run here: {error.strerror}")


def _report(title: str, results: Iterable[Result | Impossible]) -> bool:
    """Print a table whose last row is ours, and return whether that one is right."""
    print(title, flush=True)
    *_, ours = results = list(results)
    assert isinstance(ours, Result)
    rows = [[" " * 30, *(word.rjust(9) for word in ("expected", "got", "lost", "time")), ""]]
    for result in results:
        if isinstance(result, Impossible):
            rows.append([result.label, *"----", result.reason])
            continue
        label, expected, got, seconds = result
        verdict = "exact" if got == expected else "WRONG"
        if result is not ours:
            verdict += f", {seconds / ours.seconds:.1f}x the time"
        counts = (f"{count:,}" for count in (expected, got, expected - got))
        rows.append([label, *counts, f"{seconds * 1000:,.1f} ms", verdict])
    print_table(rows, right=range(1, 5), indent=2)
    print()
    return ours.got == ours.expected


def _races() -> Iterator[Result | Impossible]:
    yield _race("plain shared += 1", _add_plainly, c_int64.from_buffer(mmap.mmap(-1, 8)))
    yield _unless_impossible(
        "multiprocessing.Value, locked",
        lambda label: _race(label, _add_under_lock, _context.Value("q")),
    )
    yield _race("atomics.Counter", _add_atomically, Counter())


def _standard_stream(label: str) -> Result:
    queue: Any = _context.Queue()
    return _stream(label, lambda: queue, lambda: queue)


def _streams() -> Iterator[Result | Impossible]:
    yield _unless_impossible("multiprocessing.Queue", _standard_stream)
    ring = Ring()
    yield _stream("atomics.Ring", ring.producer, ring.consumer)


def run() -> int:
    """Race this library against plain shared memory and multiprocessing."""
    Counter().close()  # An unusable folder is reported before anything is printed.
    right = [
        _report(f"{WORKERS} processes each add 1 to one number, {INCREMENTS:,} times", _races()),
        _report(f"A process sends another {MESSAGES:,} {MESSAGE_BYTES}-byte messages", _streams()),
        _report(f"{WORKERS} busy processes are told to stop, and why", [_stop()]),
    ]
    if not all(right):
        print("atomics gave a wrong result", file=sys.stderr)
        return 1
    print("atomics lost nothing.")
    return 0
