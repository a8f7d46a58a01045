"""The processes of a round. All are forked, so workloads need not pickle."""

import gc
import multiprocessing
import os
import shutil
import signal
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from time import monotonic
from typing import Any, Self

FORK = multiprocessing.get_context("fork")
ROUND_TIMEOUT_SECONDS = 180

# Sets up in its own process and returns what to call with each count.
Worker = Callable[[], Callable[[int], Any]]


def scratch_name() -> str:
    """A name for a peer's files in /dev/shm, which are removed after the round."""
    return _scratch_prefix(os.getpgrp()) + uuid.uuid4().hex[:8]


def _scratch_prefix(leader: int) -> str:
    return f"atomicsbench{leader}x"


def run_round(measure: Callable[[], float], cpus: int | None) -> float:
    """Measure in a fresh process, so that no contender's threads or heap affect the next."""
    figures, outlet = FORK.Pipe(duplex=False)

    def lead(folder: str) -> None:
        os.setpgrp()
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cpus])
        tempfile.tempdir = folder
        gc.freeze()  # collections should not walk pytest's objects
        outlet.send(measure())

    with figures, outlet, tempfile.TemporaryDirectory() as folder:
        leader = FORK.Process(target=lead, args=(folder,))
        leader.start()
        try:
            deadline = monotonic() + ROUND_TIMEOUT_SECONDS
            while leader.is_alive() and monotonic() < deadline:
                leader.join(1)  # a join alone would wait for any child that it left
            assert leader.exitcode is not None, "the round hung"
            assert leader.exitcode == 0, "the round failed: see its stderr"
            return figures.recv()
        finally:
            if leader.exitcode != 0:
                with suppress(ProcessLookupError):
                    os.killpg(leader.pid, signal.SIGKILL)
                leader.join()
            for path in Path("/dev/shm").glob(f"*{_scratch_prefix(leader.pid)}*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _serve(worker: Worker, orders: Connection) -> None:
    work = worker()
    orders.send("ready")
    while count := orders.recv():
        result = work(count)
        orders.send((monotonic(), result))


class Team:
    """A process for each worker. They start once, then work together for each count."""

    def __init__(self, *workers: Worker) -> None:
        self._orders = []
        self._processes = []
        for worker in workers:
            ours, theirs = FORK.Pipe()
            with theirs:
                process = FORK.Process(target=_serve, args=(worker, theirs), daemon=True)
                process.start()
            self._orders.append(ours)
            self._processes.append(process)
        self._replies()

    def _replies(self) -> list[Any]:
        """Read as they come, so that one worker's failure is not hidden by another's wait."""
        replies = {}
        while pending := [orders for orders in self._orders if orders not in replies]:
            replies |= {orders: orders.recv() for orders in wait(pending)}
        return [replies[orders] for orders in self._orders]

    def run(self, count: int) -> tuple[float, list[Any]]:
        """The seconds until the last worker finished, and the result of each."""
        start = monotonic()
        for orders in self._orders:
            orders.send(count)
        ends, results = zip(*self._replies(), strict=True)
        return max(ends) - start, list(results)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *exc_info: object) -> None:
        for orders, process in zip(self._orders, self._processes, strict=True):
            process.kill() if error_type else orders.send(0)
            process.join()
