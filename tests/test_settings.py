"""Every promise of settings/promises.py, in every setting of the table."""

import json
import subprocess
from functools import cache

import pytest
from settings import SETTINGS, command
from settings.promises import CLAIMS, KINDS, PROMISES
from support import PATIENCE, ROOT, require_installed

import atomics

NAMES = [
    pytest.param(name, marks=[pytest.mark.needs("users")] * setting.needs_root)
    for name, setting in SETTINGS.items()
]


@pytest.fixture(scope="module")
def outcomes_in(tmp_path_factory):
    @cache
    def run(name):
        if (waiters := SETTINGS[name].waiters) != "threads":
            require_installed(waiters)
        program = command(name, tmp_path_factory.mktemp("setting"))
        limit = 2 * PATIENCE * len(PROMISES)
        return subprocess.run(
            program, cwd=ROOT / "tests", capture_output=True, text=True, timeout=limit
        )

    return run


@pytest.mark.timeout(300)
@pytest.mark.parametrize("promise", [each.__name__ for each in PROMISES])
@pytest.mark.parametrize("setting", NAMES)
def test_a_promise_holds(setting, promise, outcomes_in):
    result = outcomes_in(setting)
    assert result.returncode == 0, result.stderr
    outcome = json.loads(result.stdout)[promise]
    assert outcome is None, f"{outcome}\n{result.stderr}"
    assert not result.stderr or any(json.loads(result.stdout).values()), result.stderr


def test_every_kind_that_can_be_claimed_has_a_case():
    ways = {"acquire", "producer", "publisher"}
    assert set(CLAIMS) == {label for label in KINDS if ways & set(dir(getattr(atomics, label)))}
