"""What release 0.1.0 stored opens whole. tests/data/make_version_1.py shows what that is."""

import json
import os
import queue
import signal
import sys
import tarfile
from pathlib import Path
from threading import BrokenBarrierError

import numpy as np
import pytest
from support import FOLDER, PATIENCE, die, run_quietly

import atomics
from atomics._memory import sweep
from atomics._os import files

ARCHIVE = Path(__file__).parent.parent / "data/version_1.tar.gz"
RECORD = np.dtype([("time", "M8[s]"), ("place", "f4", (2,))])


@pytest.fixture
def stored(name):
    """Restores the archive under this test's name, and gives a function that opens an object.

    An id ends with its file's inode, so the links of named objects are renamed to match.
    """
    links, new_ids = {}, {}
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            original = member.linkname or member.name
            links.setdefault(original, (archive.extractfile(member).read(), []))[1].append(
                member.name
            )
    for original in sorted(links):  # Names sort before pins.
        content, filenames = links[original]
        scratch = FOLDER / f"{name}.restoring"
        scratch.touch(0o600)
        scratch.write_bytes(content)
        if original.startswith("atomics.name."):
            old = filenames[-1].removeprefix("atomics.seg.")
            new_ids[old] = f"{old[:16]}{scratch.stat().st_ino:x}"
        for filename in filenames:
            parts = [new_ids.get(part, part) for part in filename.split(".")]
            os.link(scratch, FOLDER / ".".join(parts).replace(".name.", f".name.{name}-"))
        scratch.unlink()
    return lambda kind, label: getattr(atomics, kind).open(f"{name}-{label}")


pytestmark = pytest.mark.needs_sweep  # No handle leads to the pins of a queue that is never opened.


def test_numbers(stored):
    assert (stored("Atomic", "atomic").load(), stored("Atomic", "atomic").dtype) == (
        -2.5,
        "float32",
    )
    assert stored("Counter", "counter").increment() == 2**40 + 1
    assert stored("AbortFlag", "flag").reason == "disk full"
    assert stored("AtomicArray", "cells").snapshot().tolist() == [[0, 0, 7], [14, 0, 0]]
    expected = np.array([(10, (1, 2)), (20, (3, 4))], RECORD)
    np.testing.assert_array_equal(stored("SharedArray", "array").array, expected, strict=True)


def test_locks(stored):
    with stored("Lock", "free-lock"), pytest.raises(atomics.OwnerDied):
        stored("Lock", "held-lock").acquire()
    with stored("Lock", "held-lock").recover() as owner_died:
        assert owner_died
    assert stored("Event", "event").is_set()
    with (semaphore := stored("Semaphore", "semaphore")):
        assert semaphore.get_value() == 3
    assert stored("Semaphore", "semaphore").get_value() == 4
    assert (stored("Barrier", "barrier").parties, stored("Barrier", "barrier").broken) == (3, False)
    assert stored("Barrier", "broken-barrier").broken


def test_a_ring(stored):
    with stored("Ring", "ring").consumer() as rx:
        assert rx.get_nowait() == b"before the cut"
        with pytest.raises(atomics.PeerLost):
            rx.get_nowait()
        after, grid, records = rx
    assert after == b"after the cut"
    assert (
        grid.flags.f_contiguous
        and grid.dtype == "int32"
        and grid.tolist() == [[0, 1, 2], [3, 4, 5]]
    )
    np.testing.assert_array_equal(records, np.array([(10, (1, 2))], RECORD), strict=True)


def check_shared_objects(objects):
    assert all(type(each).__name__ == kind for kind, each in objects.items())
    assert (objects["Atomic"], objects["Counter"]) == (11, 12)
    assert objects["AbortFlag"].reason == "inside"
    assert objects["SharedArray"].array.tolist() == [[4, 6], [8, 10]]
    assert objects["AtomicArray"].snapshot().tolist() == [0, 9]
    assert objects["Ring"].capacity_bytes == 64
    assert objects["Queue"].get_nowait() == 3
    assert objects["Event"].is_set()
    with objects["Lock"], objects["Semaphore"]:
        assert objects["Semaphore"].get_value() == 1
    with pytest.raises(BrokenBarrierError):
        objects["Barrier"].wait()  # Its own timeout has come with it.


def check_queue(messages):
    assert (messages.maxsize, messages.capacity_bytes, messages.qsize()) == (10, 16384, 7)
    messages.put_many(["new"] * 3)
    with pytest.raises(queue.Full):
        messages.put_nowait("beyond its bound")
    plain, other, arrays, (large, counter), objects, errors, more = (
        messages.get_nowait() for _ in range(7)
    )
    assert (plain, other) == ((1, "plain"), {1, 2})
    assert arrays["c"].tolist() == [0, 1, 2, 3] and arrays["f"].flags.f_contiguous
    assert np.array_equal(arrays["f"], np.eye(2, 3)) and arrays["f"].dtype == "uint8"
    assert np.array_equal(large, np.arange(50_000) % 7) and counter == 13
    check_shared_objects(objects)
    assert (errors[0].reason, errors[1].signal, errors[2]) == ("why", 9, atomics.WaitResult.OK)
    assert isinstance(more[0], atomics.PoolStatistics) and more[0].restarts == 6
    assert isinstance(more[1], atomics.PeerLost)
    assert messages.get_many(9) == ["new"] * 3


def test_a_queue_with_arrays_a_large_message_and_shared_objects(stored):
    sweep.sweep()
    check_queue(stored("Queue", "queue"))


def test_a_queue_that_was_shut_down(stored):
    assert list(stored("Queue", "shut-queue")) == ["last"]


@pytest.mark.parametrize("step", ["allocate", "link", "pwrite", "remove_below"])
def test_a_kill_during_a_migration_loses_nothing(step, stored, processes):
    def victim():
        def watch(frame, event, function):
            name = function.__name__ if event == "c_return" else frame.f_code.co_name
            if event.endswith("return") and name == step:
                die()

        sys.setprofile(watch)
        stored("Queue", "queue")

    assert hasattr(files, step)
    processes.join(processes.start(victim), exitcode=-signal.SIGKILL)
    sweep.sweep()
    check_queue(stored("Queue", "queue"))


def test_many_migrate_at_once(stored, processes):
    ready = atomics.Counter()

    def attach():
        ready.increment()
        ready.wait_at_least(6, PATIENCE)
        stored("Semaphore", "semaphore").release()
        assert stored("Queue", "queue").qsize() == 7

    processes.join(*[processes.start(attach) for _ in range(6)])
    assert stored("Semaphore", "semaphore").get_value() == 10


def test_ls_shows_them_without_migrating(stored, name):
    contents = {path: path.read_bytes() for path in FOLDER.glob(f"atomics.name.{name}-*")}
    listing = json.loads(run_quietly([sys.executable, "-m", "atomics", "ls", "--json"]))
    states = {entry["name"]: entry["state"] for entry in listing}
    assert not any(entry["problem"] for entry in listing)
    assert (states[f"{name}-queue"]["messages"], states[f"{name}-semaphore"]["value"]) == (7, 4)
    assert contents == {path: path.read_bytes() for path in contents}
