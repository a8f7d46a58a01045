"""Two producers and two consumers. Some messages outgrow the ring; some hold a shared object."""

import os

from atomics import Counter, Queue

from .ledger import Ledger, unseal
from .round import require


def play(this):
    capacity = this.random.choice([4096, 1 << 19])
    queue, ledger = Queue(this.random.choice([0, 3]), capacity_bytes=capacity), Ledger()
    consumers_killed = Counter()

    def produce(random):
        while not this.over:
            number, message = ledger.compose(os.getpid(), random, capacity * 6 // 10)
            queue.put((message, Counter(number) if random.random() < 0.02 else number))
            ledger.note_sent(number)

    def consume(random):
        latest = {}
        for message, enclosed in queue:
            number, sender = unseal(message)
            ledger.note_arrival(number)
            require(enclosed == number, f"torn: message {number} encloses {enclosed}")
            require(number > latest.get(sender, -1), f"out of order: message {number}")
            latest[sender] = number
            this.operations.increment()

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
