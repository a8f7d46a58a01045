"""What RLock and Condition promise beyond their multiprocessing namesakes."""

import asyncio
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, die, eventually

from atomics import Aborted, AbortFlag, Condition, Counter, Lock, OwnerDied, RLock

each_lock = pytest.mark.parametrize(
    "make_lock", [lambda: None, Lock, RLock], ids=["own", "Lock", "RLock"]
)


def in_thread(call, *args):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call, *args).result()


def wait_once(condition):
    with condition:
        assert condition.wait()


def start_waiters(processes, condition, count, wait=wait_once):
    waiters = []
    for number in range(1, count + 1):
        waiters.append(processes.start(wait, condition))
        eventually(lambda number=number: condition._count_waiters() == number)
        eventually(lambda: not condition.locked())  # It joins before it lets go of the lock.
    return waiters


async def until_waiting(condition, count):
    while condition._count_waiters() < count:
        await asyncio.sleep(0)


async def wait_in_task(condition):
    async with condition:
        return await condition.wait_async()


def test_an_rlock_belongs_to_one_thread_through_any_handle(processes):
    lock = RLock()
    with lock, pickle.loads(pickle.dumps(lock)):
        assert not in_thread(lock.acquire, False)
        with pytest.raises(RuntimeError, match="another thread"):
            in_thread(lock.release)
        processes.join(processes.start(lambda: lock.acquire(False) and die()))
    with pytest.raises(RuntimeError, match="not held"):
        lock.release()


def test_a_later_thread_does_not_inherit_an_rlock():
    lock = RLock()
    assert [in_thread(lock.acquire, False) for _ in range(3)] == [True, False, False]


def test_an_awaited_rlock_belongs_to_its_task():
    lock = RLock()

    async def rival():
        assert not await lock.acquire_async(timeout=0.01) and not lock.acquire(False)
        with pytest.raises(RuntimeError, match="another task"):
            lock.acquire()

    async def main():
        assert await asyncio.wait_for(lock.acquire_async(), PATIENCE)
        async with lock:
            with lock:
                await asyncio.create_task(rival())
        lock.release()

    asyncio.run(main())
    assert not lock.locked()


@pytest.mark.parametrize("make", [RLock, Condition])
def test_a_killed_owner_is_recovered_at_depth_one(processes, make):
    lock = make()
    processes.join(
        processes.start(lambda: lock.acquire() and lock.acquire() and die()), exitcode=-9
    )
    with pytest.raises(OwnerDied):
        lock.acquire()
    with pytest.raises(KeyError), lock.recover():
        raise KeyError
    with lock.recover() as owner_died, lock:
        assert owner_died
    assert not lock.locked()


@each_lock
def test_notify_wakes_the_oldest_living_waiters(processes, no_rechecks, make_lock):
    condition = Condition(make_lock())
    victim, first, second, third = start_waiters(processes, condition, 4)
    processes.kill(victim)
    with condition:
        condition.notify(2)
    processes.join(first, second)
    assert condition._count_waiters() == 1
    with condition:
        condition.notify_all()
    processes.join(third)


def test_a_notification_outlives_a_waiter_that_dies_before_it_has_the_lock(processes):
    condition = Condition()
    victim, heir = start_waiters(processes, condition, 2)
    with condition:
        condition.notify()
        processes.kill(victim)
        assert not condition.wait(0.25)  # This wait began too late to inherit it.
    processes.join(heir)


def test_the_places_of_the_dead_are_used_again(processes):
    condition = Condition()
    for _ in range(20):
        processes.kill(*start_waiters(processes, condition, 1))
    assert memoryview(condition._memory).cast("I")[11] == 8


@each_lock
def test_waiters_learn_that_the_locks_holder_died(processes, make_lock):
    condition, repairs = Condition(make_lock()), Counter()

    def wait(condition):
        try:
            wait_once(condition)
        except OwnerDied:
            with condition.recover() as owner_died:
                repairs.increment(owner_died)

    waiters = start_waiters(processes, condition, 3, wait)
    processes.join(processes.start(lambda: condition.acquire() and die()), exitcode=-9)
    processes.join(*waiters)
    assert repairs == 1 and not condition.locked()


def test_a_wait_releases_and_restores_every_level():
    condition = Condition()

    def notify():
        with condition:
            condition.notify()

    with condition, condition:
        (notifier := threading.Thread(target=notify)).start()
        assert condition.wait(PATIENCE)
        assert condition._lock._hold() == (0, 2)
    notifier.join()


def test_interrupts_wait_until_the_lock_is_held_again():
    condition, flag, main = Condition(Lock()), AbortFlag(), threading.get_ident()
    interrupts = Counter()

    def interrupt(*_):
        interrupts.increment()
        raise KeyboardInterrupt

    def rival():
        with condition:
            flag.set()
            for count in 1, 2:
                threading.Event().wait(0.05)
                signal.pthread_kill(main, signal.SIGUSR1)
                interrupts.wait_at_least(count, PATIENCE)
            threading.Event().wait(0.05)
            return condition.locked()

    usual = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with ThreadPoolExecutor(1) as thread, pytest.raises(KeyboardInterrupt), condition:
            still_held = thread.submit(rival)
            condition.wait(abort=flag)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert still_held.result() and not condition.locked()


def test_a_cancelled_waiter_passes_its_notification_on():
    condition = Condition()

    async def main():
        first, second = (asyncio.create_task(wait_in_task(condition)) for _ in range(2))
        await until_waiting(condition, 2)
        async with condition:
            condition.notify()
            first.cancel()
        assert await asyncio.wait_for(second, PATIENCE) and first.cancelled()

    asyncio.run(main())


def test_more_waiters_than_the_table_has_places():
    condition = Condition()

    async def main():
        waits = [asyncio.create_task(wait_in_task(condition)) for _ in range(1100)]
        await until_waiting(condition, 1024)
        await asyncio.sleep(0.1)
        for _ in waits:
            async with condition:
                condition.notify()
        assert all(await asyncio.wait_for(asyncio.gather(*waits), PATIENCE))

    asyncio.run(main())


def test_closing_a_waiters_handle_frees_its_place():
    condition = Condition(RLock())
    other = pickle.loads(pickle.dumps(condition))
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(wait_once, other)
        eventually(condition._count_waiters)
        other.close()
        assert "closed" in str(waiting.exception())
    assert not condition._count_waiters() and not condition.locked()
    del waiting


def test_a_given_lock_travels_with_the_condition():
    lock = Lock()
    with pickle.loads(pickle.dumps(Condition(lock))):
        assert lock.locked()


def test_bad_input(name):
    condition, flag = Condition(), AbortFlag()
    flag.set()
    for call in condition.wait, condition.notify, condition.notify_all:
        with pytest.raises(RuntimeError, match="acquire the condition's lock"):
            call()
    with condition:
        with pytest.raises(TypeError, match="integer"):
            condition.notify(1.5)
        with pytest.raises(Aborted):
            condition.wait_for(lambda: True, abort=flag)
    with pytest.raises(TypeError, match=r"not _thread\.lock"):
        Condition(threading.Lock())
    with pytest.raises(ValueError, match="a name or a lock"):
        Condition(Lock(), name=name)
