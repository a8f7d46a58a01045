import os
import re
import signal
import subprocess
import sys

import pytest
from support import PATIENCE, python_command, run_quietly, shm_files

ROW = re.compile(r"  (\S.*?) +([\d,]+) +([\d,]+) +([\d,]+) +([\d,.]+) ms  (exact|WRONG)")


def test_the_demo_reports_every_race(tmp_path):
    before = shm_files()
    output = run_quietly([sys.executable, "-m", "atomics", "demo"], cwd=tmp_path)
    rows = ROW.findall(output)
    assert [row[0] for row in rows] == [
        "plain shared += 1",
        "multiprocessing.Value, locked",
        "atomics.Counter",
        "multiprocessing.Queue",
        "atomics.Ring",
        "atomics.AbortFlag",
    ]
    for label, *numbers, verdict in rows:
        expected, got, lost, milliseconds = (float(each.replace(",", "")) for each in numbers)
        assert expected == got + lost and milliseconds >= 0
        assert (verdict == "exact") == (lost == 0)
        assert lost == 0 or label.startswith("plain")
    assert shm_files() <= before


@pytest.mark.parametrize(
    "fault",
    [
        "demo._add_atomically = lambda counter: counter.increment()",
        "atomics.Consumer.get = lambda self: next(self)[::-1]",
        "atomics.AbortFlag.reason = 'another'",
    ],
)
def test_the_demo_fails_if_the_library_is_wrong(fault):
    source = f"""
        import atomics, sys
        from atomics._cli import demo
        demo.INCREMENTS = demo.MESSAGES = 100
        {fault}
        sys.exit(demo.run())
    """
    result = subprocess.run(python_command(source), capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "atomics gave a wrong result\n")
    assert re.search(r"atomics\..*WRONG", result.stdout)


def test_ctrl_c_ends_the_demo_quietly(processes):
    source = """
        import os, signal, sys
        from atomics import _cli
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        _cli.demo._add_plainly = lambda shared: (os.write(1, b"racing\\n"), signal.pause())
        sys.exit(_cli.main())
    """
    demo = processes.popen(python_command(source, "demo"), start_new_session=True)
    assert "racing\n" in demo.stdout
    os.killpg(demo.pid, signal.SIGINT)
    assert demo.communicate(timeout=PATIENCE)[1] == ""
    assert demo.returncode == 128 + signal.SIGINT
