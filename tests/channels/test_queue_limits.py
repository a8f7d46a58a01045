"""Messages too large for the ring, a small /dev/shm, and the warning about a queue nobody reads."""

import asyncio
import queue
import warnings
from importlib import import_module

import pytest
from support import die, python_command, run_quietly, shm_files, wait_until_asleep, with_own_shm

from atomics import Counter, Queue
from atomics._memory import sweep

CAPACITY = 4096
LARGE = bytes(CAPACITY)


def run_in_16_mb(source):
    run_quietly(with_own_shm("16m", python_command(source)))


def test_at_most_four_large_messages_wait():
    q = Queue(capacity_bytes=CAPACITY)
    with pytest.raises(queue.Full) as raised:
        q.put_many([LARGE] * 9, timeout=0)
    assert raised.value.sent == 4
    q.put_nowait("a small one still fits")
    assert q.get_many(9) == [LARGE] * 4 + ["a small one still fits"]


@pytest.mark.parametrize("maxsize", [0, 1])
def test_senders_that_wait_take_no_shared_memory(maxsize):
    q = Queue(maxsize, capacity_bytes=CAPACITY)
    before = shm_files()

    async def main():
        puts = [asyncio.create_task(q.put_async((n, LARGE))) for n in range(30)]
        received = []
        for _ in puts:
            await asyncio.sleep(0.002)
            assert len(shm_files() - before) <= 5
            received.append((await q.get_async())[0])
        await asyncio.gather(*puts)
        assert sorted(received) == list(range(30))

    asyncio.run(main())


def test_a_sender_killed_while_it_waits_leaves_nothing(processes):
    q = Queue(1, capacity_bytes=CAPACITY)
    q.put(0)
    before = shm_files()
    for padding in b"", LARGE:
        victim = processes.start(lambda padding: q.put((Counter(), padding)), padding)
        wait_until_asleep(victim.pid)
        processes.kill(victim)
    sweep.sweep()
    assert shm_files() == before


def test_senders_take_turns_in_a_shm_that_holds_one_message():
    run_in_16_mb("""
        import multiprocessing, atomics

        q = atomics.Queue()
        fork = multiprocessing.get_context("fork")
        batches = [[bytes([n]) * 6_000_000] * 6 for n in range(3)]
        for batch in batches:
            fork.Process(target=q.put_many, args=(batch,)).start()
        assert sorted(q.get(timeout=10) for _ in range(18)) == sum(batches, [])
    """)


def test_a_message_that_shm_cannot_hold_raises_with_the_remedy():
    run_in_16_mb("""
        import os, queue, atomics, pytest

        q = atomics.Queue()
        before = os.listdir("/dev/shm")
        for size, timeout in (20_000_000, None), (12_000_000, 0), (12_000_000, None):
            with pytest.raises(OSError, match=r"\\d+ bytes .* wanted .* free.*shm-size"):
                q.put(bytes(size), timeout=timeout)
        assert os.listdir("/dev/shm") == before

        q.put(bytes(6_000_000))
        with pytest.raises(queue.Full):
            q.put(bytes(6_000_000), timeout=0.01)
        assert len(q.get()) == 6_000_000
    """)


def test_a_put_blocked_for_five_seconds_on_an_unread_queue_warns():
    run_in_16_mb("""
        import asyncio, queue, time, warnings, atomics

        warned = []
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: warned.append((time.monotonic(), str(message)))

        async def overfill(q, size):
            try:
                await q.put_many_async([bytes(size)] * 9, timeout=5.6)
            except queue.Full:
                return True

        async def main():
            # What is full: the ring, the share of large messages, and /dev/shm.
            puts = [overfill(atomics.Queue(capacity_bytes=4096), n) for n in (999, 5000, 9_000_000)]
            assert all(await asyncio.gather(*puts))

        start = time.monotonic()
        asyncio.run(main())
        assert len(warned) == 3, warned
        assert all(when > start + 5 and "capacity_bytes=4096" in text for when, text in warned)
    """)


def test_a_queue_that_has_been_read_never_warns(monkeypatch):
    monkeypatch.setattr(
        import_module("atomics._channels.queue.sending"), "UNREAD_WARNING_SECONDS", 0
    )
    q = Queue(1)
    with pytest.warns(RuntimeWarning, match="nobody has ever read"), pytest.raises(queue.Full):
        q.put_many([1, 2], timeout=0.01)
    q.get()
    with warnings.catch_warnings(action="error"), pytest.raises(queue.Full):
        q.put_many([1, 2], timeout=0.01)


def test_a_large_message_that_died_with_its_consumer_leaves_a_named_queue(processes, name):
    def die_with_a_ticket_in_hand():
        Queue.open(name)._take(None, None)
        die()

    def spills():
        sweep.sweep()
        return [filename for filename in shm_files() - before if filename.endswith(".message")]

    before = shm_files()
    with Queue(capacity_bytes=CAPACITY, name=name) as q:
        q.put_many([LARGE, LARGE + b"!"])
    processes.join(processes.start(die_with_a_ticket_in_hand), exitcode=-9)
    assert len(spills()) == 2, "a waiting message must stay"
    with Queue.open(name) as q:
        assert q.get_nowait() == LARGE + b"!"
    assert spills() == []
