"""The short form of the crash storm, and proof that it notices faults."""

import sys

import pytest
from cases import gather
from storm import SCENES
from storm import round as storm_round
from storm.__main__ import main
from support import ROOT, eventually, run_quietly, shm_files

from atomics._memory import sweep


@pytest.mark.parametrize("scene", SCENES)
def test_a_short_storm_finds_no_fault(scene):
    kills = "20" if scene.startswith("pool") else "40"  # A pool pauses between replacements.
    command = [sys.executable, "-m", "storm", "--kills", kills, "--seed", "1", "--only", scene]
    _, row, summary = run_quietly(command, cwd=ROOT / "tests").splitlines()
    assert row.split()[:2] == [scene, kills] and summary.endswith("no fault")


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
