"""Two producers and two consumers. They work in bursts, so that the queue keeps growing, shrinking
and overflowing to disk. Some messages hold a shared object."""

import glob
import os
import time

from support import FOLDER

from atomics import Counter, Queue
from atomics._channels.queue import growth
from atomics._memory import overflow, pins, sweep
from atomics._os.native import lib

from .ledger import Ledger, unseal
from .round import require

BACKLOG = 100


def overflow_now_and_then():
    """Half of the extents go to disk, as if shared memory were short. Only this round changes."""
    places = growth._choices
    growth._choices = lambda *args: sorted(places(*args), key=lambda _: os.urandom(1))


def require_nothing_spare(queue):
    """Even while the queue is held, a sweep has to find whatever the kills have left."""
    sweep.sweep()
    strays = [
        pin.filename
        for pin in pins.among(os.listdir(FOLDER), queue._id)
        if pin.target != overflow.TARGET
    ]
    require(not strays, f"leaked: {strays}")
    require(not (on_disk := glob.glob(f"{queue._overflow_stem}*")), f"leaked: {on_disk}")


def play(this):
    overflow_now_and_then()
    maxsize, capacity = this.random.choice([(0, None)] * 3 + [(3, None), (0, 4096), (0, 1 << 19)])
    queue, ledger = Queue(maxsize, capacity_bytes=capacity), Ledger()
    largest = this.random.choice([3000, 100_000, 400_000])
    consumers_killed = Counter()

    def produce(random):
        while not this.over:
            for _ in range(random.randrange(BACKLOG)):
                number, message = ledger.compose(os.getpid(), random, largest)
                queue.put((message, Counter(number) if random.random() < 0.02 else number))
                ledger.note_sent(number)
            low_water = random.choice([0, BACKLOG])
            while queue.qsize() > low_water and not this.over:
                time.sleep(0.0002)

    def consume(random):
        latest = {}
        for message, enclosed in queue:
            number, sender = unseal(message)
            ledger.note_arrival(number)
            require(enclosed == number, f"torn: message {number} encloses {enclosed}")
            require(number > latest.get(sender, -1), f"out of order: message {number}")
            latest[sender] = number
            this.operations.increment()
            if random.random() < 0.01:
                time.sleep(0.001)
            if random.random() < 0.1:  # A stream would otherwise keep its extent.
                queue._shrink(lib.AT_SHRINK_NOW)
            if random.random() < 0.003:  # It must take nothing that is still needed.
                sweep.sweep()

    producers = dict.fromkeys(["producer 1", "producer 2"], produce)
    consumers = dict.fromkeys(["consumer 1", "consumer 2"], consume)
    this.rage(
        producers | consumers, True, lambda role: consumers_killed.increment(role in consumers)
    )
    this.over.set()
    this.join(*producers)
    queue.shutdown()
    this.join(*consumers)
    ledger.audit(consumers_killed.value)
    require_nothing_spare(queue)
