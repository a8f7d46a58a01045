"""A process looks alive exactly while it lives, whatever it does with its descriptors."""

import mmap
import os
import pickle
import resource
import signal
from contextlib import suppress

import pytest
from support import FOLDER, PATIENCE, die, eventually, is_running, run_python

from atomics import Counter, Lock, OwnerDied, PeerLost, Queue, Ring
from atomics._memory import sweep
from atomics._os.folder import own_token
from atomics._os.native import lib

ROSTER = FOLDER / f".atomics.roster.{os.geteuid()}"


def close_and_reuse_descriptors():
    os.closerange(3, 1024)
    return [os.open(os.devnull, os.O_RDONLY) for _ in range(40)]


def hide_the_roster():
    ROSTER.rename(f"{ROSTER}.hidden")


@pytest.fixture
def roster_comes_back():
    yield
    with suppress(FileNotFoundError):
        os.rename(f"{ROSTER}.hidden", ROSTER)


@pytest.mark.parametrize("upset", [close_and_reuse_descriptors, hide_the_roster])
def test_one_of_its_two_locks_is_enough(upset, processes, roster_comes_back):
    lock, ring, ready, references = Lock(), Ring(), Counter(), Queue()

    def holder():
        with lock, ring.producer():
            references.put(pickle.dumps(Counter(6)))
            upset()
            ready.increment()
            signal.pause()

    child = processes.start(holder)
    assert ready.wait_at_least(1, PATIENCE)
    sweep.sweep()
    assert not lock.acquire(False) and ring._state()["producer"] == "alive"
    assert pickle.loads(references.get()) == 6
    child.kill()
    with pytest.raises(OwnerDied):
        lock.acquire(timeout=PATIENCE)
    with pytest.raises(PeerLost):
        ring.consumer().get(PATIENCE)


def test_a_process_whose_files_were_cleaned_away_still_lives(processes, roster_comes_back):
    lock, ready = Lock(), Counter()

    def holder():
        with lock:
            os.unlink(FOLDER / f".atomics.token.{own_token():x}")
            hide_the_roster()
            ready.increment()
            signal.pause()

    processes.start(holder)
    assert ready.wait_at_least(1, PATIENCE)
    assert not lock.acquire(False)


def test_a_process_that_removes_its_files_at_exit_never_looks_dead(processes):
    def holder(lock, step):
        lock.acquire()
        step.increment()
        lib.at_token_retire()
        step.increment()
        signal.pause()

    for _ in range(30):
        lock, step = Lock(), Counter()
        child = processes.start(holder, lock, step)
        assert step.wait_at_least(1, PATIENCE)
        while (step < 2, lock._probe()) == (True, lib.AT_BUSY):
            pass
        assert lock._probe() == lib.AT_BUSY and step == 2
        processes.kill(child)


def test_children_that_exit_abruptly_do_not_pile_up_files(tmp_path):
    source = """
        import atomics, os
        lock = atomics.Lock()
        for _ in range(400):
            if not (pid := os.fork()):
                with lock:
                    pass
                os._exit(0)
            os.waitpid(pid, 0)
        print(len(os.listdir(os.environ["ATOMICS_DIR"])))
    """
    assert int(run_python(source, env=os.environ | {"ATOMICS_DIR": str(tmp_path)})) < 300


def test_one_who_closed_its_descriptors_still_sees_who_lives(processes):
    ours, dead, done = Lock(), Lock(), Counter()
    processes.join(processes.start(lambda: (dead.acquire(), die())), exitcode=-9)

    def look():
        with Lock():
            close_and_reuse_descriptors()
        assert not ours.acquire(False)
        with pytest.raises(OwnerDied):
            dead.acquire(False)
        done.increment()

    with ours:
        processes.start(look)
        assert done.wait_at_least(1, PATIENCE)


def test_a_death_is_noticed_with_no_descriptor_left(processes):
    dead = Lock()
    processes.join(processes.start(lambda: (dead.acquire(), die())), exitcode=-9)

    def look():
        with Lock():
            resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        with suppress(OwnerDied):
            dead.acquire(False)
            os._exit(1)
        os._exit(0)

    processes.join(processes.start(look))


@pytest.mark.parametrize("reused_for", [os.devnull, FOLDER])
def test_a_fork_closes_no_descriptor_that_is_no_longer_ours(reused_for):
    source = f"""
        import atomics, os
        with atomics.Lock():
            os.closerange(3, 256)
        theirs = [os.open({str(reused_for)!r}, os.O_RDONLY) for _ in range(20)]
        if not (pid := os.fork()):
            print(len([os.fstat(fd) for fd in theirs]), flush=True)
            os._exit(0)
        os.waitpid(pid, 0)
    """
    assert run_python(source) == "20\n"


def test_a_child_does_not_keep_its_dead_parent_alive(processes):
    lock, orphan = Lock(), Counter()

    def parent():
        lock.acquire()
        if not (pid := os.fork()):
            signal.pause()
        orphan.increment(pid)
        die()

    processes.start(parent)
    assert orphan.wait_at_least(1, PATIENCE)
    try:
        with pytest.raises(OwnerDied):
            lock.acquire(timeout=PATIENCE)
    finally:
        os.kill(orphan.value, signal.SIGKILL)
        eventually(lambda: not is_running(orphan.value))


@pytest.mark.parametrize("role", ["producer", "consumer"])
def test_a_ring_in_a_buffer_refuses_a_process_with_another_folder(role, tmp_path):
    volume = tmp_path / "ring"
    volume.write_bytes(bytes(4096))
    source = f"""
        import atomics, mmap
        file = open({str(volume)!r}, "r+b")
        try:
            atomics.Ring.from_buffer(mmap.mmap(file.fileno(), 0)).{role}().close()
        except atomics.RoleTaken as error:
            print(error)
    """
    elsewhere = os.environ | {"ATOMICS_DIR": str(tmp_path)}
    with volume.open("r+b") as file:
        ring = Ring.from_buffer(mmap.mmap(file.fileno(), 0))
    with ring.producer():
        assert "set ATOMICS_DIR" in run_python(source, env=elsewhere)
    assert run_python(source, env=elsewhere) == ""
    assert os.listdir(tmp_path) == ["ring"]
