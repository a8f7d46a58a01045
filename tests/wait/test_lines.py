"""Thousands of tasks on one object. Greenlets wait by the same code."""

import asyncio
import gc
import pickle
import queue

import pytest
from support import PATIENCE

from atomics import Aborted, AbortFlag, Condition, Counter, Event, Lock, Queue, RLock, Semaphore
from atomics._wait import watcher


def guarded(make):
    async def crowd(count):
        guard, order = make(), []

        async def enter(number):
            async with guard:
                order.append(number)
                await asyncio.sleep(0)

        await asyncio.gather(*map(enter, range(count)))
        return order

    return crowd


def queued(maxsize, late_side):
    async def crowd(count):
        jobs = Queue(maxsize)
        sides = {"put": jobs.put_async, "get": lambda _: jobs.get_async()}
        late = sides.pop(late_side)
        early = asyncio.gather(*map(*sides.values(), range(count)))
        await asyncio.sleep(0.01)
        results = [(await late(number), await asyncio.sleep(0))[0] for number in range(count)]
        return [each for each in results + await early if each is not None]

    return crowd


async def notified(count):
    condition, waiting, woken = Condition(), Counter(), Queue()

    async def wait(number):
        async with condition:
            waiting.increment()
            await condition.wait_async()
        woken.put(number)

    tasks, order = asyncio.gather(*map(wait, range(count))), []
    await waiting.wait_at_least_async(count)
    for _ in range(count):
        async with condition:
            condition.notify()
        order.append(await woken.get_async())
        assert woken.empty()
    await tasks
    return order


CROWDS = {
    "Lock": guarded(Lock),
    "RLock": guarded(RLock),
    "Semaphore": guarded(lambda: Semaphore(4)),
    "Queue.get": queued(0, "put"),
    "Queue.put": queued(1, "get"),
    "Condition": notified,
}


@pytest.mark.parametrize("label", CROWDS)
def test_each_waiter_sleeps_only_a_few_times(label, monkeypatch, no_rechecks):
    sleeps, sleep, count = [], watcher.sleep, 2500
    monkeypatch.setattr(watcher, "sleep", lambda *args: (sleeps.append(0), sleep(*args))[1])
    assert sorted(asyncio.run(CROWDS[label](count))) == list(range(count))
    assert len(sleeps) < 10 * count


async def asleep(*coroutines):
    tasks = [*map(asyncio.ensure_future, coroutines)]
    await asyncio.sleep(0.02)
    assert not any(task.done() for task in tasks)
    return tasks


def test_those_behind_keep_their_own_timeouts_flags_and_cancellations(no_rechecks):
    async def main():
        jobs, flag = Queue(), AbortFlag()
        first, timed, aborted, cancelled, last = await asleep(
            jobs.get_async(),
            jobs.get_async(timeout=0.2),
            jobs.get_async(abort=flag),
            jobs.get_async(),
            jobs.get_async(),
        )
        flag.set(), cancelled.cancel()
        outcomes = await asyncio.gather(timed, aborted, cancelled, return_exceptions=True)
        assert [*map(type, outcomes)] == [queue.Empty, Aborted, asyncio.CancelledError]
        jobs.put(1)
        await asyncio.sleep(0)
        first.cancel()
        assert await last == 1
        del outcomes

    asyncio.run(main())
    gc.collect()


def test_more_flags_than_can_be_watched_are_all_noticed(monkeypatch):
    async def main():
        jobs, flags = Queue(), [AbortFlag() for _ in range(20)]
        first, *rest = await asleep(*(jobs.get_async(abort=flag) for flag in [None, *flags]))
        assert not watcher.can_spare(flags[-1]._watches()[0])
        for flag in flags:
            flag.set()
        assert {*map(type, await asyncio.gather(*rest, return_exceptions=True))} == {Aborted}
        jobs.put(1)
        assert await first == 1

    monkeypatch.setattr(watcher, "_SPARE_WORDS", 5)
    asyncio.run(main())


def test_one_behind_notices_that_its_own_handle_is_closed(name):
    async def main():
        ours, theirs = Event(name=name), Event(name=name)
        first, behind = await asleep(ours.wait_async(), theirs.wait_async())
        theirs.close()
        with pytest.raises(ValueError, match="closed"):
            await asyncio.wait_for(behind, PATIENCE)
        ours.set()
        assert await first

    asyncio.run(main())


def test_a_notification_passes_over_waiters_beyond_the_table_that_have_left(no_rechecks):
    async def main():
        condition, waiting = Condition(), Counter()

        async def wait():
            async with condition:
                waiting.increment()
                return await condition.wait_async()

        tasks = [asyncio.ensure_future(wait()) for _ in range(1030)]
        await waiting.wait_at_least_async(len(tasks))
        for task in tasks[:1027]:
            task.cancel()
        await asyncio.wait(tasks[:1027])
        async with condition:
            condition.notify(2)
        await asyncio.wait(tasks[1027:1029])
        await asyncio.sleep(0.02)
        assert not tasks[-1].done()
        async with condition:
            condition.notify_all()
        assert await tasks[-1]

    asyncio.run(main())


def test_a_task_that_holds_an_rlock_does_not_wait_behind_a_rival():
    async def main():
        lock = RLock()

        async def twice():
            first = asyncio.ensure_future(lock.acquire_async())
            rival = asyncio.create_task(enter())
            await asyncio.sleep(0.02)
            await asyncio.gather(first, lock.acquire_async())
            lock.release(), lock.release()
            await rival

        async def enter():
            async with lock:
                pass

        async with lock:
            task = asyncio.create_task(twice())
            await asyncio.sleep(0.05)
        await asyncio.wait_for(task, PATIENCE)

    asyncio.run(main())


def test_acquire_does_not_wait_behind_a_block_that_lacks_a_place_among_the_holders():
    async def main():
        permits = Semaphore(0)
        handles = [pickle.loads(pickle.dumps(permits)) for _ in range(1024)]
        for handle in handles:
            permits.release()
            handle.__enter__()
        block = asyncio.create_task(permits.__aenter__())
        await asyncio.sleep(0.02)
        plain = asyncio.create_task(permits.acquire_async())
        await asyncio.sleep(0.02)
        permits.release()
        assert await asyncio.wait_for(plain, PATIENCE) and not block.done()
        block.cancel()

    asyncio.run(main())
