"""Who owns a semaphore's permits, and what becomes of those of the dead."""

import asyncio
import os
import pickle
import random
import signal
import struct
import time
from contextlib import AsyncExitStack, ExitStack

import pytest
from support import PATIENCE, die, eventually, run_python, wait_until_asleep

from atomics import Corrupt, Counter, Semaphore


def hold(semaphore):
    with semaphore:
        signal.pause()


def hold_awaited(semaphore):
    async def main():
        async with semaphore:
            signal.pause()

    asyncio.run(main())


def take_all(semaphore):
    return sum(1 for _ in iter(lambda: semaphore.acquire(False), False))


@pytest.mark.parametrize("holding", [hold, hold_awaited])
def test_a_sleeper_gets_the_permit_of_a_killed_holder(processes, holding):
    semaphore = Semaphore()
    holder = processes.start(holding, semaphore)
    eventually(semaphore.locked)
    waiter = processes.start(semaphore.__enter__)
    wait_until_asleep(waiter.pid)
    holder.kill()
    start = time.monotonic()
    processes.join(waiter)
    assert time.monotonic() - start < 2
    assert semaphore.get_value() == take_all(semaphore) == 1


def test_a_stopped_holder_keeps_its_permit(processes):
    semaphore = Semaphore()
    holder = processes.start(hold, semaphore)
    eventually(semaphore.locked)
    os.kill(holder.pid, signal.SIGSTOP)
    assert not semaphore.acquire(timeout=0.3)


def test_permits_come_back_across_a_restart(processes, name):
    Semaphore(3, name=name).close()
    for _ in range(3):
        processes.join(
            processes.start(lambda: Semaphore(name=name).__enter__() and die()), exitcode=-9
        )
    program = (
        "import atomics, sys; s = atomics.Semaphore(3, name=sys.argv[1])\nwith s, s, s: print(1)"
    )
    assert run_python(program, name) == "1\n"


def test_kills_at_random_instants_neither_lose_nor_make_permits(processes):
    semaphore, started, chance = Semaphore(2), Counter(), random.Random(0)

    def churn():
        started.increment()
        while True:
            with semaphore:
                pass

    for number in range(1, 121):
        worker = processes.start(churn)
        assert started.wait_at_least(number, PATIENCE)
        time.sleep(chance.random() / 2000)
        processes.kill(worker)
        assert semaphore.get_value() == 2
    assert take_all(semaphore) == 2


@pytest.mark.parametrize("handles", [1, 3000])
def test_thousands_of_permits_come_back(processes, handles):
    semaphore = Semaphore(3000)

    def hold_all():
        copies = [pickle.loads(pickle.dumps(semaphore)) for _ in range(handles)]
        with ExitStack() as stack:
            for number in range(3000):
                stack.enter_context(copies[number % handles])
            assert semaphore.locked()
            die()

    processes.join(processes.start(hold_all), exitcode=-9)
    assert take_all(semaphore) == 3000


def test_a_full_table_of_holders_makes_the_next_wait():
    semaphore = Semaphore(1024)
    semaphore.release()
    *copies, last = [pickle.loads(pickle.dumps(semaphore)) for _ in range(1025)]

    async def main():
        async with AsyncExitStack() as stack:
            for copy in copies:
                await stack.enter_async_context(copy)
            entering = asyncio.create_task(last.__aenter__())
            await asyncio.sleep(0.01)
            assert not entering.done()
        assert await entering

    asyncio.run(main())
    assert semaphore.get_value() == 1024


def test_a_forked_child_leaves_the_parents_permit_alone():
    semaphore = Semaphore()
    with semaphore:
        if pid := os.fork():
            os.waitpid(pid, 0)
            assert semaphore.locked()
    if not pid:
        os._exit(0)
    assert semaphore.get_value() == 1


def test_a_block_can_end_what_acquire_began():
    semaphore = Semaphore()
    with ExitStack() as stack:
        assert semaphore.acquire(timeout=1)
        stack.push(semaphore)
    assert semaphore.get_value() == 1


def test_a_block_returns_its_permit_after_close():
    semaphore = Semaphore()
    with (other := pickle.loads(pickle.dumps(semaphore))):
        other.close()
        assert semaphore.locked()
    assert semaphore.get_value() == 1


@pytest.mark.parametrize("value", [0, 2**40, 2**63])
def test_any_first_value(value):
    semaphore = Semaphore(value)
    semaphore.release()
    with semaphore:
        assert semaphore.get_value() == value
    assert semaphore.get_value() == value + 1


def test_a_count_below_zero_is_corrupt():
    semaphore = Semaphore()
    struct.pack_into("<q", semaphore._memory, 16, -2 << 24)
    for call in semaphore.acquire, semaphore.__enter__, semaphore.get_value:
        with pytest.raises(Corrupt, match="count of permits"):
            call()
