"""A default queue has no bound: it grows, shrinks again, and overflows to disk."""

import logging.handlers
import os
import shutil
import stat
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support import (
    FOLDER,
    PATIENCE,
    die,
    eventually,
    in_own_mounts,
    python_command,
    run_python,
    run_quietly,
    shm_files,
    with_own_shm,
)

from atomics import Counter, Queue
from atomics._channels.queue import growth, shrinking
from atomics._memory import overflow, sweep
from atomics._os import folder

IDLE_BYTES = 512 << 10
LARGE = bytes(1 << 20)


def shared_bytes(q):
    """What the queue's files take in shared memory."""
    total = 0
    for name in shm_files():
        if q._id in name:
            with suppress(FileNotFoundError):
                total += (FOLDER / name).lstat().st_size
    return total


@pytest.fixture
def short_of_memory(monkeypatch, tmp_path):
    """New queues overflow into the folder that this gives, from their first growth on."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(growth, "_choices", lambda least, preferred, _: [(preferred, True)])
    return tmp_path


@pytest.mark.parametrize(
    ("count", "task"),
    [(14, np.ones((1080, 1920, 3), "u1")), (12_000, bytes(1000))],
    ids=["frames", "small"],
)
def test_all_tasks_are_put_before_any_result_is_taken(processes, count, task):
    tasks, results = Queue(), Queue()
    processes.start(lambda: results.put_many(iter(tasks.get, None)))
    for number in range(count):
        tasks.put((number, task), timeout=PATIENCE)
    tasks.put(None)
    processes.join()
    for number in range(count):
        got, result = results.get_nowait()
        assert got == number and len(result) == len(task)


def test_a_queue_handler_drops_nothing_of_a_burst():
    q = Queue()
    handler = logging.handlers.QueueHandler(q)
    for number in range(3000):
        handler.emit(logging.makeLogRecord({"msg": f"{number:4000}"}))
    assert not q.full()
    assert [int(record.msg) for record in q.get_many(9999)] == list(range(3000))


def test_a_backlog_takes_memory_in_proportion_and_gives_it_back():
    q = Queue()
    for _ in range(3):  # Growing again at once must not pass for a stream.
        assert shared_bytes(q) <= IDLE_BYTES
        q.put_many([bytes(1000)] * 30_000)
        assert 30e6 < shared_bytes(q) < 36e6
        assert len(q.get_many(20_000)) == 20_000
        assert shared_bytes(q) < 19e6
        assert len(q.get_many(20_000)) == 10_000
    assert shared_bytes(q) <= IDLE_BYTES


def stream_through(q):
    for _ in range(6):
        q.put(LARGE)
        assert q.get() == LARGE


def test_a_stream_keeps_its_memory_only_while_it_runs():
    q, threads = Queue(), threading.enumerate()
    eventually(lambda: stream_through(q) or shared_bytes(q) > IDLE_BYTES)
    assert threading.enumerate() == threads
    eventually(lambda: shared_bytes(q) <= IDLE_BYTES)
    eventually(lambda: not shrinking._watches)  # The thread holds the queue until it has finished.


@pytest.mark.parametrize("ending", ["exit", "close", "kill"])
def test_a_streams_memory_goes_back_however_its_receiver_ends(processes, ending):
    def receive():
        stream_through(q)
        {"exit": int, "close": lambda: (q.close(), die()), "kill": die}[ending]()

    q = Queue()
    processes.join(processes.start(receive), exitcode=0 if ending == "exit" else -9)
    if ending == "kill":
        eventually(lambda: (sweep.sweep(), shared_bytes(q) <= IDLE_BYTES)[1])
    assert shared_bytes(q) <= IDLE_BYTES


def test_a_queue_that_is_never_empty_gives_back_a_large_messages_memory():
    def trickle():
        for _ in range(50):
            q.put(0)
            q.get()
        return shared_bytes(q) < 5e6

    q = Queue()
    q.put_many([bytes(30_000_000), 0])
    eventually(trickle)


def test_a_closed_handle_maps_no_extent():
    with Queue() as q:
        q.put_many([LARGE] * 3)
        q.get()
    assert q._id not in Path("/proc/self/maps").read_text()


def test_overflow_is_private_in_order_and_the_same_for_every_user(short_of_memory, name):
    with Queue(name=name) as q:
        q.put_many((number, LARGE, Counter(number)) for number in range(9))
    (own_folder,) = short_of_memory.iterdir()
    (secret,) = own_folder.iterdir()
    modes = {stat.S_IMODE(each.stat().st_mode) for each in (secret, *secret.iterdir())}
    assert stat.S_IMODE(own_folder.stat().st_mode) == 0o711
    assert modes == ({0o700, 0o600} if os.geteuid() else {0o777, 0o666})
    sweep.sweep()
    source = """
        import sys, atomics
        messages = atomics.Queue.open(sys.argv[1]).get_many(99)
        print([(number, len(data), count.value) for number, data, count in messages])
    """
    output = run_python(source, name, env={**os.environ, "TMPDIR": "/nowhere"})
    assert output.strip() == str([(number, len(LARGE), number) for number in range(9)])
    assert not list(short_of_memory.iterdir())


@pytest.mark.parametrize("ending", ["close", "discard", "kill"])
def test_unread_overflow_goes_with_its_queue(short_of_memory, processes, ending):
    def fill():
        q = Queue()
        q.put_many([LARGE] * 9)
        assert list(short_of_memory.iterdir())
        {"close": q.close, "discard": lambda: q.shutdown(immediate=True), "kill": die}[ending]()
        assert not list(short_of_memory.iterdir())

    processes.join(processes.start(fill), exitcode=-9 if ending == "kill" else 0)
    sweep.sweep()
    assert not list(short_of_memory.iterdir())


def test_overflow_that_a_reboot_has_orphaned_goes_and_other_hosts_stays(short_of_memory):
    ours, theirs = Path(f"{overflow.new_prefix()}12ab"), short_of_memory / "atomics.0.12ab"
    for orphan in ours, theirs:
        orphan.mkdir()
        (orphan / "1.message").touch()
    Queue().put(LARGE)
    assert list(short_of_memory.iterdir()) == [theirs]


def test_a_temporary_folder_that_was_cleaned_away_is_made_again(short_of_memory):
    q = Queue()
    shutil.rmtree(short_of_memory)
    q.put(LARGE)
    assert q.get() == LARGE


def test_a_receiver_that_cannot_reach_the_overflow_folder_loses_nothing(short_of_memory):
    q = Queue()
    q.put_many([1, LARGE, 2])
    (own_folder,) = short_of_memory.iterdir()
    hidden = own_folder.rename(short_of_memory / "hidden")
    assert q.get_many(9) == [1]
    for receive in q.get, lambda: q.get_many(9):
        with pytest.raises(OSError, match=own_folder.stem):
            receive()
    hidden.rename(own_folder)
    assert q.get_many(9) == [LARGE, 2]


def test_a_queue_whose_overflow_is_gone_for_good_can_be_discarded(short_of_memory):
    q = Queue()
    q.put_many([LARGE] * 9)
    shutil.rmtree(short_of_memory)
    q.shutdown(immediate=True)
    assert list(q) == []


def test_the_overflow_folder_is_never_in_shared_memory(monkeypatch):
    monkeypatch.setenv("TMPDIR", folder.path())
    assert not overflow.new_prefix().startswith(f"{folder.path()}/atomics")


def test_a_backlog_leaves_a_small_shm_to_others(tmp_path):
    source = """
        import shutil, atomics, numpy as np

        first, second = atomics.Queue(), atomics.Queue()
        first.put_many(np.full(12_000_000, number, "u1") for number in range(6))
        first.put(bytes(70_000_000))
        assert shutil.disk_usage("/dev/shm").free > 16 << 20
        idle = [atomics.Queue() for _ in range(100)]
        for _ in range(6):
            second.put_nowait(first.get_nowait())
        assert [int(frame[-1]) for frame in second.get_many(9)] == list(range(6))
        assert len(first.get_nowait()) == 70_000_000
    """
    run_quietly(
        with_own_shm("64m", python_command(source)), env={**os.environ, "TMPDIR": str(tmp_path)}
    )
    assert not list(tmp_path.iterdir())


def test_a_long_temporary_folder_takes_the_overflow_of_a_full_shm(tmp_path):
    source = """
        import contextlib, atomics

        q = atomics.Queue()
        with contextlib.suppress(OSError), open("/dev/shm/ballast", "wb", 0) as ballast:
            while ballast.write(bytes(4096)):
                pass
        q.put(bytes(1_000_000))
        assert q.get() == bytes(1_000_000)
    """
    (deep := tmp_path / ("x" * 120)).mkdir()
    run_quietly(with_own_shm("1m", python_command(source)), env={**os.environ, "TMPDIR": str(deep)})


def test_a_put_that_neither_memory_nor_disk_can_hold_changes_nothing(tmp_path):
    source = """
        import errno, os, sys, atomics, pytest

        def files():
            return [each for top in ("/dev/shm", sys.argv[1]) for each in os.walk(top)]

        counter = atomics.Counter()
        q = atomics.Queue()
        with pytest.raises(OSError, match=f"/dev/shm.*{sys.argv[1]}") as raised:
            q.put_many((number, bytes(500_000)) for number in range(99))
        assert raised.value.errno == errno.ENOSPC
        sent, before = raised.value.sent, files()
        assert sent > 20  # It has used nearly all of both, but another queue can move.
        with atomics.Queue() as other:
            other.put(bytes(500_000))
        with pytest.raises(OSError, match="overflow folder"):
            q.put((counter, bytes(5_000_000)), timeout=1)
        assert files() == before
        assert [message[0] for message in q.get_many(99)] == list(range(sent))
        q.put(bytes(5_000_000))
    """
    mounts = (
        f"mount -t tmpfs -o size=8m tmpfs /dev/shm && mount -t tmpfs -o size=8m tmpfs {tmp_path}"
    )
    command = in_own_mounts(mounts, python_command(source, tmp_path))
    run_quietly(command, env={**os.environ, "TMPDIR": str(tmp_path)})


def test_a_sweep_finds_the_pins_of_a_killed_sender_while_the_queue_is_held(processes):
    class Dying(Queue):
        def _offer(self, *args):
            die()

    q = Dying()
    before = shm_files()
    processes.join(processes.start(lambda: q.put(Counter(1))), exitcode=-9)
    assert shm_files() != before
    sweep.sweep()
    assert shm_files() == before


class SweptOnTheWay(Queue):
    """A sweep comes while the queue is empty, and a message's pins are on their way in or out."""

    def _offer(self, *args):
        sweep.sweep()
        return super()._offer(*args)

    def _take(self, *args):
        taken = super()._take(*args)
        sweep.sweep()
        return taken


def test_a_sweep_leaves_the_pins_of_a_message_on_its_way():
    q = SweptOnTheWay()
    q.put(Counter(5))
    assert q.get_nowait() == 5
