"""The short form of the crash storm, and proof that it notices faults."""

import sys
from itertools import count

import pytest
from storm import round as storm_round
from storm.__main__ import main
from support import ROOT, eventually, run_quietly, shm_files

from atomics import Lock, Producer, Queue
from atomics._memory import reclaim
from atomics._os.native import lib
from atomics._pool.dispatch import Dispatcher


def test_a_short_storm_finds_no_fault():
    command = [sys.executable, "-m", "storm", "--kills", "240", "--seed", "1"]
    summary = run_quietly(command, cwd=ROOT / "tests").splitlines()
    assert [line.split()[1] for line in summary[1:-1]] == ["40"] * 6
    assert summary[-1].endswith("no fault")


def every_tenth(owner, method, misbehave):
    """Sabotage that makes every tenth call `misbehave(real_method, ...)`."""
    real, calls = getattr(owner, method), count(1)

    def sabotaged(*args):
        return real(*args) if next(calls) % 10 else misbehave(real, *args)

    return owner, method, sabotaged


def cry_wolf(real, tx, message):
    raise tx._error(lib.AT_LOST)


SABOTAGE = {
    "torn": ("ring", every_tenth(Producer, "put", lambda put, tx, data: put(tx, data[:-1]))),
    "lost": ("queue", every_tenth(Queue, "put", lambda put, *args: None)),
    "doubled": ("queue", every_tenth(Queue, "put", lambda put, *args: (put(*args), put(*args)))),
    "false PeerLost": ("ring", every_tenth(Producer, "put", cry_wolf)),
    "hid a death": ("lock", (Lock, "_attempt", lambda lock: lock.recover().__enter__() or True)),
    "leaked": ("creators", (reclaim, "sweep", list)),
    "hang": ("pool", (Dispatcher, "recover", lambda *args: None)),
}


@pytest.mark.parametrize("complaint", SABOTAGE)
def test_the_storm_notices_sabotage(complaint, monkeypatch, capsys):
    before, (scene, patch) = shm_files(), SABOTAGE[complaint]
    monkeypatch.setattr(*patch)
    if complaint == "hang":
        monkeypatch.setattr(storm_round, "HANG_SECONDS", 1)
    assert main(["--kills", "500", "--only", scene]) == 1
    assert complaint in capsys.readouterr().out.partition("FAULT")[2]
    monkeypatch.undo()
    eventually(lambda: not reclaim.sweep() and shm_files() <= before)  # its actors are still dying
