"""Two players wake each other in turn, with no timeout, so one stranded sleeper stops the game."""

from contextlib import suppress
from functools import partial

from atomics import Aborted, Atomic, Counter, Event, Semaphore

from .round import require


def _by_cell(over):
    turn = Atomic(0)

    def turns(side):
        while True:
            while (seen := turn.load()) % 2 != side:
                turn.wait(seen, abort=over)
            require(turn.fetch_add(1) == seen, "a player went out of turn")
            sum(range(seen % 2000))  # time in which to die owing the wake-up
            turn.notify()
            yield

    return turns


def _by_counter(over):
    turn = Counter()

    def turns(side):
        while True:
            seen = turn.value
            mine = seen + (seen % 2 != side)
            turn.wait_at_least(mine, abort=over)
            require(next(turn) == mine, "a player woke too soon")
            yield

    return turns


def _by_event(over):
    events = Event(), Event()

    def turns(side):
        while True:
            events[1 - side].set()  # first, as a predecessor may have died with the turn
            events[side].wait(abort=over)
            events[side].clear()
            yield

    return turns


def _by_semaphore(over):
    permits = Semaphore(0), Semaphore(0)

    def turns(side):
        while True:
            if permits[1 - side].locked():
                permits[1 - side].release()
            permits[side].acquire(abort=over)
            yield

    return turns


def play(this):
    turns = this.random.choice([_by_cell, _by_counter, _by_event, _by_semaphore])(this.over)

    def player(side, random):
        with suppress(Aborted):
            for _ in turns(side):
                this.operations.increment()
                this.over.check()

    cast = {f"player {side}": partial(player, side) for side in (0, 1)}
    this.rage(cast, False)
    this.over.set()
    this.join(*cast)
