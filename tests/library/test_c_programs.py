"""What a C or C++ program gets from the package."""

import re
import shlex
import sys

import pytest
from c_library import ARCHIVE, HEADER
from support import ROOT, run_quietly

from atomics import Counter, Ring
from atomics._cli import config

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def symbols(*options):
    lines = run_quietly(["nm", "--format=posix", *options, ARCHIVE]).splitlines()
    return {line.split()[0] for line in lines[1:]}


def test_the_library_exports_exactly_what_the_header_declares():
    declared = set(re.findall(r"(?m)^[a-z].*\b(atomics_\w+)\(", HEADER.read_text()))
    assert symbols("--extern-only", "--defined-only") == declared


def test_the_library_needs_no_python_and_cannot_print_exit_or_catch_signals():
    forbidden = r"_?Py|_*(v?f?printf|f?puts|perror|exit|abort|assert|signal|sigaction|raise)"
    needed = symbols("--undefined-only")
    assert "mmap" in needed and not [name for name in needed if re.match(forbidden, name)]


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c11"), ("c++", "c++17")])
def test_the_program_in_the_manual_builds_with_one_command(tmp_path, name, compiler, standard):
    program = re.search(r"(?s)```c\n(.*?)```", (ROOT / "docs/c.md").read_text())[1]
    source = tmp_path / f"sensor.{'c' if compiler == 'cc' else 'cpp'}"
    source.write_text(
        program.replace('"readings"', f'"{name}"').replace('"sent"', f'"{name}-sent"')
    )
    flags = run_quietly([sys.executable, "-m", "atomics", "config", "--cflags", "--libs"]).split()
    run_quietly([compiler, f"-std={standard}", *STRICT, source, *flags], cwd=tmp_path)
    with Ring(name=name) as ring, Counter(name=f"{name}-sent") as sent, ring.consumer() as rx:
        run_quietly([tmp_path / "a.out"])
        assert [each.tolist() for each in rx] == [[n, 0.5] for n in range(100)] and sent == 100


def test_the_flags_survive_a_shell(monkeypatch, capsys):
    monkeypatch.setattr(config, "FOLDER", "/josé's (new) venv")
    config.run(cflags=True, libs=False)
    printed = capsys.readouterr().out
    assert shlex.split(printed) == ["-I/josé's (new) venv"] and "josé" in printed


def test_the_camera_example_outlives_its_camera():
    lost, closed, total = run_quietly(
        [sys.executable, ROOT / "examples/cpp_camera.py"]
    ).splitlines()
    assert "lost with status -9" in lost and closed.endswith("closed with status 0")
    seen, taken = map(int, re.findall(r"\d+", total))
    assert seen >= 50 and taken - seen in (0, 1)
