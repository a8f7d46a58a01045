"""The short form of the crash storm, and proof that it notices faults."""

import sys

import pytest
from cases import gather
from storm import SCENES
from storm import round as storm_round
from storm.__main__ import main
from support import ROOT, eventually, run_quietly, shm_files

from atomics._memory import sweep


def test_a_short_storm_finds_no_fault():
    command = [sys.executable, "-m", "storm", "--kills", str(40 * len(SCENES)), "--seed", "1"]
    summary = run_quietly(command, cwd=ROOT / "tests").splitlines()
    assert [line.split()[1] for line in summary[1:-1]] == ["40"] * len(SCENES)
    assert summary[-1].endswith("no fault")


SABOTAGE = gather("SABOTAGE")


@pytest.mark.parametrize("complaint", SABOTAGE)
def test_the_storm_notices_sabotage(complaint, monkeypatch, capsys):
    before, (scene, patch) = shm_files(), SABOTAGE[complaint]
    monkeypatch.setattr(*patch)
    if complaint.startswith("hang"):
        monkeypatch.setattr(storm_round, "HANG_SECONDS", 1)
    assert main(["--kills", "500", "--only", scene]) == 1
    assert complaint.partition(",")[0] in capsys.readouterr().out.partition("FAULT")[2]
    monkeypatch.undo()
    eventually(lambda: not sweep.sweep() and shm_files() <= before)  # its actors are still dying
