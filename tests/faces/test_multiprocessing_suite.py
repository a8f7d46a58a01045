"""atomics.multiprocessing, judged by code that we did not write."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest
from support import PATIENCE, run_python

SUITE = Path(__file__).with_name("cpython_suite.py")

# These spend most of their time asleep, so they run side by side.
GROUPS = ["Queue", "Value", "Barrier"], ["Lock"], ["Pool"]


@pytest.mark.needs_sweep
@pytest.mark.timeout(200)
def test_cpythons_own_tests_pass(processes, start_method):
    if not (
        importlib.util.find_spec("test") and importlib.util.find_spec("test._test_multiprocessing")
    ):
        pytest.skip("this Python was installed without its tests")
    for program in [processes.popen([sys.executable, SUITE, start_method, *g]) for g in GROUPS]:
        output, errors = program.communicate(timeout=9 * PATIENCE)
        assert program.returncode == 0, output + errors
        assert int(re.search(r"Ran (\d+) tests", output)[1]) >= 9


@pytest.mark.needs_sweep
@pytest.mark.needs("sysfs")  # Without it, torch complains on stderr.
def test_a_dataloader_epoch():
    if not importlib.util.find_spec("torch"):  # Importing it here would start threads before forks.
        pytest.skip("torch is not installed")
    run_python("""
        import torch
        from torch.utils.data import DataLoader, TensorDataset

        import atomics
        import atomics.multiprocessing as mp

        data = TensorDataset(torch.arange(4096.0).reshape(256, 16), torch.arange(256))
        for persistent in False, True:
            loader = DataLoader(
                data, 8, num_workers=1, persistent_workers=persistent,
                multiprocessing_context=mp.get_context("fork"),
            )
            for epoch in range(2):
                batches = iter(loader)
                assert isinstance(batches._worker_result_queue, atomics.Queue)
                for column, expected in zip(zip(*batches), data.tensors, strict=True):
                    assert torch.equal(torch.cat(column), expected)
    """)
