"""One producer and one consumer, each followed by a successor."""

from atomics import Closed, Counter, PeerLost, Ring

from .ledger import Ledger, unseal
from .round import require

CAPACITIES = [512, 4096, 1 << 19]


def claim_in_python(ring, role, random=None):
    return getattr(ring, role)()


def play(this):
    play_on(Ring(capacity_bytes=this.random.choice(CAPACITIES)), this, claim_in_python)


def play_on(ring, this, claim):
    ledger = Ledger()
    largest = min(ring.max_message - 20, 200_000)
    borrows = this.random.random() < 0.5  # then even a killed consumer loses nothing
    # The nth holder of a role starts once n have been condemned.
    condemned = {"producer": Counter(), "consumer": Counter()}
    latest_consumer = Counter()

    def send(tx, message, random):
        if random.random() < 0.5:
            return tx.put(message)
        with tx.reserve(len(message)) as view:
            view[:] = message

    def produce(random):
        generation = condemned["producer"].value
        with claim(ring, "producer", random) as tx, this.blaming("producer"):
            while not this.over:
                number, message = ledger.compose(generation, random, largest)
                consumer = latest_consumer.value
                try:
                    send(tx, message, random)
                except PeerLost:
                    require(condemned["consumer"] > consumer, "false PeerLost")
                    tx.wait_for_peer()
                else:
                    ledger.note_sent(number)

    def receive(rx, is_first):
        if not borrows:
            number, sender = unseal(rx.get())
            ledger.note_arrival(number)
            return number, sender
        with rx.borrow() as view:
            number, sender = unseal(bytes(view))
            if not (is_first and ledger.arrivals(number)):  # left by a death inside this block
                ledger.note_arrival(number)
        return number, sender

    def consume(random):
        generation = condemned["consumer"].value
        last, producer, was_cut = -1, 0, True
        with claim(ring, "consumer", random) as rx, this.blaming("consumer"):
            latest_consumer.increment(generation - latest_consumer.value)
            while True:
                try:
                    number, sender = receive(rx, last < 0)
                except Closed:
                    return require(this.over, "false Closed")
                except PeerLost:
                    require(condemned["producer"] > producer, "false PeerLost")
                    was_cut = True
                    rx.wait_for_peer()
                    continue
                require(number > last, f"out of order: message {number} after {last}")
                require(sender == producer or was_cut, "a cut stream looked whole")
                last, producer, was_cut = number, sender, False
                this.operations.increment()

    cast = {"producer": produce, "consumer": consume}
    this.rage(cast, False, lambda role: condemned[role].increment())
    this.over.set()
    this.join(*cast)
    ledger.audit(0 if borrows else condemned["consumer"].value)
