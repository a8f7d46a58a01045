"""What release 0.2.0 stored opens whole. tests/data/make_version_2.py shows what that is."""

import json
import os
import signal
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import FOLDER, die, run_quietly

import atomics
from atomics._memory import sweep

ARCHIVE = Path(__file__).parent.parent / "data/version_2.tar.gz"

pytestmark = pytest.mark.needs_sweep  # No handle leads to the pins of a queue that is never opened.


@pytest.fixture
def stored(name):
    """Restores the archive under this test's name, and gives a function that opens an object.

    An id ends with its file's inode, so the links of named objects are renamed to match.
    """
    new_ids, places = {}, {}

    def place_of(path):
        for old, new in new_ids.items():
            path = path.replace(old, new)
        path = f"/{path.lstrip('/')}".replace("/dev/shm", str(FOLDER))
        return Path(path.replace(".name.", f".name.{name}-"))

    with tarfile.open(ARCHIVE) as archive:
        members = archive.getmembers()
        for member in members:  # Names sort before pins.
            path = place_of(member.name)
            if member.isdir():
                path.mkdir(0o700)
            elif member.issym():
                path.symlink_to(on_disk := place_of(member.linkname))
            elif member.islnk():
                os.link(places[member.linkname], path)
            else:
                path.touch(0o600)
                path.write_bytes(archive.extractfile(member).read())
                places[member.name] = path
            if ".name." in member.name:
                (link,) = [each.name for each in members if each.linkname == member.name]
                old = link.rpartition(".")[2]
                new_ids[old] = f"{old[:16]}{path.stat().st_ino:x}"
    yield lambda kind, label: getattr(atomics, kind).open(f"{name}-{label}")
    os.unlink(FOLDER / f"atomics.name.{name}-queue")
    sweep.sweep()
    assert not [*on_disk.parent.glob(f"{on_disk.name}*")]


def check_queue(queue):
    queue.put("new")
    plain, (array, counter), (large, inner), new = (queue.get_nowait() for _ in range(4))
    assert (plain, counter, large, new) == ((1, "plain"), 13, b"on disk" * 100_000, "new")
    assert np.array_equal(array, np.arange(50_000) % 7)
    assert inner.get_nowait() == (bytes(100_000), 3)


def test_a_queue_with_extents_in_memory_and_on_disk(stored):
    sweep.sweep()
    check_queue(stored("Queue", "queue"))


@pytest.mark.parametrize("step", ["mkdir", "link", "symlink", "pwrite", "unlink"])
def test_a_kill_during_a_migration_loses_nothing(step, stored, processes):
    def victim():
        sys.setprofile(lambda _, event, called: event == "c_return" and called is fatal and die())
        stored("Queue", "queue")

    fatal = getattr(os, step)
    processes.join(processes.start(victim), exitcode=-signal.SIGKILL)
    sweep.sweep()
    check_queue(stored("Queue", "queue"))


def test_ls_shows_the_queue_without_migrating(stored, name):
    shown = run_quietly([sys.executable, "-m", "atomics", "show", f"{name}-queue", "--json"])
    state = json.loads(shown)["state"]
    assert state["messages"] == 3 and state["disk_bytes"] > 700_000


def test_the_other_kinds(stored):
    assert stored("Semaphore", "semaphore").get_value() == 4
    with stored("RLock", "held-rlock").recover() as owner_died:
        assert owner_died
    with (condition := stored("Condition", "condition")):
        assert not condition.wait(0.001)
    assert stored("AtomicDict", "dict").copy() == {"hits": 7, "user": {"id": 1}}
    with stored("Broadcast", "broadcast").subscriber(latest=True) as rx:
        assert rx.get_nowait() == "latest"
