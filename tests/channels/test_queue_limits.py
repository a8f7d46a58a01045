"""Stated bounds, and a queue in trouble: short of descriptors, or with a message that is bad."""

import asyncio
import errno
import gc
import multiprocessing
import os
import pickle
import queue
import resource
import sys
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from support import FOLDER, PATIENCE, ROOT, eventually, run_quietly, shm_files, wait_until_asleep

from atomics import Corrupt, Counter, Queue
from atomics._channels.queue import growth
from atomics._memory import sweep
from atomics._os.native import lib, pointer

CAPACITY = 4096
OVERSIZE = bytes(CAPACITY)


@pytest.mark.parametrize("size", [1, 1000, 100_000, 700_000])
def test_a_capacity_holds_and_full_agrees_with_put(size):
    q, capacity = Queue(capacity_bytes=1 << 20), 1 << 20
    while not q.full():
        q.put_nowait(bytes(size))
    with pytest.raises(queue.Full):
        q.put_nowait(bytes(size))
    assert q.qsize() * size <= capacity < (q.qsize() + 1) * (size + 256)
    q.get()
    assert not q.full()


def test_a_maxsize_is_the_only_bound():
    q = Queue(12)
    while not q.full():
        q.put_nowait(bytes(3_000_000))
    assert (q.qsize(), q.capacity_bytes) == (12, None)


def test_at_most_four_messages_larger_than_the_capacity_wait():
    q = Queue(capacity_bytes=CAPACITY)
    with pytest.raises(queue.Full) as raised:
        q.put_many([OVERSIZE] * 9, timeout=0)
    assert raised.value.sent == 4
    q.put_nowait("a small one still fits")
    assert q.get_many(9) == [OVERSIZE] * 4 + ["a small one still fits"]


def test_senders_that_wait_take_no_shared_memory():
    q = Queue(1)
    q.put(0)
    before = shm_files()

    async def main():
        puts = [asyncio.create_task(q.put_async((n, bytes(100_000)))) for n in range(9)]
        await asyncio.sleep(0.02)
        assert shm_files() == before
        assert q.get() == 0
        assert sorted([(await q.get_async())[0] for _ in puts]) == list(range(9))
        await asyncio.gather(*puts)

    asyncio.run(main())


@pytest.mark.parametrize("bound", [{"capacity_bytes": 300_000}, {"maxsize": 3}], ids=str)
def test_no_sender_starves(processes, bound):
    """This process refills the queue the moment that there is room."""
    q, small = Queue(**bound), bytes(1000)

    def refill():
        with suppress(queue.Full):
            while True:
                q.put_nowait(small)

    def arrives():
        large = len(q.get()) > len(small)
        refill()
        return large

    refill()
    processes.start(q.put, bytes(200_000))
    eventually(arrives)
    processes.join()


def test_a_sender_killed_while_it_waits_leaves_no_file_and_no_claim(processes):
    q = Queue(1)
    q.put(0)
    before = shm_files()
    victim = processes.start(lambda: q.put((Counter(), bytes(100_000))))
    wait_until_asleep(victim.pid)
    time.sleep(0.25)  # It claims its turn when it next looks.
    processes.kill(victim)
    sweep.sweep()
    assert shm_files() == before
    assert q.get() == 0
    q.put(1, timeout=PATIENCE)


def test_a_sender_that_gives_up_leaves_no_claim():
    q = Queue(1)
    q.put(0)
    with pytest.raises(queue.Full):
        q.put(1, timeout=0.25)
    q.get()
    q.put_nowait(2)


@contextmanager
def no_descriptor_left():
    limits, held = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(limits[0], 256), limits[1]))
    try:
        with suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        yield
    finally:
        for fd in held:
            os.close(fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize(
    "make",
    [lambda: bytes(5_000_000), Counter, lambda: multiprocessing.Pipe()[0]],
    ids=["large", "shared", "connection"],
)
def test_a_message_stays_when_no_descriptor_is_left(processes, make):
    def check():
        q = Queue()
        q.put_many([1, make(), 2])
        with no_descriptor_left():
            assert q.get_many(9) == [1]
            for receive in q.get, lambda: q.get_many(9):
                with pytest.raises(OSError, match="Too many open files"):
                    receive()
        assert [type(q.get_nowait()) for _ in range(2)] == [type(make()), int]

    processes.join(processes.start(check))


def refuse():
    raise KeyError("unloadable")


class Unloadable:
    def __reduce__(self):
        return refuse, ()


def test_the_error_of_a_batch_is_raised_once_whichever_handle_comes_next(processes):
    q = Queue(9)
    behind = [Counter(3), np.arange(99_999), {4}]
    q.put_many([1, Unloadable(), *behind])
    q.shutdown()
    with pickle.loads(pickle.dumps(q)) as other:
        assert other.get_many(9) == [1]
    del behind
    gc.collect()
    sweep.sweep()

    def meet_it():
        with pytest.raises(KeyError):
            q.get()

    processes.join(processes.start(meet_it))
    counter, array, last = q
    assert (counter, array[-1], last) == (3, 99_998, {4})


def test_a_batch_goes_back_without_descriptors_and_a_connection_comes_alone(processes):
    def check():
        q = Queue()
        q.put_many([1, Counter(), *multiprocessing.Pipe(), 2])
        with no_descriptor_left():
            assert q.get_many(9) == [1]
        assert [len(q.get_many(9)) for _ in range(4)] == [1] * 4

    processes.join(processes.start(check))


def test_a_batch_needs_no_room_to_go_back(monkeypatch):
    monkeypatch.setattr(growth, "_choices", lambda *_: [])
    q = Queue()
    q.put_many([1, Unloadable(), 2])
    assert q.get_many(9) == [1]
    with pytest.raises(KeyError) as raised:
        q.get()
    assert "no dead letter could be stored" in raised.value.__notes__[-1]
    assert q.get_many(9) == [2]


def test_put_nowait_outwaits_a_slow_sender():
    q = Queue()
    assert lib.at_lock_seize(pointer(q)) == lib.AT_OK
    with pytest.raises(queue.Full):
        q.put(0, timeout=0.01)
    (finish := threading.Timer(0.4, lib.at_lock_abandon, [pointer(q)])).start()
    q.put_nowait(1)
    finish.join()
    assert q.get_nowait() == 1


def test_a_bytearray_cannot_be_resized_under_a_put_that_waits():
    q, data = Queue(1), bytearray(100_000)
    q.put(0)
    (sender := threading.Thread(target=q.put, args=(data,))).start()
    wait_until_asleep(sender.native_id)
    with suppress(BufferError):
        data += b"more"
    assert q.get() == 0 and q.get().startswith(bytes(100_000))
    sender.join()


def test_an_error_just_after_growing_does_not_send_twice():
    class Unlucky(Queue):
        def _offer(self, *args):
            if (status := super()._offer(*args)) == lib.AT_QUEUE_OK:
                raise TimeoutError(errno.ETIMEDOUT, "from a signal handler")
            return status

    q = Unlucky()
    with pytest.raises(TimeoutError):
        q.put(bytes(100_000))
    assert q.qsize() == 1


def interrupt_once(error):
    if INTERRUPTS:
        raise INTERRUPTS.pop()
    return error


INTERRUPTS = []


class Interrupting:
    def __reduce__(self):
        return interrupt_once, ("calm",)


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_an_interrupted_batch_goes_back_whole_and_in_order(error):
    q = Queue()
    messages = [*range(600), Interrupting(), *range(600)]
    q.put_many(messages)
    INTERRUPTS.append(error)
    with pytest.raises(error):
        q.get_many(9999)
    assert q.get_many(9999) == [*range(600), "calm", *range(600)]


DAMAGE = {"head's count": 528, "head's extent": 544, "head's position": 560, "record": 640}


@pytest.mark.parametrize("offset", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("byte", [0x14, 0x15])
def test_damage_raises_corrupt(offset, byte):
    q = Queue()
    q.put(1)
    memoryview(q._memory)[offset : offset + 8] = bytes([byte]) * 8
    with pytest.raises(Corrupt):
        q.get_nowait()


def test_a_false_link_does_not_remove_the_extent_that_senders_use():
    q = Queue()
    q.put_many([bytes(70_000), b"sixteen + 16 ->b"])
    q.get()
    (extent,) = FOLDER.glob(f"atomics.folder.{q._id}.*/*/*")
    with extent.open("r+b") as file:
        file.seek(file.read().index(b"\x80\x05C\x10") - 8)
        file.write(bytes([lib.AT_QUEUE_LINK]))
    with pytest.raises(Corrupt):
        q.get_nowait()
    q.put(1)


def test_a_queue_is_typed(tmp_path):
    pytest.importorskip("mypy")
    (program := tmp_path / "typed.py").write_text(
        "from typing import Any, assert_type\n"
        "from atomics import Queue\n"
        "q = Queue[int]()\n"
        "assert_type(q.get(), int)\n"
        "assert_type(q.get_many(2), list[int])\n"
        "assert_type(next(iter(q)), int)\n"
        "q.put('text')  # type: ignore[arg-type]\n"
        "def untyped(any_queue: Queue) -> None:\n"
        "    assert_type(any_queue.get(), Any)\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program]
    run_quietly(command, cwd=ROOT)
    assert type(Queue[int]()) is Queue
