"""Every test must leave no process and nothing in /dev/shm behind."""

import gc
import multiprocessing
import os
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings
from support import START_METHODS, Processes, shm_files

from atomics import Corrupt
from atomics._memory import paths, reclaim, sweep
from atomics._memory.header import read_header
from atomics._os import files, folder
from atomics._wait import drivers, watcher

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


# A shell starts a background job with SIGINT ignored, and the tests' programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Under an emulator or a sandbox, this lists what the tests themselves cannot use.
HOST_LACKS = set(os.environ.get("HOST_LACKS", "").split())
if os.geteuid() != 0:
    HOST_LACKS.add("users")  # Only root can act as another user.


def pytest_addoption(parser):
    parser.addoption("--half", type=int, choices=[0, 1], help="run only every other test")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if (half := config.getoption("half")) is not None:
        items[:] = items[half::2]


def pytest_collection_finish():
    gc.freeze()  # Otherwise every search for leaks would walk all the tests and their imports.


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if lacking := set(marker.args) & HOST_LACKS:
            pytest.skip(f"this host lacks {', '.join(lacking)}")


@pytest.fixture(autouse=True)
def leaves_nothing_behind(request):
    """A sweep would hide a leak, so only a test that kills, or is marked, is forgiven one."""
    before = shm_files()
    yield
    children = multiprocessing.active_children()
    for child in children:
        child.kill()
        child.join()
    assert not children, "processes were left running"
    if shm_files() - before:
        watcher.release_dropped_words()
        gc.collect()
    left = shm_files() - before
    if left:
        sweep.sweep()
    if request.node.get_closest_marker("needs_sweep"):
        left = shm_files() - before
    assert not left, "shared memory was left behind"


@pytest.fixture
def processes(leaves_nothing_behind, request):
    """Starts processes, and kills those that still run when the test ends."""
    with Processes() as started:
        yield started
    if started.any_were_killed():
        request.node.add_marker("needs_sweep")


@pytest.fixture(params=START_METHODS)
def start_method(request):
    return request.param


@pytest.fixture
def name(leaves_nothing_behind):
    """A fresh name. It, and any name that starts with it, is unlinked afterwards."""
    fresh = f"test-{uuid.uuid4().hex}"
    yield fresh
    for taken in paths.with_prefix(paths.NAME + fresh, folder.filenames()):
        discard_name(fresh + taken)


def discard_name(name):
    """As `unlink`, for whatever a test has put there. It does not sweep."""
    path = paths.path_of(paths.NAME + name)
    try:
        with files.open_own(path) as fd:
            header = read_header(fd, name)
    except (OSError, ValueError, Corrupt):
        files.remove(path)
    else:
        files.remove(path)
        reclaim.let_go(header)


@pytest.fixture
def no_rechecks(monkeypatch):
    """Makes a lost wake-up a hang, here and in forked children, instead of a short delay."""
    monkeypatch.setattr(drivers, "RECHECK_SECONDS", 1000.0)
