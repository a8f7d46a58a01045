"""Three processes create, name, send, unlink and sweep objects."""

import pickle
import uuid

from atomics import Counter, Queue, SharedList
from atomics._memory import sweep

from .round import require

INITIAL = 1 << 40


def play(this):
    name, kept = f"storm-{uuid.uuid4().hex}", Counter(INITIAL)

    def share_a_name(random):
        with Counter(INITIAL, name=name) as counter:
            require(counter.increment() > INITIAL, "a half-made object was seen")
            if random.random() < 0.5:
                counter.unlink()

    def share_a_transient_name(random):
        with Counter(INITIAL, name=name + "-transient", persist=False) as counter:
            mine = counter.increment()
            with Counter.open(counter.name) as again:
                require(INITIAL < mine <= again.value, "a held name expired")

    def keep_by_a_pickle(random):
        value = random.getrandbits(60)
        reference = pickle.dumps(Counter(value))
        require(pickle.loads(reference) == value, "a pickle led to other memory")

    def keep_by_a_queue(random):
        with Queue(capacity_bytes=4096) as queue:
            queue.put_many([Counter(1), kept, Counter(3)])
            require(queue.get() == 1 and queue.get() == INITIAL, "a message led to other memory")

    def share_a_list(random):
        with SharedList(range(3000), name=name + "-list", persist=False) as items:
            require((len(items), items[-1]) == (3000, 2999), "a half-made object was seen")

    def clean(random):
        sweep.sweep()

    def create(random):
        deeds = [share_a_name, share_a_transient_name, share_a_list, clean]
        deeds += keep_by_a_pickle, keep_by_a_queue
        while not this.over:
            random.choice(deeds)(random)
            this.operations.increment()

    cast = dict.fromkeys(["creator 1", "creator 2", "creator 3"], create)
    try:
        this.rage(cast, True)
        this.over.set()
        this.join(*cast)
    finally:
        this.clear_away()
        Counter(name=name).unlink()
