"""The examples of the broadcast and of `wait`, run as a user would run them."""

import re

import pytest
from support import run_quietly
from test_examples import command_for

pytestmark = pytest.mark.parametrize("method", ["fork", "forkserver"])


@pytest.mark.needs_sweep
def test_camera_service(method):
    output = run_quietly(command_for(method, "camera_service"))
    assert "recorder: all 120 frames" in output
    assert "preview: back for frames 60 to 119" in output
    seen, skipped = re.search(r"detector: (\d+) frames, (\d+) skipped, .* 119", output).groups()
    assert int(seen) + int(skipped) == 120


def test_step_scheduler(method):
    output = run_quietly(command_for(method, "step_scheduler"))
    assert output == "200 steps, each answered by 4 workers\n"


def test_step_scheduler_notices_a_worker_that_never_claimed_its_ring(method):
    output = run_quietly(command_for(method, "step_scheduler", "--crash"))
    assert output == "stopping: worker 2 has ended\n"
