"""Three processes fill a dict that is cleared now and then, and lock, modify and compute by key."""

from contextlib import ExitStack

from atomics import AtomicArray, AtomicDict, Counter

from .round import require

WRITERS, KEYS, ENTRIES = 3, 4, 3000


def play(this):
    kept, cleared = AtomicDict(), AtomicDict()
    inside, modified, stored = AtomicArray(KEYS), Counter(), AtomicArray(WRITERS)

    def lock(random):
        with ExitStack() as held:
            for _ in range(random.choice([0] * 50 + [300])):  # These need further tables.
                held.enter_context(cleared.lock(random.getrandbits(64)))
            with kept.lock(key := random.randrange(KEYS)) as owner_died:
                mark = random.getrandbits(60) + 1
                require(not inside.exchange(key, mark) or owner_died, "two processes held one key")
                kept.modify("pair", lambda pair: (pair[0] + 1, pair[1] - 1), (0, 0))
                modified.increment()
                require(inside.exchange(key, 0) == mark, "two processes held one key")

    def grow(random, index):
        if (number := stored.load(index)) < this.kills.value * 200:
            kept.set((index, number), number)
            stored.store(index, number + 1)
        if count := stored.load(other := random.randrange(WRITERS)):
            number = random.randrange(count)
            require(kept.get((other, number)) == number, "an entry was lost as the dict grew")
        key = random.randrange(ENTRIES)
        value = key.to_bytes(4) * (key % 1000)
        require(cleared.get_or_compute(key, lambda: value) == value, "a computed value is wrong")
        if random.random() < 0.002:
            cleared.clear()

    def actor(index):
        def act(random):
            while not this.over:
                lock(random)
                grow(random, index)
                this.operations.increment()

        return act

    cast = {f"writer {index}": actor(index) for index in range(WRITERS)}
    this.rage(cast, True)
    this.over.set()
    this.join(*cast)
    require(0 <= kept["pair"][0] - modified.value <= this.kills.value, "an update was lost")
    entries = {(index, n): n for index in range(WRITERS) for n in range(stored.load(index))}
    found = kept.copy()
    require(entries.items() <= found.items() and len(found) == len(kept), "entries were lost")
    cleared.clear()
    require(not cleared._view.extents, "an empty dict keeps its memory")
