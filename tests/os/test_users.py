"""Refusals between users. tests/settings/ has what works after dropping root."""

import json
import os
import pickle
import sys

import pytest
from settings import NOBODY
from settings.host import become
from support import FOLDER, PATIENCE, run_python, run_quietly, shm_files

from atomics import Counter, Event, Queue
from atomics._channels.queue import growth
from atomics._memory import paths, sweep

pytestmark = pytest.mark.needs("users")


@pytest.fixture(autouse=True)
def others_can_use_the_folder():
    if not all(each.stat().st_mode & 1 for each in FOLDER.parents) or ~FOLDER.stat().st_mode & 7:
        pytest.skip("other users cannot write to the folder")


@pytest.mark.parametrize("side", ["put", "get"])
def test_a_refused_permission_is_neither_damage_nor_a_lack_of_room(
    side, processes, monkeypatch, tmp_path
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # Only root can reach it.
    monkeypatch.setattr(growth, "_choices", lambda least, *_: [(least, True)])
    queue = Queue()
    side == "get" and queue.put(bytes(100_000))

    def work():
        become(NOBODY)
        with pytest.raises(PermissionError, match="overflow folder"):
            queue.put(bytes(100_000)) if side == "put" else queue.get()

    processes.join(processes.start(work))
    assert queue.qsize() == (side == "get")
    queue.close()


@pytest.mark.parametrize("receive", [Queue.get, lambda queue: queue.get_many(9)])
def test_a_message_stays_if_its_receiver_may_not_open_an_object_inside(receive, processes):
    def work():
        become(NOBODY)
        sent.wait(PATIENCE)
        assert receive(queue) in ("first", ["first"])
        for _ in range(2):
            with pytest.raises(PermissionError, match="another user"):
                receive(queue)

    queue, sent, known = Queue(), Event(), Counter(1)
    child = processes.start(work)
    queue.put_many(["first", (known, Counter(2)), "last"])
    sent.set()
    processes.join(child)
    known.close()
    assert queue.get_many(9) == [(1, 2), "last"]


def test_a_pool_whose_parent_may_not_kill_a_worker_fails_and_ends_them_all():
    source = f"""
        import atomics, concurrent.futures, multiprocessing, os, pytest, time
        with atomics.ProcessPool(2, grace=0) as pool:
            pool.submit(abs, 1).result()
            os.setuid({NOBODY})
            other = pool.submit(time.sleep, 60)
            with pytest.raises(atomics.TaskTimeout):
                pool.schedule(time.sleep, (60,), task_timeout=0.01).result()
            with pytest.raises(concurrent.futures.BrokenExecutor, match="drop root before"):
                other.result()
        assert not multiprocessing.active_children()
    """
    run_python(source)
    sweep.sweep()


def test_a_queue_grows_under_any_umask(processes):
    def work():
        become(NOBODY)
        os.umask(0o777)
        queue.put(bytes(100_000))

    queue = Queue()
    processes.join(processes.start(work))
    assert queue.get_nowait() == bytes(100_000)


def test_a_folder_that_a_worker_cannot_write_to_says_whose_it_is(tmp_path):
    source = f"""
        import atomics, os, pytest
        atomics.Counter()
        os.setuid({NOBODY})
        with pytest.raises(PermissionError, match="uid {NOBODY}"):
            atomics.Counter()
    """
    run_python(source, env=os.environ | {"ATOMICS_DIR": str(tmp_path)})


def test_root_sees_another_users_objects_and_cannot_be_handed_a_planted_one(processes, name):
    made, done, references = Event(), Event(), Queue()

    def work():
        become(NOBODY)
        with Counter(5, name=name) as counter:
            references.put(counter)
            made.set()
            done.wait(PATIENCE)

    child = processes.start(work)
    assert made.wait(PATIENCE) and references.get() == 5
    shown = json.loads(run_quietly([sys.executable, "-m", "atomics", "show", name, "--json"]))
    assert (shown["kind"], shown["state"]) == ("Counter", {"value": 5})
    with pytest.raises(PermissionError, match="another user"):
        Counter.open(name)
    done.set()
    processes.join(child)
    os.unlink(paths.name_path(name))
    sweep.sweep()

    reference = pickle.dumps(ours := Counter())
    path = paths.segment_path(ours._id)
    ours.close()
    os.chown(path, NOBODY, NOBODY)
    with pytest.raises(PermissionError, match="another user"):
        pickle.loads(reference)
    os.chown(path, 0, 0)
    assert pickle.loads(reference) == 0


def test_roots_sweep_follows_no_link_that_another_user_has_made(processes, tmp_path):
    (precious := tmp_path / "1.message").touch()
    before = shm_files()

    def plant():
        become(NOBODY)
        (fake := FOLDER / "atomics.folder.12ab.1").mkdir()
        (fake / "link").symlink_to(tmp_path)
        (fake / "0.overflow").symlink_to(tmp_path)
        (FOLDER / "atomics.pins.12ab").symlink_to(tmp_path)

    processes.join(processes.start(plant))
    sweep.sweep()
    os.unlink(FOLDER / "atomics.pins.12ab")
    assert precious.exists() and shm_files() <= before
