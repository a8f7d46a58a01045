"""What has to hold in every setting, for every kind and call of tests/cases/."""

import asyncio
import gc
import glob
import os
import pickle
import signal
import time
from contextlib import ExitStack
from functools import partial
from multiprocessing import Pipe

import pytest
from cases import gather
from kinds import KINDS, marked, one_of_each
from support import FOLDER, PATIENCE, die, eventually, shm_files

import atomics
import atomics.multiprocessing as mp
from atomics import Atomic, Counter, Event, Queue
from atomics._memory import overflow, sweep
from atomics._wait import drivers

from . import STRANGER, host
from .host import finish, settle, soon, start, together

CALLS, CLAIMS = gather("CALLS"), gather("CLAIMS")


def left_behind():
    def is_ours(name):
        path = FOLDER / name.partition("/")[0]
        return path.exists() and path.lstat().st_uid != STRANGER

    return [*filter(is_ours, shm_files()), *glob.glob(f"{overflow.new_prefix()}*")]


def lifetime(setting):
    """An object lasts exactly as long as someone holds it."""
    objects = {label: kind.make(name=label, persist=False) for label, kind in KINDS.items()}
    held, done = Event(), Event()

    def hold():
        settle(setting)
        for label, shared in objects.items():
            KINDS[label].mark(shared)
        assert pickle.loads(pickle.dumps(held)).set() is None
        assert done.wait(PATIENCE)

    child = start(hold)
    assert held.wait(PATIENCE)
    for label in KINDS:
        objects.pop(label).close()
    sweep.sweep()
    objects = {label: getattr(atomics, label).open(label) for label in KINDS}
    assert marked(objects) == set(KINDS)
    done.set()
    finish(child)
    for shared in held, done, *objects.values():
        shared.close()
    gc.collect()
    assert not left_behind()


def exclusion(setting):
    """No update is lost between processes, or between the threads, tasks or greenlets of each."""
    guards = [each for each in one_of_each().values() if hasattr(each, "acquire")]
    total, processes, waiters = Atomic(), 2, 10

    def add(guard):
        with guard:
            seen = total.load()
            time.sleep(0.0005)
            total.store(seen + 1)

    async def add_async(guard):
        async with guard:
            seen = total.load()
            await asyncio.sleep(0.0005)
            total.store(seen + 1)

    def work(guard):
        settle(setting)
        together(setting, *[(partial(add, guard), partial(add_async, guard))] * waiters)

    for guard in guards:
        for child in [start(work, guard) for _ in range(processes)]:
            finish(child)
    assert guards and total.load() == len(guards) * processes * waiters


def deaths(setting):
    """What a process has claimed is its own while it lives, and free once it is killed."""
    objects, step = {label: KINDS[label].make() for label in CLAIMS}, Counter()

    def hold(becomes_worker):
        becomes_worker and settle(setting)
        _claims = [CLAIMS[label].take(shared) for label, shared in objects.items()]
        step.increment()
        signal.pause()

    def watch(becomes_worker):
        becomes_worker and settle(setting)
        assert all(CLAIMS[label].is_taken(shared) for label, shared in objects.items())
        step.increment()
        for label, shared in objects.items():
            eventually(lambda label=label, shared=shared: not CLAIMS[label].is_taken(shared))

    for victim_is_worker in True, False:
        step.reset()
        victim = start(hold, victim_is_worker)
        assert step.wait_at_least(1, PATIENCE)
        sweep.sweep()
        watcher = start(watch, not victim_is_worker)
        assert step.wait_at_least(2, PATIENCE)
        victim.kill()
        finish(victim, -signal.SIGKILL)
        sweep.sweep()
        finish(watcher)


def blocking_calls(setting):
    """While one thread, task or greenlet waits, another can run and wake it."""
    drivers.RECHECK_SECONDS = 1000.0  # A lost wake-up is then a hang.
    blocked = {label: make() for label, make in CALLS.items()}
    asyncio.run(asyncio.to_thread(int))  # This imports what the waiters need.
    settle(setting)
    for label, call in blocked.items():
        result, _ = together(setting, (call.call, call.call_async), soon(call.unblock))
        assert result == call.result, label


def backlog(setting):
    """A queue grows past the memory that there is, in either direction."""
    count, frame = 70, bytes(1 << 20)
    down, up, inside = Queue(), Queue(), Counter(7)
    sent = Event()

    def fill(queue, extra):
        for number in range(count):
            queue.put((number, frame, extra()))
            host.charge(setting)

    def drain(queue):
        for number in range(count):
            if number % 20 == 0:
                with pytest.raises(KeyError), queue.borrow(PATIENCE):
                    raise KeyError
            got, data, counter = queue.get(timeout=PATIENCE)
            assert (got, data == frame, counter) == (number, True, 7)
            host.charge(setting)

    def work():
        settle(setting)
        drain(down)
        fill(up, partial(Counter, 7))
        up.put(inside)
        sent.set()

    fill(down, lambda: inside)
    child = start(work)
    assert sent.wait(PATIENCE)
    finish(child)
    drain(up)
    assert up.get_nowait() == 7
    if setting.control_group:
        with pytest.raises(OSError, match="memory limit is 67108864 bytes"):
            atomics.SharedArray(100 << 20, "u1")
    for shared in down, up, inside, sent:
        shared.close()
    assert not left_behind()


def jobs(setting):
    """What a killed worker has borrowed comes back, and at last becomes a dead letter."""
    queue, count = Queue(), 40  # These are more than a queue has slots for at first.
    inside = Counter(7)

    def work():
        settle(setting)
        blocks = [queue.borrow(PATIENCE, max_deliveries=2) for _ in range(count)]
        assert [block.__enter__()[0] for block in blocks] == [*range(count)]
        die()

    def requeue():
        settle(setting)
        assert queue.dead_letters.requeue() == count

    queue.put_many((number, bytes(50_000), inside) for number in range(count))
    for _ in range(2):
        finish(start(work), -signal.SIGKILL)
    finish(start(requeue))
    assert [(job[0], job[2]) for job in queue.get_many(99, 0)] == [(n, 7) for n in range(count)]
    queue.close()
    inside.close()
    assert not left_behind()


def dicts(setting):
    """A dict grows in either direction as far as there is room, and its calls by key exclude."""
    shared, frame, waiters = atomics.AtomicDict(), bytes(1 << 20), 10

    def slowly(number=0):
        time.sleep(0.0005)
        return number + 1

    async def slowly_async(number=0):
        await asyncio.sleep(0.0005)
        return number + 1

    def update():
        shared.get_or_compute("once", lambda: slowly(shared.increment("computed")))
        shared.modify("modified", slowly, 0)
        with shared.lock("locked"):
            shared.set("locked", slowly(shared.get("locked", 0)))

    async def update_async():
        await shared.get_or_compute_async(
            "once", lambda: slowly_async(shared.increment("computed"))
        )
        await shared.modify_async("modified", slowly_async, 0)
        async with shared.lock_async("locked"):
            shared.set("locked", await slowly_async(shared.get("locked", 0)))

    def work(index):
        settle(setting)
        assert shared["frame"] == frame
        together(setting, *[(update, update_async)] * waiters)
        with ExitStack() as locks:  # These are more than a dict has slots for at first.
            for key in range(300):
                locks.enter_context(shared.lock((index, key)))
                shared.set((index, key), frame[:10_000])

    shared.set("frame", frame)
    for child in [start(work, index) for index in range(2)]:
        finish(child)
    assert [shared[key] for key in ("computed", "modified", "locked")] == [1, *[2 * waiters] * 2]
    assert len(shared) == 605
    if setting.control_group:
        with pytest.raises(OSError, match="memory limit is 67108864 bytes"):
            for key in range(64):
                host.charge(setting)
                shared.set(key, frame)
    shared.close()
    assert not left_behind()


def _mark(label, shared):
    KINDS[label].mark(shared)
    return Counter(7), bytes(1 << 20)


def pools(setting):
    """Workers use what they are sent and are replaced, and waiting for them holds up nobody."""
    objects = one_of_each()
    with atomics.ProcessPool(2, "fork", settle, [setting]) as pool:
        assert isinstance(pool.submit(die).exception(PATIENCE), atomics.WorkerDied)
        late = one_of_each()  # No worker has inherited these.
        for each in objects, late:
            for result in pool.map(_mark, each, each.values(), timeout=PATIENCE):
                assert result == (7, bytes(1 << 20))
            assert marked(each) == set(KINDS)
        go = Event()
        waits = (lambda: pool.submit(go.wait).result(), partial(pool.run, go.wait))
        assert together(setting, waits, soon(go.set))[0]
    with atomics.ProcessPool(1) as pool:
        first = (lambda: pool.submit(os.getpid).result(), partial(pool.run, os.getpid))
        assert len(set(together(setting, *[first] * 5))) == 1
    with mp.get_context("fork").Pool(2, settle, [setting]) as pool:
        for call in pool.map, pool.imap:
            wait = partial(lambda call, go: list(call(Event.wait, [go])), call, go := Event())
            waits = wait, partial(asyncio.to_thread, wait)
            assert together(setting, waits, soon(go.set))[0] == [True]


PROMISES = [lifetime, exclusion, deaths, blocking_calls, backlog, jobs, dicts, pools]


def check_all(setting):
    stranger, outcomes = None, {}
    if setting.has_stranger:
        ready, outlet = Pipe(duplex=False)
        stranger = start(host.be_a_stranger, overflow.new_prefix(), outlet)
        assert ready.poll(PATIENCE)
    for promise in PROMISES:
        host.charge(setting)
        outcome = host.outcome_of(promise, setting)
        sweep.sweep()
        if stranger is not None and not stranger.is_alive():
            outcome = outcome or "another user could read our files"
        left = left_behind()
        outcomes[promise.__name__] = outcome or (f"it left {left}" if left else None)
    if stranger is not None:
        stranger.kill()
    return outcomes
