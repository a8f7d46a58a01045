"""Three processes change two plain numbers, which are equal whenever the lock is free."""

from atomics import Counter, Lock, OwnerDied, SharedArray

from .round import require


def play(this):
    lock, pair = Lock(), SharedArray(2, "int64").array
    condemned, repairs = Counter(), Counter()

    def change(random):
        first, second = pair
        require(first == second, "the lock let in a second holder, or hid a death")
        pair[0] = first + 1
        sum(range(random.randrange(200)))
        pair[1] = second + 1
        this.operations.increment()

    def hold(random):
        while not this.over:
            repaired = repairs.value
            try:
                with lock:
                    change(random)
            except OwnerDied:
                require(condemned > repaired, "false OwnerDied")
                with lock.recover() as owner_died:
                    if owner_died:
                        require(repairs.increment() <= condemned, "false OwnerDied")
                        pair[1] = pair[0]
                    change(random)

    cast = dict.fromkeys(["holder 1", "holder 2", "holder 3"], hold)
    this.rage(cast, True, lambda role: condemned.increment())
    this.over.set()
    this.join(*cast)
    uncounted = pair[0] - this.operations.value  # a death may come between change and count
    require(0 <= uncounted <= this.kills.value, f"{uncounted} updates are unaccounted for")
