import asyncio
import errno
import itertools
import os
import threading
import time

import numpy as np
import pytest
from event_loops import each_loop, run_on
from seccomp import refuse_futex_waitv
from support import PATIENCE, die, python_command

from atomics import (
    AbortFlag,
    AtomicArray,
    Event,
    Lock,
    OwnerDied,
    PeerLost,
    Queue,
    Ring,
    Semaphore,
)


async def await_a_thousand():
    """Half wait on words of their own, and half compete for one queue."""
    cells, q, flag = AtomicArray(500), Queue(), AbortFlag()
    before = len(os.listdir("/proc/self/task"))
    waits = [asyncio.create_task(cells.wait_async(i, 0, abort=flag)) for i in range(500)]
    gets = [asyncio.create_task(q.get_async()) for _ in range(500)]
    await asyncio.sleep(0.1)
    assert not any(task.done() for task in waits + gets)
    assert len(os.listdir("/proc/self/task")) - before <= 16
    for i in range(500):
        cells.store(i, 1)
        cells.notify(i)
    q.put_many(range(500))
    assert await asyncio.gather(*waits) == ["ok"] * 500
    assert sorted(await asyncio.gather(*gets)) == list(range(500))


@each_loop
@pytest.mark.parametrize(
    "refused",
    [False, pytest.param(True, marks=pytest.mark.needs("seccomp"))],
    ids=["futex_waitv", "refused"],
)
def test_a_thousand_pending_awaits_use_few_threads(processes, no_rechecks, loop, refused):
    pytest.importorskip(loop)

    def main():
        if refused:
            refuse_futex_waitv(errno.ENOSYS)
        run_on(loop, await_a_thousand)

    processes.join(processes.start(main))


def test_more_words_than_the_threads_can_sleep_on(no_rechecks):

    async def main():
        cells = AtomicArray(3000, "int32")
        waits = [asyncio.create_task(cells.wait_async(i, 0)) for i in range(len(cells))]
        await asyncio.sleep(0.1)
        assert sum(thread.name == "atomics-watcher" for thread in threading.enumerate()) <= 16
        for i in reversed(range(len(cells))):
            cells.store(i, 1)
            cells.notify(i)
        assert set(await asyncio.gather(*waits)) <= {"ok", "not-equal"}

    asyncio.run(main())


@each_loop
def test_async_for_over_a_queue_and_a_ring_fed_by_another_process(processes, loop):
    q, ring = Queue(4), Ring(capacity_bytes=512)

    async def produce():
        with ring.producer() as tx:
            for number in range(300):
                await q.put_async(number)
                await (tx.put_array_async([number]) if number % 2 else tx.put_async(b"\1"))
        q.shutdown()

    async def collect(stream, convert):
        return [convert(message) async for message in stream]

    async def consume():
        with ring.consumer() as rx:
            return await asyncio.gather(collect(q, int), collect(rx, sum))

    processes.start(lambda: asyncio.run(produce()))
    assert run_on(loop, consume) == [list(range(300)), [n if n % 2 else 1 for n in range(300)]]
    processes.join()


@each_loop
@pytest.mark.parametrize(("make", "most"), [(Lock, 1), (lambda: Semaphore(3), 3)])
def test_async_with_admits_no_more_than_it_should(no_rechecks, loop, make, most):
    lock, inside, crowds = make(), set(), []

    async def visit(number):
        async with lock:
            inside.add(number)
            await asyncio.sleep(0.002)
            crowds.append(len(inside))
            inside.remove(number)

    async def main():
        await asyncio.gather(*map(visit, range(12)))

    run_on(loop, main)
    assert (len(crowds), max(crowds), lock.locked()) == (12, most, False)


@each_loop
def test_a_storm_of_cancellations_loses_no_message(processes, loop):
    q, count = Queue(capacity_bytes=1024), 400

    def produce():
        for number in range(count):
            q.put((number, bytes(number * 7 % 700)))
            time.sleep(0.0003)

    async def consume():
        received, cancelled = [], 0
        for turns in itertools.cycle(range(1, 9)):
            task = asyncio.create_task(q.get_async())
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            try:
                received.append((await task)[0])
            except asyncio.CancelledError:
                cancelled += 1
            if received[-1:] == [count - 1]:
                return received, cancelled

    processes.start(produce)
    received, cancelled = run_on(loop, consume)
    assert received == list(range(count)) and cancelled
    processes.join()


def test_an_awaited_put_sends_the_array_as_it_was():
    async def main():
        q, array = Queue(1), np.zeros(3)
        q.put(None)
        put = asyncio.create_task(q.put_async(array))
        await asyncio.sleep(0.005)
        array += 1
        q.get()
        await put
        assert not q.get().any()

    asyncio.run(main())


@each_loop
def test_a_stream_that_never_waits_lets_other_tasks_run(loop):
    q = Queue()
    q.put_many(range(20_000))
    q.shutdown()

    async def main():
        seen = []
        asyncio.get_running_loop().call_later(0.002, lambda: seen.append(q.qsize()))
        async for _ in q:
            pass
        assert seen and seen[0] > 0

    run_on(loop, main)


def test_a_long_batch_that_never_waits_lets_other_tasks_run():
    q = Queue()

    async def main():
        seen = []
        asyncio.get_running_loop().call_later(0.002, lambda: seen.append(q.qsize()))
        await q.put_many_async(range(100_000))
        assert seen and seen[0] < 100_000

    asyncio.run(main())


def test_awaits_learn_of_a_death(processes):
    lock, ring, ready, go = Lock(), Ring(), Event(), Event()

    def hold():
        with lock, ring.producer():
            ready.set()
            go.wait()
            die()

    async def main():
        with ring.consumer() as rx:
            asyncio.get_running_loop().call_later(0.01, go.set)
            waits = lock.acquire_async(timeout=PATIENCE), rx.get_async(PATIENCE)
            errors = await asyncio.gather(*waits, return_exceptions=True)
        assert list(map(type, errors)) == [OwnerDied, PeerLost]
        async with lock.recover_async() as owner_died:
            assert owner_died

    processes.start(hold)
    ready.wait()
    asyncio.run(main())


def test_loops_in_several_threads_share_the_mechanism(no_rechecks):
    there, back = Queue(), Queue()

    async def echo():
        async for message in there:
            await back.put_async(message)

    async def main():
        for number in range(200):
            await there.put_async(number)
            assert await back.get_async() == number

    thread = threading.Thread(target=asyncio.run, args=(echo(),))
    thread.start()
    try:
        asyncio.run(main())
    finally:
        there.shutdown()
        thread.join()


def test_closing_a_handle_ends_its_await():
    async def main():
        with Queue() as q:
            get = asyncio.create_task(q.get_async())
            await asyncio.sleep(0.005)
        with pytest.raises(ValueError, match="closed"):
            await get

    asyncio.run(main())


def test_the_interpreter_exits_promptly_after_cancelled_and_abandoned_awaits(processes):
    source = """
        import asyncio, contextlib, atomics

        q = atomics.Queue()

        async def main():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(q.get_async(), 0.01)
            q.put("kept")
            message = await q.get_async()
            asyncio.create_task(q.get_async())
            await asyncio.sleep(0.01)
            print(message, flush=True)

        asyncio.run(main())
    """
    program = processes.popen(python_command(source))
    assert program.stdout.readline() == "kept\n"
    assert program.communicate(timeout=1.5) == ("", "")
    assert program.returncode == 0
