"""Every test must leave no process and nothing in /dev/shm behind."""

import gc
import multiprocessing
import uuid

import pytest
from hypothesis import HealthCheck, settings
from support import START_METHODS, Processes, shm_files

from atomics._memory import reclaim
from atomics._os import files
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


@pytest.fixture(autouse=True)
def leaves_nothing_behind():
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
        reclaim.sweep()  # what killed processes left; anything held, named or pinned stays
    assert not shm_files() - before, "shared memory was left behind"


@pytest.fixture
def processes(leaves_nothing_behind):
    """Starts processes, and kills those that still run when the test ends."""
    with Processes() as started:
        yield started


@pytest.fixture(params=START_METHODS)
def start_method(request):
    return request.param


@pytest.fixture
def name(leaves_nothing_behind):
    """A fresh name. It, and any name that starts with it, is unlinked afterwards."""
    fresh = f"test-{uuid.uuid4().hex}"
    yield fresh
    for filename in files.listing(files.NAME + fresh):
        files.remove(files.path_of(filename))


@pytest.fixture
def no_rechecks(monkeypatch):
    """Makes a lost wake-up a hang, here and in forked children, instead of a short delay."""
    monkeypatch.setattr(drivers, "RECHECK_SECONDS", 1000.0)
