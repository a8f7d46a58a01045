"""Workers borrow jobs, some of which fail, while a janitor requeues the dead letters."""

import os
import time
from contextlib import ExitStack, suppress
from queue import Empty

from atomics import AtomicArray, Closed, Counter, Queue
from atomics._memory import sweep

from .ledger import Ledger, unseal
from .queues import overflow_now_and_then, require_nothing_spare
from .round import require

BACKLOG = 100


def play(this):
    overflow_now_and_then()
    queue, ledger = Queue(), Ledger()
    largest = this.random.choice([3000, 100_000, 400_000])
    # A job counts as done once its block has ended, and as begun just before that.
    begun, done = AtomicArray(1 << 22, "uint8"), AtomicArray(1 << 22, "uint8")

    def produce(random):
        while not this.over:
            number, message = ledger.compose(os.getpid(), random, largest)
            queue.put((message, Counter(number) if random.random() < 0.02 else number))
            ledger.note_sent(number)
            while queue.qsize() > BACKLOG and not this.over:
                time.sleep(0.0002)

    def borrow(random, stack, timeout):
        message, enclosed = stack.enter_context(queue.borrow(timeout, random.choice([1, 2, 5])))
        number, _ = unseal(message)
        require(enclosed == number, f"torn: job {number} encloses {enclosed}")
        require(not done.load(number), f"doubled: job {number}")
        return number

    def work_once(random):
        with ExitStack() as stack:
            numbers = [borrow(random, stack, None)]
            with suppress(Empty, Closed):
                for _ in range(random.choice([0] * 20 + [3, 50])):
                    numbers.append(borrow(random, stack, 0))
            if random.random() < 0.01:
                time.sleep(0.002)
            if random.random() < 0.1 and not this.over:
                raise KeyError
            for number in numbers:
                begun.store(number, 1)
        for number in numbers:
            require(not done.exchange(number, 1), f"doubled: job {number}")

    def work(random):
        with suppress(Closed):
            while True:
                with suppress(KeyError):
                    work_once(random)
                this.operations.increment()

    def tidy(random):
        while not this.over:
            queue.dead_letters.requeue()
            sweep.sweep() if random.random() < 0.1 else time.sleep(0.0005)

    workers = dict.fromkeys(["worker 1", "worker 2"], work)
    this.rage({"producer": produce, "janitor": tidy} | workers, False)
    this.over.set()
    this.join("producer", "janitor")
    this.wait_until(lambda: not queue._fill().borrowed and queue.empty(), "the jobs")
    queue.dead_letters.requeue()
    queue.shutdown()
    this.join(*workers)
    require(not queue.dead_letters, "a dead letter came too late")
    for number in begun.array.nonzero()[0].tolist():
        ledger.note_arrival(number)
    ledger.audit(0, "job")
    require_nothing_spare(queue)
