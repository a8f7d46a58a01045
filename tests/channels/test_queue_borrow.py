"""Messages that outlive their receiver: borrow, dead letters and clear."""

import asyncio
import gc
import json
import multiprocessing
import os
import queue
import shutil
import sys
import threading
from contextlib import ExitStack, suppress
from glob import glob

import numpy as np
import pytest
from support import PATIENCE, die, eventually, python_command, run_quietly, shm_files, with_own_shm

from atomics import Closed, Counter, Event, Queue
from atomics._channels.queue import growth
from atomics._memory import sweep


class Unloadable:
    is_mended = False

    def __init__(self):
        self.number = 7

    def __setstate__(self, state):
        if not Unloadable.is_mended:
            raise ImportError("it has moved")
        vars(self).update(state)


@pytest.fixture(params=["small", "large", "shared", "on disk"])
def job(request, monkeypatch, tmp_path):
    """Gives what makes a job of a number. `np.max` gives that number again."""
    if request.param == "on disk":
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        monkeypatch.setattr(growth, "_choices", lambda least, *_: [(least, True)])
    if request.param == "shared":
        return lambda number: [number, Shared(number)]
    return int if request.param == "small" else lambda number: np.full(50_000, number)


class Shared:
    def __init__(self, number):
        self.counter = Counter(number)

    def __reduce__(self):
        return int, (self.counter,)


def fail(q, error=KeyError, **options):
    with pytest.raises(error), q.borrow(0, **options) as job:
        raise error("why")
    return job


def hold_and_die(q, count=1, **options):
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(q.borrow(0, **options))
        die()


def drain(q):
    return [np.max(q.get_nowait()) for _ in range(q.qsize())]


def test_a_message_goes_only_when_its_block_ends_normally(job):
    q = Queue()
    before = shm_files()
    q.put_many(map(job, range(3)))
    assert np.max(fail(q)) == np.max(fail(q)) == 0
    with q.borrow() as first:
        assert (np.max(first), q.qsize()) == (0, 2)
    assert drain(q) == [1, 2] and not q.dead_letters
    eventually(lambda: all(name.endswith(".overflow") for name in shm_files() - before))


def test_what_a_killed_worker_had_comes_back_in_order_and_then_is_dead(job, processes, name):
    Queue(name=name).put_many(map(job, range(4)))
    for _ in range(3):
        processes.join(processes.start(lambda: hold_and_die(Queue(name=name), 2)), exitcode=-9)
        sweep.sweep()
    q = Queue(name=name)
    assert (q.qsize(), len(q.dead_letters)) == (2, 2)
    assert [(np.max(each.load()), each.deliveries) for each in q.dead_letters] == [(0, 3), (1, 3)]
    assert all("died" in each.reason for each in q.dead_letters)
    assert (q.dead_letters.requeue(), len(q.dead_letters), drain(q)) == (2, 0, [2, 3, 0, 1])


def test_a_waiter_finds_what_a_killed_worker_had(processes):
    def hold():
        with q.borrow():
            held.set()
            Event().wait()

    q, held = Queue(), Event()
    q.put("job")
    worker = processes.start(hold)
    assert held.wait(PATIENCE)
    (killer := threading.Timer(0.05, worker.kill)).start()
    assert q.get(timeout=PATIENCE) == "job"
    killer.join()
    processes.join(worker, exitcode=-9)


@pytest.mark.usefixtures("no_rechecks")
def test_after_a_shutdown_a_borrower_waits_for_those_that_may_fail():
    def work():
        with suppress(Closed):
            while True:
                with q.borrow() as job:
                    got.append(job)

    for error in None, KeyError:
        q, got = Queue(), []
        q.put("job")
        q.shutdown()
        with suppress(KeyError), q.borrow():
            with pytest.raises(Closed):
                q.get()
            (worker := threading.Thread(target=work)).start()
            worker.join(0.1)
            assert worker.is_alive()
            if error:
                raise error
        worker.join(PATIENCE)
        assert not worker.is_alive() and got == ["job"] * bool(error)


def test_a_dead_letter_has_the_message_as_it_was_sent_and_the_last_error(job):
    q = Queue(1)
    q.put([job(5)])
    fail(q, max_deliveries=2).clear()
    with pytest.raises(SystemExit), q.borrow(0, max_deliveries=2) as changed:
        changed.clear()
        sys.exit("enough")
    q.put_nowait(6)
    [letter] = q.dead_letters
    assert (letter.reason, letter.deliveries, np.max(letter.load())) == ("SystemExit: enough", 2, 5)
    assert (q.dead_letters.requeue(), q.qsize(), q.get()) == (1, 2, 6)
    fail(q, max_deliveries=2)
    assert not q.dead_letters, "its deliveries start again"


def test_ctrl_c_and_cancellation_do_not_count():
    async def main():
        async def work():
            async with q.borrow_async(max_deliveries=1):
                await asyncio.sleep(PATIENCE)

        with pytest.raises(TimeoutError):
            await asyncio.wait_for(work(), 0.05)

    q = Queue()
    q.put(1)
    fail(q, KeyboardInterrupt, max_deliveries=1)
    asyncio.run(main())
    fail(q, max_deliveries=2)
    assert (q.qsize(), len(q.dead_letters)) == (1, 0)


@pytest.mark.parametrize(
    "receive", [Queue.get, next, lambda q: q.get_many(1), lambda q: q.borrow().__enter__()]
)
def test_a_message_that_cannot_be_unpickled_runs_after_the_rollback(job, receive, monkeypatch):
    q = Queue()
    q.put_many((Unloadable(), job(number)) for number in range(20))
    for _ in range(20):
        with pytest.raises(ImportError, match="has moved"):
            receive(q)
    sweep.sweep()
    assert q.empty() and all("ImportError: it has moved" in each.reason for each in q.dead_letters)
    monkeypatch.setattr(Unloadable, "is_mended", True)
    assert q.dead_letters.requeue() == 20
    assert [(a.number, np.max(b)) for a, b in q.get_many(99)] == [(7, n) for n in range(20)]


def test_thousands_borrow_at_once_and_none_holds_up_another():
    q = Queue()
    before = shm_files()
    q.put_many(range(3000))
    blocks = [q.borrow(0) for _ in range(3000)]
    assert [block.__enter__() for block in blocks] == [*range(3000)]
    for lap in range(20):
        q.put_many([bytes([lap]) * 900] * 1000)
        assert q.get_many(1000) == [bytes([lap]) * 900] * 1000
    for number, block in reversed([*enumerate(blocks)]):
        block.__exit__(*((KeyError, KeyError(), None) if number % 2 else [None] * 3))
    assert drain(q) == [*range(1, 3000, 2)]
    eventually(lambda: all(name.endswith(".overflow") for name in shm_files() - before))


@pytest.mark.parametrize("bad", [0, -1, 1.5, "3", None, True])
def test_max_deliveries_has_to_be_a_positive_integer(bad):
    with pytest.raises((TypeError, ValueError), match="max_deliveries"):
        Queue().borrow(max_deliveries=bad)


def test_a_block_that_is_entered_twice_or_left_in_a_child_loses_nothing(processes):
    def leave():
        with pytest.raises(RuntimeError, match="forked"):
            block.__exit__(None, None, None)

    q = Queue()
    q.put_many([1, 2])
    with suppress(KeyError), (block := q.borrow()):
        with pytest.raises(RuntimeError, match="entered before"), block:
            pass
        processes.join(processes.start(leave))
        assert q.qsize() == 1
        raise KeyError
    with pytest.raises(RuntimeError, match="entered before"), block:
        pass
    assert drain(q) == [1, 2]


def test_a_block_outlasts_its_handle(name):
    Queue(name=name).put_many([bytes(100_000)] * 40)
    with ExitStack() as stack, Queue(name=name) as q:
        for _ in range(39):
            stack.enter_context(q.borrow())
    assert Queue(name=name).qsize() == 1


def test_a_connection_is_refused_and_stays():
    q, (near, far) = Queue(), multiprocessing.Pipe()
    q.put(far)
    with pytest.raises(TypeError, match="only once"), q.borrow():
        pass
    q.get_nowait().send(1)
    assert near.recv() == 1


def test_with_memory_and_disk_full_nothing_is_lost(tmp_path):
    source = """
        import contextlib, os, atomics
        q = atomics.Queue()
        q.put_many(range(40))
        with contextlib.suppress(OSError), open("/dev/shm/filler", "wb", 0) as file:
            while file.write(bytes(4096)):
                pass
        with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
            try:
                while True:
                    stack.enter_context(q.borrow(0, max_deliveries=1))
            except OSError as error:
                print(error.errno, q.qsize())
            raise KeyboardInterrupt
        with contextlib.suppress(KeyError), contextlib.ExitStack() as stack:
            for _ in range(32):
                stack.enter_context(q.borrow(0, max_deliveries=1))
            raise KeyError
        print(len(q.dead_letters), q.get_nowait())
        os.remove("/dev/shm/filler")
        print(q.dead_letters.requeue(), q.qsize())
    """
    environment = os.environ | {"TMPDIR": "/dev/shm"}
    output = run_quietly(with_own_shm("1m", python_command(source)), env=environment)
    assert output == "28 8\n32 32\n32 39\n"


def test_clear_leaves_what_is_borrowed_and_dead(job):
    q = Queue()
    before = shm_files()
    q.put_many(map(job, range(30)))
    fail(q, max_deliveries=1)
    with suppress(KeyError), q.borrow():
        fail(q)
        assert (q.clear(), q.qsize()) == (28, 0)
        q.put(job(50))
        raise KeyError
    assert (drain(q), [np.max(each.load()) for each in q.dead_letters]) == ([1, 50], [0])
    assert (q.dead_letters.clear(), q.dead_letters.clear(), q.clear()) == (1, 0, 0)
    gc.collect()
    eventually(lambda: all(name.endswith(".overflow") for name in shm_files() - before))


def test_clear_mends_a_queue_whose_overflow_is_gone(monkeypatch, tmp_path, name, processes):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(growth, "_choices", lambda least, *_: [(least, True)])
    with Queue(name=name) as q:
        q.put_many([bytes(100_000)] * 9)
        fail(q, max_deliveries=1)
        processes.join(processes.start(hold_and_die, q), exitcode=-9)
        processes.join(processes.start(lambda: hold_and_die(q, max_deliveries=2)), exitcode=-9)
    for path in glob(f"{tmp_path}/atomics.*"):
        shutil.rmtree(path)
    q = Queue(name=name)
    with pytest.raises(OSError, match=r"clear\(\)"):
        q.get_nowait()
    assert (q.clear(), q.dead_letters.clear()) == (7, 2)
    q.put(np.ones(50_000))
    fail(q, max_deliveries=1)
    assert (q.dead_letters.requeue(), drain(q)) == (1, [1])


@pytest.mark.usefixtures("no_rechecks")
def test_stating_other_bounds_changes_them_and_drops_nothing(name):
    old = Queue(2, capacity_bytes=1000, name=name)
    old.put_many([bytes(5000), 1])
    (sender := threading.Thread(target=old.put, args=[bytes(2000)])).start()
    new = Queue(3, capacity_bytes=4000, name=name)
    sender.join(PATIENCE)
    assert (old.maxsize, old.capacity_bytes, old.full()) == (3, 4000, True)
    Queue(1, capacity_bytes=64, name=name)
    with pytest.raises(queue.Full):
        new.put_nowait(0)
    assert new.get_many(9) == [bytes(5000), 1, bytes(2000)] and new._fill().used_bytes == 0
    assert Queue(name=name).maxsize == 1


def test_the_command_line_shows_and_requeues(name):
    def command(*words):
        return json.loads(run_quietly([sys.executable, "-m", "atomics", *words, name, "--json"]))

    q = Queue(name=name)
    q.put_many(range(4))
    fail(q, max_deliveries=1)
    with q.borrow():
        state = command("show")["state"]
    assert [state[key] for key in ("messages", "borrowed", "dead_letters")] == [2, 1, 1]
    assert (command("requeue"), drain(q)) == ({"requeued": 1}, [2, 3, 0])


@pytest.mark.usefixtures("no_rechecks")
def test_a_task_that_gets_does_not_wait_behind_one_that_borrows():
    async def main():
        with q.borrow():
            borrower = asyncio.create_task(q.borrow_async().__aenter__())
            getter = asyncio.create_task(q.get_async())
            await asyncio.sleep(0.05)
            q.shutdown()
            with pytest.raises(Closed):
                await asyncio.wait_for(getter, PATIENCE)
        with pytest.raises(Closed):
            await borrower

    q = Queue()
    q.put(1)
    asyncio.run(main())


class Exits:
    def __reduce__(self):
        return sys.exit, (2,)


def test_a_message_whose_loading_exits_blocks_no_other():
    q = Queue()
    q.put_many([Exits(), 1])
    with pytest.raises(SystemExit), q.borrow():
        pass
    assert (len(q.dead_letters), drain(q)) == (1, [1])


def test_an_interrupt_dooms_no_message_whatever_the_limit():
    q = Queue()
    q.put(1)
    for _ in range(4):
        fail(q, max_deliveries=10)
    fail(q, KeyboardInterrupt, max_deliveries=3)
    assert (len(q.dead_letters), drain(q)) == (0, [1])


def test_messages_of_a_batch_go_back_in_order():
    q = Queue()
    q.put_many([0, 1, Unloadable(), 3, 4, 5])
    assert q.get_many(9) == [0, 1]
    with pytest.raises(ImportError):
        q.get()
    assert (fail(q), fail(q), drain(q)) == (3, 3, [3, 4, 5])
