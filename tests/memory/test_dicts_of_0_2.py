"""The dicts of release 0.2.0 open whole, and grow. tests/data/make_dicts_of_0_2.py made them."""

import json
import os
import signal
import sys
import tarfile
from pathlib import Path

import pytest
from support import FOLDER, die, run_quietly

from atomics import AtomicDict

ARCHIVE = Path(__file__).parent.parent / "data/dicts_of_0_2.tar.gz"
CONTENT = {("session", number): {"id": number} for number in range(3000)}
CONTENT["in pieces"] = bytes(range(256)) * 4000


@pytest.fixture
def restore(name):
    def restore(label):
        with tarfile.open(ARCHIVE) as archive:
            (path := FOLDER / f"atomics.name.{name}").touch(0o600)
            path.write_bytes(archive.extractfile(label).read())
        return name

    return restore


def test_the_default_dict_keeps_its_entries_expiries_and_capacity(restore):
    d = AtomicDict(name=restore("default"))
    assert (d == CONTENT, d.capacity_bytes, d.evict) == (True, 16 << 20, False)
    assert d.time_left(("session", 0)) is None and d.time_left(("session", 1)) > 1e9
    with pytest.raises(OSError, match="capacity_bytes of 16777216"):
        d.set("large", bytes(15 << 20))
    AtomicDict(64 << 20, name=d.name).set("large", bytes(40 << 20))
    with d.lock("large"):
        assert d.pop("large") == bytes(40 << 20) and d == CONTENT


def test_a_full_cache_goes_on_evicting_and_then_grows(restore):
    d = AtomicDict.open(restore("cache"))
    assert d.evict and len(d) == 156 and all(key == value for key, value in d.items())
    d.set("new", 1)
    before = d.copy()
    AtomicDict(1 << 20, name=d.name)
    for key in range(1000, 9000):
        d.set(key, key)
    assert len(before) == 156 and d == before | {key: key for key in range(1000, 9000)}


def test_ls_shows_one_without_migrating(restore):
    name = restore("default")
    stored = (FOLDER / f"atomics.name.{name}").read_bytes()
    state = json.loads(run_quietly([sys.executable, "-m", "atomics", "show", name, "--json"]))[
        "state"
    ]
    assert (state["entries"], state["capacity_bytes"]) == (len(CONTENT), 16 << 20)
    assert (FOLDER / f"atomics.name.{name}").read_bytes() == stored


@pytest.mark.parametrize("moment", ["c_call", "c_return"])
def test_a_kill_during_the_migration_loses_nothing(restore, processes, moment):
    def victim():
        sys.setprofile(lambda _, event, called: event == moment and called is os.pwrite and die())
        AtomicDict.open(name)

    name = restore("default")
    processes.join(processes.start(victim), exitcode=-signal.SIGKILL)
    assert AtomicDict.open(name) == CONTENT


def test_a_limiter_replaces_the_old_defaults(restore):
    pytest.importorskip("limits")
    from atomics.limits import AtomicsStorage

    AtomicsStorage(f"atomics://{(name := restore('default'))}")
    assert (d := AtomicDict.open(name)).evict and d.capacity_bytes > 16 << 20 and d == CONTENT
