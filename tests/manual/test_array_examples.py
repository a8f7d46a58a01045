"""The examples of arrays, run as a user would run them."""

import sys

import pytest
from support import ROOT, run_quietly


def run(example):
    return run_quietly([sys.executable, ROOT / "examples" / f"{example}.py"]).splitlines()


def test_the_pipeline_names_and_restarts_each_stage_and_loses_no_frame():
    *deaths, summary = run("frame_pipeline")
    assert sorted(deaths) == [
        f"{stage} died with exit code -9: restarting it"
        for stage in ("camera", "invert", "measure")
    ]
    assert summary == "120 of 120 frames arrived intact"


def test_histogram():
    assert run("histogram") == ["4000000 samples counted, 0 bins wrong"]


def test_histogram_with_numba():
    pytest.importorskip("numba")
    assert run("histogram_numba") == ["4000000 samples counted, 0 bins wrong"]
