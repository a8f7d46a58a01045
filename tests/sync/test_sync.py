"""What Event, Semaphore and Barrier promise beyond their multiprocessing namesakes."""

import asyncio
import os
import pickle
import signal
import time
from contextlib import contextmanager, nullcontext, suppress
from itertools import product
from threading import BrokenBarrierError

import pytest
from support import PATIENCE, die, eventually, wait_until_asleep

from atomics import Aborted, AbortFlag, AtomicArray, Barrier, Counter, Event, Lock, Semaphore


@contextmanager
def stopped(process):
    wait_until_asleep(process.pid)
    os.kill(process.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    yield
    os.kill(process.pid, signal.SIGCONT)


def start_sleepers(processes, count, call):
    sleepers = [processes.start(call) for _ in range(count)]
    for sleeper in sleepers:
        wait_until_asleep(sleeper.pid)
    return sleepers


def test_a_killed_sleeper_does_not_hold_up_an_event(processes, no_rechecks):
    event = Event()
    victim, *others = start_sleepers(processes, 3, event.wait)
    processes.kill(victim)
    event.set()
    processes.join(*others)


def test_a_waiter_sees_an_event_that_was_cleared_before_it_woke(processes):
    event = Event()
    with stopped(processes.start(event.wait)):
        event.set()
        event.clear()
    processes.join()


@pytest.mark.parametrize("make", [Lock, Semaphore])
def test_a_release_passes_down_the_line_despite_a_killed_sleeper(processes, no_rechecks, make):
    lock = make()
    lock.acquire()
    victim, *others = start_sleepers(processes, 4, lambda: lock.acquire() and lock.release())
    processes.kill(victim)
    lock.release()
    processes.join(*others)


def test_each_of_a_burst_of_permits_wakes_a_sleeper(processes, no_rechecks):
    semaphore = Semaphore(0)
    for _ in start_sleepers(processes, 4, semaphore.acquire):
        semaphore.release()
    processes.join()
    assert semaphore.locked()


def test_a_permit_taken_by_acquire_has_no_owner(processes):
    semaphore = Semaphore(2)
    processes.join(processes.start(lambda: semaphore.acquire() and die()), exitcode=-9)
    assert [semaphore.acquire(timeout=0.01) for _ in range(2)] == [True, False]


def test_a_death_in_a_named_barriers_action_is_found_by_timeout(processes, name):
    barrier = Barrier(2, die, name=name)
    last = processes.start(lambda: eventually(lambda: barrier.n_waiting) and barrier.wait())
    with pytest.raises(BrokenBarrierError):
        barrier.wait(0.5)
    last.join()


def test_an_aborted_party_withdraws_and_indices_stay_unique(processes):
    barrier, flag, indices = Barrier(3), AbortFlag(), AtomicArray(3)

    def withdraw():
        with pytest.raises(Aborted):
            barrier.wait(abort=flag)

    def attend():
        indices.fetch_add(barrier.wait(), 1)

    [quitter] = start_sleepers(processes, 1, withdraw)
    start_sleepers(processes, 1, attend)
    flag.set()
    processes.join(quitter)
    processes.start(attend)
    attend()
    processes.join()
    assert list(indices) == [1, 1, 1]


def time_out_and_reset(barrier):
    with suppress(BrokenBarrierError):
        barrier.wait(0)
    barrier.reset()


@pytest.mark.parametrize(
    ("passes", "disturb"),
    [*product([True, False], [Barrier.abort, Barrier.reset]), (False, time_out_and_reset)],
)
def test_a_slow_party_learns_how_its_own_round_ended(processes, disturb, passes):
    barrier = Barrier(2)

    def attend():
        with nullcontext() if passes else pytest.raises(BrokenBarrierError):
            barrier.wait()

    with stopped(processes.start(attend)):
        if passes:
            barrier.wait()
        for _ in range(40):
            disturb(barrier)
    processes.join()


def test_a_slow_party_does_not_pass_because_others_came_and_withdrew(processes):
    barrier, passed = Barrier(3), Counter()

    async def come_and_go():
        wait = asyncio.create_task(barrier.wait_async())
        await asyncio.sleep(0.001)
        wait.cancel()

    with stopped(processes.start(lambda: passed.increment(barrier.wait() + 1))):
        for _ in range(40):
            asyncio.run(come_and_go())
    eventually(lambda: barrier.n_waiting or passed)
    assert (barrier.n_waiting, passed) == (1, 0)


def test_a_barriers_action_and_timeout_are_pickled_with_it():
    counter = Counter()
    pickle.loads(pickle.dumps(Barrier(1, counter.increment))).wait()
    assert counter == 1
    with pytest.raises(BrokenBarrierError):
        pickle.loads(pickle.dumps(Barrier(2, timeout=0))).wait()


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: Barrier(0), ValueError, "parties"),
        (lambda: Barrier(2**16), ValueError, "parties"),
        (lambda: Barrier(2, action=1), TypeError, "action"),
        (lambda: Barrier(2, timeout=float("nan")), ValueError, "NaN"),
        (lambda: Semaphore(-1), ValueError, "value"),
        (lambda: Semaphore(1.0), TypeError, "value"),
    ],
)
def test_bad_options(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


def test_a_reset_right_after_a_withdrawal_reaches_those_who_still_wait():
    async def main():
        barrier = Barrier(3)
        staying, leaving = (asyncio.create_task(barrier.wait_async()) for _ in range(2))
        while barrier.n_waiting < 2:
            await asyncio.sleep(0)
        leaving.cancel()
        await asyncio.sleep(0)
        assert leaving.cancelled() and barrier.n_waiting == 0
        barrier.reset()
        with pytest.raises(BrokenBarrierError):
            await asyncio.wait_for(staying, PATIENCE)
        assert not barrier.broken

    asyncio.run(main())


def test_the_others_learn_that_the_actions_process_died(processes):
    barrier = Barrier(2, die)
    last = processes.start(lambda: eventually(lambda: barrier.n_waiting) and barrier.wait())
    with pytest.raises(BrokenBarrierError):
        barrier.wait()
    processes.join(last, exitcode=-9)


def test_no_timeout_runs_during_the_action(processes):
    barrier = Barrier(2, lambda: time.sleep(0.7))
    processes.start(lambda: eventually(lambda: barrier.n_waiting) and barrier.wait())
    assert barrier.wait(0.6) == 0
    processes.join()


async def cancel_as_the_round_fills(barrier, waits):
    while barrier.n_waiting < len(waits):
        await asyncio.sleep(0)
    pickle.loads(pickle.dumps(barrier)).wait()
    for wait in waits:
        wait.cancel()
    await asyncio.wait(waits)


def test_a_wait_cancelled_too_late_is_finished_by_the_next():
    barrier = Barrier(2)

    async def attempt():
        return await barrier.wait_async(timeout=0.01)

    async def main():
        await cancel_as_the_round_fills(barrier, [asyncio.create_task(barrier.wait_async())])
        assert await asyncio.create_task(attempt()) == 0
        with pytest.raises(BrokenBarrierError):
            await attempt()

    asyncio.run(main())


def test_parties_that_share_a_handle_finish_only_their_own_waits():
    barrier = Barrier(3)

    async def party(delay):
        with suppress(asyncio.CancelledError):
            await barrier.wait_async()
        await asyncio.sleep(delay)
        index = await barrier.wait_async()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(barrier.wait_async(), 0.001)
        return index

    async def main():
        parties = [asyncio.create_task(party(delay)) for delay in (0.05, 0)]
        await cancel_as_the_round_fills(barrier, parties)
        assert [each.result() for each in parties] == [0, 1]

    asyncio.run(main())


def test_a_reset_forgets_an_unfinished_wait():
    barrier = Barrier(2)

    async def main():
        await cancel_as_the_round_fills(barrier, [asyncio.create_task(barrier.wait_async())])

    asyncio.run(main())
    barrier.reset()
    with pytest.raises(BrokenBarrierError):
        barrier.wait(0.01)


def test_a_party_whose_handle_is_closed_withdraws():
    barrier = Barrier(2)
    other = pickle.loads(pickle.dumps(barrier))

    async def main():
        wait = asyncio.create_task(other.wait_async())
        await asyncio.sleep(0.01)
        other.close()
        with pytest.raises(ValueError, match="closed"):
            await wait

    asyncio.run(main())
    assert barrier.n_waiting == 0
