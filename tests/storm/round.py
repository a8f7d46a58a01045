"""One round: starting actors, striking them, and noticing hangs, faults and leaks."""

import ctypes
import gc
import math
import multiprocessing
import os
import random
import signal
import time
import traceback
from contextlib import contextmanager, suppress

from support import shm_files

from atomics import AbortFlag, Counter
from atomics._memory import sweep

# No progress for this long is a hang. It leaves room for a loaded machine.
HANG_SECONDS = 10
FORK = multiprocessing.get_context("fork")

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


class Fault(Exception):
    """The library has broken a promise."""


def require(condition, complaint):
    if not condition:
        raise Fault(complaint)


def describe(error):
    if isinstance(error, Fault):
        return str(error)
    return "".join(traceback.format_exception(error, limit=-2))


class Round:
    """An actor is a function that takes a random generator, and runs until `over` is set."""

    def __init__(self, kills, seed):
        self.random = random.Random(seed)
        self.fault, self.over = AbortFlag(), AbortFlag()
        self.operations, self.kills, self.stops = Counter(), Counter(), Counter()
        self.kills_wanted = kills
        self.patience = HANG_SECONDS
        self._actors = {}

    @property
    def raging(self):
        return self.kills < self.kills_wanted

    @contextmanager
    def blaming(self, role):
        """Note a fault at once, before its unwinding gives the others something to complain of."""
        try:
            yield
        except BaseException as error:
            self.fault.set(f"{role}: {describe(error)}")
            raise

    def fork(self, role, actor, *args):
        def act(seed):
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            with suppress(BaseException), self.blaming(role):
                actor(random.Random(seed), *args)

        process = FORK.Process(target=act, args=(self.random.getrandbits(64),))
        process.start()
        return process

    def start(self, role, actor):
        self._actors[role] = self.fork(role, actor)

    def pause(self):
        time.sleep(self.random.random() ** 2 * 0.004)

    def strike(self, pid, condemn=lambda: None):
        """Perhaps freeze it for a while, which must not look like death; then kill it."""
        self.pause()
        if self.random.random() < 0.4:
            os.kill(pid, signal.SIGSTOP)
            self.stops += 1
            self.pause()
            if self.random.random() < 0.8:
                os.kill(pid, signal.SIGCONT)
                self.pause()
        condemn()
        os.kill(pid, signal.SIGKILL)
        self.kills += 1

    def kill(self, role, condemn=lambda: None):
        self.strike(self._actors[role].pid, condemn)
        self.join(role, exitcode=-signal.SIGKILL)

    def wait_until(self, condition, what):
        deadline = time.monotonic() + self.patience
        while not condition() and not self.fault:
            if time.monotonic() > deadline:
                self.fault.set(f"hang: waited {self.patience} s for {what}")
            time.sleep(0.0005)
        require(not self.fault, self.fault.reason)

    def expect_progress(self, operations=10):
        target = self.operations.value + operations
        self.wait_until(lambda: self.operations.value >= target, "progress")

    def rage(self, cast, survivors_go_on, condemn=lambda role: None):
        """Start the cast, a dict of role to actor, and kill and replace them."""
        for role, actor in cast.items():
            self.start(role, actor)
        while self.raging:
            if self.random.random() < 0.8:  # else the newcomer may be hit as it starts
                self.expect_progress()
            role = self.random.choice(list(cast))
            self.kill(role, lambda role=role: condemn(role))
            if survivors_go_on and self.random.random() < 0.2:  # a successor could hide a hang
                self.expect_progress()
            self.start(role, cast[role])
        self.expect_progress()

    def join(self, *roles, exitcode=0):
        for role in roles:
            actor = self._actors[role]
            self.wait_until(lambda actor=actor: actor.exitcode is not None, f"{role} to end")
            require(actor.exitcode == exitcode, f"{role} ended with status {actor.exitcode}")

    def clear_away(self):
        while self._actors:
            _, actor = self._actors.popitem()
            actor.kill()
            actor.join()


def _direct(random, scene, this):
    before = shm_files()
    try:
        scene(this)
    finally:
        this.clear_away()
    gc.collect()
    sweep.sweep()  # as the next program to start would
    leaked = shm_files() - before
    require(not leaked, f"leaked: {sorted(leaked)}")
    require(not multiprocessing.active_children(), "processes were left running")


def play_round(scene, kills, seed):
    """In a process of its own, so that even a hang in directing the round is only a fault."""
    this = Round(kills, seed)
    director = this.fork("director", _direct, scene, this)
    deadline, seen = math.inf, None
    while director.exitcode is None and not this.fault:
        if this.kills != seen:
            deadline, seen = time.monotonic() + 5 * this.patience, this.kills.value
        if time.monotonic() > deadline:
            this.fault.set("hang: the round does not end")
        director.join(0.05)
    director.join(1)  # after a fault, to clear up
    director.kill()
    director.join()
    require(not this.fault, this.fault.reason)
    require(director.exitcode == 0, f"the director ended with status {director.exitcode}")
    return {key: getattr(this, key).value for key in ("kills", "stops", "operations")}
