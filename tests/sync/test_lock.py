"""Where Lock differs from multiprocessing.Lock: it belongs to a process, which may die."""

import asyncio
import os
import pickle
import signal
import time

import pytest
from support import die, eventually, run_python, wait_until_asleep

from atomics import Counter, Lock, OwnerDied, SharedArray


def start_holder(processes, lock):
    holder = processes.start(lambda: lock.acquire() and signal.pause())
    eventually(lock.locked)
    return holder


def orphaned_lock(processes):
    lock = Lock()
    processes.kill(start_holder(processes, lock))
    return lock


def test_every_waiter_learns_of_the_holders_death_within_a_second(processes):
    lock = Lock()
    holder = start_holder(processes, lock)

    def wait():
        with pytest.raises(OwnerDied, match="recover"):
            lock.acquire()

    waiters = [processes.start(wait) for _ in range(3)]
    for waiter in waiters:
        wait_until_asleep(waiter.pid)
    holder.kill()  # and not reaped
    start = time.monotonic()
    wait()
    processes.join(*waiters)
    assert time.monotonic() - start < 2


def test_owner_died_holds_until_recovery(processes):
    orphaned = orphaned_lock(processes)
    for attempt in (
        orphaned.__enter__,
        lambda: orphaned.acquire(False),
        lambda: asyncio.run(orphaned.acquire_async()),
    ):
        with pytest.raises(OwnerDied):
            attempt()
    with orphaned.recover() as owner_died:
        assert owner_died is True
        assert not orphaned.acquire(False)
    with orphaned.recover() as owner_died:
        assert owner_died is False
    assert orphaned.acquire(False)


def test_exiting_with_the_lock_counts_as_dying(processes):
    lock = Lock()
    processes.join(processes.start(lock.acquire))
    with pytest.raises(OwnerDied):
        lock.acquire()


def test_a_repair_that_fails_or_dies_leaves_the_lock_to_be_recovered(processes):
    orphaned = orphaned_lock(processes)

    def die_repairing():
        with orphaned.recover():
            die()

    with pytest.raises(KeyError), orphaned.recover():
        raise KeyError
    with pytest.raises(OwnerDied):
        orphaned.acquire()
    processes.join(processes.start(die_repairing), exitcode=-9)
    with orphaned.recover() as owner_died:
        assert owner_died


def test_an_exception_under_a_healthy_lock_releases_it():
    lock = Lock()
    for block in lock, lock.recover():
        with pytest.raises(KeyError), block:
            raise KeyError
        assert not lock.locked()


def test_exactly_one_of_many_repairs(processes):
    lock, repairs = Lock(), Counter()
    holder = start_holder(processes, lock)

    def repair():
        with lock.recover() as owner_died:
            repairs.increment(owner_died)

    rivals = [processes.start(repair) for _ in range(4)]
    processes.kill(holder)
    processes.join(*rivals)
    assert repairs == 1


def test_a_stopped_holder_is_not_dead(processes):
    lock = Lock()
    os.kill(start_holder(processes, lock).pid, signal.SIGSTOP)
    assert not lock.acquire(timeout=0.01)
    with pytest.raises(TimeoutError), lock.recover(0.01):
        pytest.fail("the lock was taken from a live process")


def test_a_holders_child_neither_owns_the_lock_nor_keeps_it_alive(processes):
    lock, outcome = Lock(), Counter()

    def hold_and_fork():
        lock.acquire()
        if os.fork():
            die()
        try:
            lock.acquire(timeout=5)
        except OwnerDied:
            outcome.increment()
        os._exit(0)

    processes.join(processes.start(hold_and_fork), exitcode=-9)
    assert outcome.wait_at_least(1, timeout=5)


def test_only_the_owning_process_releases_through_any_handle(processes):
    lock = Lock()

    def steal():
        with pytest.raises(RuntimeError, match="another process"):
            lock.release()

    lock.acquire()
    processes.join(processes.start(steal))
    pickle.loads(pickle.dumps(lock)).release()
    assert not lock.locked()


def test_an_invariant_survives_kills_at_random_moments(processes):
    lock, accounts = Lock(), SharedArray(2, "i8").array

    def transfer():
        while True:
            with lock.recover() as owner_died:
                if owner_died:
                    accounts[1] = -accounts[0]
                assert accounts.sum() == 0
                accounts[0] += 1
                accounts[1] -= 1

    for _ in range(8):
        workers, goal = [processes.start(transfer) for _ in range(2)], accounts[0] + 200
        eventually(lambda goal=goal: accounts[0] > goal)
        for worker in workers:
            processes.kill(worker)
    with lock.recover() as owner_died:
        assert owner_died or accounts.sum() == 0


def test_ctrl_c_around_a_block_never_leaves_the_lock_held():
    run_python("""
        import signal
        from atomics import Lock

        lock = Lock()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0002)
                while True:
                    with lock:
                        pass
            except KeyboardInterrupt:
                assert not lock.locked()
    """)
