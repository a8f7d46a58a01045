"""Other projects' own tests, unedited, before and after atomics.multiprocessing.install().

    python compare.py FOLDER [PROJECT...]

It installs each project's source release into the Python that runs it, and unpacks it in FOLDER.
"""

import os
import shutil
import subprocess
import sys
from glob import glob
from pathlib import Path
from xml.etree import ElementTree

# Each has its version, what else its tests need, and the tests that use multiprocessing.
PROJECTS = {
    "aiomultiprocess": ("0.9.1", "", "aiomultiprocess/tests/*.py -k not(perf)"),
    "joblib": ("1.6.0", "numpy", "joblib/test/test_*.py -k multiprocessing"),
    "logbook": ("1.10.1", "", "tests/test_queues.py -k multi_processing"),
    "multiprocessing_logging": ("0.4.0", "", "tests"),
    "pebble": ("5.2.3", "", "test/test_process_pool_fork.py test/test_concurrent_process_*.py"),
    "pypeln": ("0.4.9", "hypothesis cytoolz setuptools<80", "pypeln/process"),
    "schwimmbad": ("0.4.2", "joblib", "tests/test_pools.py"),
}

# Each test that differs, and why.
KNOWN = {}


def pip(*words):
    subprocess.run([sys.executable, "-m", "pip", "-qq", *map(str, words)], check=True)


def fetch(name, version, needs, folder):
    pip("install", f"{name}=={version}", *needs.split())
    if not (source := folder / f"{name}-{version}").exists():
        pip("download", "--no-deps", "--no-binary", name, "--dest", folder, f"{name}=={version}")
        shutil.unpack_archive(f"{source}.tar.gz", folder, filter="data")
    return source


def start(source, tests, label, *options):
    copy = shutil.copytree(source, f"{source}.{label}", dirs_exist_ok=True)
    words = [each for word in tests.split() for each in sorted(glob(word, root_dir=copy)) or [word]]
    options += "--rootdir=.", "-o", "addopts=", "--timeout", "60", "--junit-xml", f"{copy}.xml"
    with open(f"{copy}.log", "w") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", *options, *words],
            cwd=copy,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent)},
            stdout=log,
            stderr=log,
        )


def passed(report):
    cases = ElementTree.parse(report).iter("testcase")
    others = {"failure", "error", "skipped"}
    return {
        f"{case.get('classname')}.{case.get('name')}"
        for case in cases
        if others.isdisjoint(child.tag for child in case)
    }


def compare(name, folder):
    version, needs, tests = PROJECTS[name]
    source = fetch(name, version, needs, folder)
    for run in start(source, tests, "before"), start(source, tests, "after", "-p", "installing"):
        run.wait()
    before, after = passed(f"{source}.before.xml"), passed(f"{source}.after.xml")
    print(f"{name}: {len(before)} pass before, and {len(after)} after", flush=True)
    for test in sorted(before - after):
        print(f"  {test}: {KNOWN.get(test, f'see {source}.after.log')}")
    return bool(before) and before - after <= KNOWN.keys()


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    sys.exit(not all([compare(name, folder) for name in sys.argv[2:] or PROJECTS]))  # noqa: C419
