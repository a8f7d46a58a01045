"""Four processes share two permits. None may be lost with the dead, and none may be made up."""

from functools import partial

from atomics import AtomicArray, Semaphore

from .round import require

PERMITS, HOLDERS = 2, 4


def play(this):
    semaphore, inside, condemned = Semaphore(PERMITS), AtomicArray(HOLDERS), AtomicArray(HOLDERS)
    roles = {f"holder {seat}": seat for seat in range(HOLDERS)}

    def hold(seat, random):
        inside.store(seat, 0)
        condemned.store(seat, 0)
        while not this.over:
            for _ in range(random.randrange(20)):  # Most kills are to land inside the library.
                with semaphore:
                    pass
            with semaphore:
                stay = random.getrandbits(62) + 1
                inside.store(seat, stay)
                # Those that are seen in one stay, before and after, were all inside in between.
                before, living, after = (
                    inside.snapshot(),
                    condemned.snapshot() == 0,
                    inside.snapshot(),
                )
                together = (before != 0) & (before == after) & living
                require(together.sum() <= PERMITS, "the semaphore let in too many")
                inside.store(seat, 0)
            this.operations.increment()

    cast = {role: partial(hold, seat) for role, seat in roles.items()}
    this.rage(cast, True, lambda role: condemned.store(roles[role], 1))
    this.over.set()
    this.join(*cast)
    require(semaphore.get_value() == PERMITS, f"permits were miscounted, as {semaphore}")
    taken = sum(semaphore.acquire(False) for _ in range(PERMITS + 1))
    require(taken == PERMITS, f"permits were miscounted, as {taken} could be taken")
