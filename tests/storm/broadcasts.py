"""A publisher, ordinary subscribers and latest ones, each followed by a successor."""

import numpy as np

from atomics import Broadcast, Closed, Counter, PeerLost, wait

from .round import require


def compose(sender, number, size):
    """Short messages are plain, which keeps the actors inside the library."""
    return sender, number, (np.full(size, number % 251, "uint8") if size else None)


def whole(message):
    sender, number, data = message
    require(data is None or (data == number % 251).all(), f"torn: message {number}")
    return sender, number


def play(this):
    channel = Broadcast(capacity_bytes=this.random.choice([1024, 4096, 1 << 20]))
    largest = channel.max_message - 384
    # The nth publisher starts once n have been condemned.
    condemned = Counter()

    def publish(random):
        sender, number = condemned.value, 0
        with channel.publisher() as tx, this.blaming("publisher"):
            while not this.over:
                size = random.choice([0, 0, largest, random.randrange(largest)])
                tx.put(compose(sender, number := number + 1, size))

    def receive(rx, random):
        if random.random() < 0.2:
            wait([rx])
        if rx.latest or random.random() < 0.5:
            return whole(rx.get())
        with rx.borrow() as message:
            return whole(message)

    def follow(rx, random):
        """Returns False at the end of the stream."""
        last, was_cut = None, False
        for _ in range(random.choice([3, 100, 10**9])):
            try:
                sender, number = receive(rx, random)
            except Closed:
                return require(this.over, "false Closed")
            except PeerLost:
                require(condemned > (last[0] if last and not rx.latest else 0), "false PeerLost")
                was_cut = True
                rx.wait_for_peer()
                continue
            if last and rx.latest:
                require((sender, number) > last, f"out of order: {sender, number} after {last}")
            elif last:
                due = last[1] + 1 if sender == last[0] else 1
                require(number == due, f"skipped: message {number} came in place of {due}")
                require(sender == last[0] or was_cut, "a cut stream looked whole")
            last, was_cut = (sender, number), False
            this.operations.increment()
        return True

    def subscribing(latest):
        def subscribe(random):
            goes_on = True
            while goes_on:
                with channel.subscriber(latest=latest) as rx, this.blaming("subscriber"):
                    goes_on = follow(rx, random)

        return subscribe

    cast = {"publisher": publish, "newest": subscribing(True)}
    cast |= {f"subscriber {index}": subscribing(False) for index in range(2)}
    this.rage(cast, False, lambda role: role == "publisher" and condemned.increment())
    this.over.set()
    this.join(*cast)
