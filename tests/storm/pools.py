"""A busy pool whose workers are struck while its tasks are also cancelled and aborted."""

import multiprocessing
import random
import signal
from functools import partial

from atomics import Aborted, Counter, ProcessPool, WorkerDied, task_flag

from .ledger import Ledger, unseal
from .round import describe, require

WORKERS = 4
IN_FLIGHT = 12
LARGEST = 1 << 20  # more than a worker's rings hold

_ledger = None


def _set_up(ledger):
    global _ledger
    _ledger = ledger


def _echo(message):
    number, _ = unseal(message)
    _ledger.note_arrival(number)
    if number % 16 == 0:
        task_flag()
    return message, Counter(number) if number % 16 == 1 else number


class _Client:
    """Keeps tasks in flight, each submitted by the end of another, and judges how they end."""

    def __init__(self, this, pool, ledger):
        self._this, self._pool, self._ledger = this, pool, ledger
        self._random = random.Random(this.random.getrandbits(64))
        self.pending, self.condemned, self.aborted = {}, set(), set()

    def submit(self):
        number, message = self._ledger.compose(0, self._random, LARGEST)
        self.pending[number] = future = self._pool.submit(_echo, message)
        future.add_done_callback(partial(self._on_end, number, message))

    def _on_end(self, number, message, future):
        try:
            self._judge(number, message, future)
            self._this.operations.increment()
            if not self._this.over:
                self.submit()
            require(self.pending.pop(number, None), f"doubled: task {number} ended twice")
        except Exception as error:
            self._this.fault.set(describe(error))

    def _judge(self, number, message, future):
        runs = self._ledger.arrivals(number)
        if future.cancelled():
            require(not runs, f"task {number} ran and was cancelled")
        elif isinstance(error := future.exception(), WorkerDied):
            require(error.pid in self.condemned, f"false WorkerDied, or a second: {error}")
            require(error.signal in (signal.SIGKILL, None), f"wrong cause: {error}")
            self.condemned.remove(error.pid)
        elif isinstance(error, Aborted):
            require(number in self.aborted, f"false Aborted for task {number}")
        else:
            require(future.result() == (message, number), f"torn: the result of task {number}")
            require(runs == 1, f"task {number} has a result after {runs} runs")

    def meddle(self):
        for number, future in self.pending.copy().items():
            if (draw := self._this.random.random()) < 0.1:
                future.cancel()
            elif draw < 0.2:
                self.aborted.add(number)
                future.abort()


def play(this):
    ledger, struck = Ledger(), set()

    def workers(but=()):
        return sorted({child.pid for child in multiprocessing.active_children()} - {*struck, *but})

    def strike(pids):
        for pid in pids[: this.kills_wanted - this.kills.value]:
            client.meddle()
            struck.add(pid)
            this.strike(pid, partial(client.condemned.add, pid))

    def is_whole():
        statistics = pool.statistics()
        return statistics.restarts == len(struck) and statistics.workers == WORKERS

    with ProcessPool(WORKERS, "fork", _set_up, (ledger,), grace=this.patience) as pool:
        client = _Client(this, pool, ledger)
        try:
            for _ in range(IN_FLIGHT):
                client.submit()
            while this.raging:
                this.wait_until(is_whole, "the pool to return to its full size")
                this.expect_progress()
                veterans = workers()
                strike(this.random.sample(veterans, this.random.randint(1, WORKERS)))
                if this.random.random() < 0.3:  # and one that is only starting
                    this.wait_until(partial(workers, veterans), "a new worker")
                    strike(workers(but=veterans)[:1])
            this.wait_until(is_whole, "the pool to return to its full size")
        finally:
            this.over.set()
        this.wait_until(lambda: not client.pending, "the last tasks")
    statistics = pool.statistics()
    ended = statistics.completed + statistics.failed + statistics.cancelled
    require(ended == this.operations, f"{this.operations.value} tasks ended, not {ended}")
