"""A program that PyInstaller has frozen runs with no hints about hidden imports."""

import subprocess
import sys

import pytest
from support import run_quietly

import atomics

PROGRAM = """
import multiprocessing

import atomics


def count(hits):
    return hits.increment()


if __name__ == "__main__":
    multiprocessing.freeze_support()
    queue = atomics.Queue()
    queue.put(atomics.Counter())
    with atomics.ProcessPool(2) as pool:
        print(sorted(pool.map(count, [queue.get()] * 3)))
    print(all(getattr(atomics, name) for name in atomics.__all__))
"""


@pytest.mark.timeout(300)
def test_a_frozen_program(tmp_path):
    pytest.importorskip("PyInstaller")
    (tmp_path / "program.py").write_text(PROGRAM)
    # An editable install is found only through its path.
    build = ["PyInstaller", "--log-level=ERROR", f"--paths={atomics.__path__[0]}/..", "program.py"]
    subprocess.run([sys.executable, "-m", *build], cwd=tmp_path, check=True)
    assert run_quietly([tmp_path / "dist/program/program"]) == "[1, 2, 3]\nTrue\n"
