"""Every promise of settings/promises.py, in every setting of the table."""

import json
import subprocess

import pytest
from settings import SETTINGS, command
from settings.promises import CLAIMS, KINDS, PROMISES
from support import PATIENCE, ROOT, require_installed

import atomics

NAMES = [
    pytest.param(name, marks=[pytest.mark.needs("users")] * setting.needs_root)
    for name, setting in SETTINGS.items()
]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("setting", NAMES)
def test_every_promise_holds(setting, tmp_path_factory):
    if (waiters := SETTINGS[setting].waiters) != "threads":
        require_installed(waiters)
    program, limit = (
        command(setting, tmp_path_factory.mktemp("setting")),
        2 * PATIENCE * len(PROMISES),
    )
    result = subprocess.run(
        program, cwd=ROOT / "tests", capture_output=True, text=True, timeout=limit
    )
    assert result.returncode == 0, result.stderr
    outcomes = json.loads(result.stdout)
    assert outcomes == dict.fromkeys(each.__name__ for each in PROMISES), result.stderr
    assert not result.stderr


def test_every_kind_that_can_be_claimed_has_a_case():
    ways = {"acquire", "borrow", "lock", "producer", "publisher"}
    assert set(CLAIMS) == {label for label in KINDS if ways & set(dir(getattr(atomics, label)))}
