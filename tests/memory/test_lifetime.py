"""Unnamed memory goes with its last holder, and never before."""

import errno
import os
import pickle
import signal
import threading
from pathlib import Path

import pytest
from kinds import each_kind
from support import (
    FOLDER,
    PATIENCE,
    die,
    eventually,
    is_running,
    python_command,
    run_python,
    run_quietly,
    shm_files,
    with_own_shm,
    without_secrets,
)

import atomics
from atomics import AbortFlag, Counter
from atomics._memory import pins, reclaim, sweep
from atomics._os import files, folder


@pytest.fixture
def new_files():
    before = shm_files()
    return lambda: shm_files() - before


@each_kind
def test_the_last_handle_frees_the_memory_without_a_sweep(kind, new_files):
    closed, dropped = kind.make(), kind.make()
    assert new_files() == {closed.segment_name, dropped.segment_name}
    closed.close()
    assert new_files() == {dropped.segment_name}
    del dropped
    assert not new_files()


def test_a_child_that_outlasts_its_parents_handle_frees_it(processes, start_method, new_files):
    flag = AbortFlag()
    with Counter() as counter:
        child = processes.start(count_after, flag, counter, method=start_method)
        counter.wait_at_least(1, PATIENCE)
    assert counter.segment_name in new_files()
    flag.set()
    processes.join(child)
    assert new_files() == {flag.segment_name}


def count_after(flag, counter):
    counter += 1
    flag.wait(PATIENCE)
    assert counter.increment() == 2


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "cycle = [counter]; cycle.append(cycle)",
        "pickle.dumps(counter)",
        "queue = atomics.Queue(); queue.put([counter, queue])",
        # Under gVisor, a thread that sleeps on a segment keeps it from its own process's exit.
        pytest.param(
            "threading.Thread(target=counter.wait_at_least, args=(1,), daemon=True).start()",
            marks=pytest.mark.needs("linux_futexes"),
        ),
        "pid = os.fork(); pid and os.waitpid(pid, 0); counter += 1",
        "atexit.register(counter.increment)",
    ],
)
def test_a_program_leaves_nothing_and_says_nothing(ending, new_files):
    run_python(
        f"import atexit, atomics, os, pickle, threading\ncounter = atomics.Counter()\n{ending}"
    )
    assert not new_files()


def test_no_helper_process_is_started():
    source = """
        import atomics, os, pickle
        pickle.loads(pickle.dumps(atomics.Ring()))
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            print("alone")
    """
    assert run_python(source) == "alone\n"


kept_until_exit = []


def keep_a_counter():
    kept_until_exit.append(Counter())


def test_a_child_of_multiprocessing_frees_what_it_still_holds(processes, start_method, new_files):
    processes.join(processes.start(keep_a_counter, method=start_method))
    assert not new_files()


def test_a_thread_that_outlasts_a_childs_target_still_holds(processes, new_files):
    seen = Counter()

    def target():
        counter = Counter(4)

        def later():
            threading.main_thread().join()
            seen.increment(pickle.loads(pickle.dumps(counter)).value)

        kept_until_exit.append(counter)
        threading.Thread(target=later).start()

    processes.join(processes.start(target))
    assert seen == 4
    assert new_files() == {seen.segment_name}


def test_a_sweep_spares_what_only_another_process_holds(processes, new_files):
    ready = AbortFlag()
    child = processes.start(lambda: (keep_a_counter(), ready.set(), signal.pause()))
    assert ready.wait(PATIENCE)
    held = new_files()
    sweep.sweep()
    assert new_files() == held and len(held) == 2
    processes.kill(child)
    sweep.sweep()
    assert new_files() == {ready.segment_name}


def test_the_next_programs_first_object_reclaims_what_a_kill_left(processes, new_files):
    def victim():
        pickle.dumps(Counter())
        queue = atomics.Queue()
        queue.put(Counter())
        queue.put(bytes(500_000))
        die()

    processes.join(processes.start(victim), exitcode=-9)
    assert len(new_files()) == 6
    source = """
        import atomics, os
        counter = atomics.Counter()
        print(counter.segment_name, flush=True)
        os._exit(0)
    """
    survivor = run_python(source).strip()
    assert new_files() == {survivor}


def test_killing_whole_groups_does_not_grow_shared_memory(processes):
    source = """
        import atomics, os, pickle, signal, sys, time
        from multiprocessing import util

        def program():
            os.setpgid(0, 0)
            held = atomics.Ring(capacity_bytes=4096), pickle.dumps(atomics.Counter())
            if os.fork():
                os.killpg(0, signal.SIGKILL)
            signal.pause()

        for _ in range(100):
            gone, alive = os.pipe()
            if not (pid := os.fork()):
                program()
            os.close(alive)
            os.waitpid(pid, 0)
            os.read(gone, 1)
            os.close(gone)
            print(sum(name.startswith("atomics.") for name in os.listdir(sys.argv[1])))
    """
    live = Counter(11)
    before = len(shm_files())
    counts = [int(line) for line in run_python(source, FOLDER).split()]
    files_per_program, still_dying = 3, 4
    assert len(counts) == 100 and max(counts) <= before + files_per_program * (1 + still_dying)
    assert pickle.loads(pickle.dumps(live)) == 11

    def all_swept():
        sweep.sweep()
        return len(shm_files()) <= before

    eventually(all_swept)


def test_a_dropped_queue_frees_what_waits_in_it(new_files):
    outer, inner = atomics.Queue(), atomics.Queue()
    inner.put(Counter())
    outer.put(inner)
    del inner, outer
    assert not new_files()


def two_queues_inside_each_other(**options):
    first, second = atomics.Queue(**options), atomics.Queue()
    first.put(second)
    second.put((first, Counter(6)))
    return first


def test_queues_that_only_keep_each_other_are_swept(new_files):
    two_queues_inside_each_other()
    left = new_files()
    assert set(sweep.sweep()) >= without_secrets(left) and not new_files()


@pytest.mark.parametrize("kept_by", ["handle", "name", "pickle", "queue"])
def test_queues_inside_each_other_stay_while_one_is_within_reach(kept_by, name):
    first = two_queues_inside_each_other(name=name if kept_by == "name" else None)
    outer = atomics.Queue()
    if kept_by == "queue":
        outer.put(first)
    reference = pickle.dumps(first if kept_by == "pickle" else None)
    if kept_by != "handle":
        first.close()
    sweep.sweep()
    find = {
        "handle": lambda: first,
        "name": lambda: atomics.Queue.open(name),
        "pickle": lambda: pickle.loads(reference),
        "queue": outer.get_nowait,
    }
    assert find[kept_by]().get_nowait().get_nowait()[1] == 6


def forbid_listing_the_folder(monkeypatch):
    def filenames():
        raise AssertionError("the whole folder was listed")

    monkeypatch.setattr(folder, "filenames", filenames)


def test_dropping_queues_and_pins_lists_nobody_elses_files(monkeypatch, new_files):
    queues = [atomics.Queue() for _ in range(20)]
    for queue in queues:
        queue.put(Counter())
        pickle.dumps(Counter())
    del queue
    with monkeypatch.context() as patch:
        forbid_listing_the_folder(patch)
        queues.clear()
        reclaim.drop_pins(pins.of_this_process())
    assert not new_files()


def test_a_child_beside_many_files_of_others_seldom_lists_them(processes, monkeypatch, new_files):
    listings, filenames = Counter(), folder.filenames
    monkeypatch.setattr(folder, "estimate_files", lambda _: 50_000)
    monkeypatch.setattr(folder, "filenames", lambda: (listings.increment(), filenames())[1])
    for _ in range(20):
        processes.join(processes.start(lambda: (keep_a_counter(), pickle.dumps(Counter()))))
    assert listings <= 4 and new_files() == {listings.segment_name}


def test_a_supervisor_that_kills_its_children_keeps_its_use_bounded(processes, new_files):
    started = Counter()

    def job():
        kept_until_exit.append(atomics.SharedArray(4 << 20, "uint8"))
        started.increment()
        signal.pause()

    for number in range(1, 41):
        child = processes.start(job)
        assert started.wait_at_least(number, PATIENCE)
        processes.kill(child)
    assert len(new_files()) < 20


def test_one_process_that_keeps_creating_reclaims_what_others_left(processes, new_files):
    Counter()
    processes.join(processes.start(lambda: (keep_a_counter(), die())), exitcode=-9)
    (left,) = new_files()
    eventually(lambda: atomics.SharedArray(1 << 20, "uint8").close() or left not in new_files())


def test_loading_races_safely_with_the_last_holder_leaving(processes):
    references, loaded = atomics.Queue(), Counter()

    def load_each():
        for reference in references:
            try:
                counter = pickle.loads(reference)
            except FileNotFoundError:
                continue
            assert Path(FOLDER, counter.segment_name).exists() and counter == 8
            loaded.increment()

    child = processes.start(load_each)
    for spin in range(500):
        with Counter(8) as counter:
            reference = pickle.dumps(counter)
            pickle.loads(reference)  # spends the pin
            references.put(reference)
            sum(range(spin * 20))
    references.put(pickle.dumps(Counter(8)))
    references.shutdown()
    processes.join(child)
    assert loaded >= 1


def test_a_name_that_goes_between_opening_and_holding_is_made_afresh(name, monkeypatch):
    old, hold = Counter(1, name=name), files.hold
    old.close()

    def unlink_first(*args):
        monkeypatch.undo()
        old.unlink()
        return hold(*args)

    monkeypatch.setattr(files, "hold", unlink_first)
    new = Counter(2, name=name)
    assert (new.created, new.value) == (True, 2)


def test_sending_an_object_whose_file_was_removed_names_the_cause():
    counter = Counter()
    Path(FOLDER, counter.segment_name).unlink()
    with pytest.raises(FileNotFoundError, match="removed its file"):
        pickle.dumps(counter)
    assert counter.increment() == 1


@pytest.mark.needs("mapping_locks")
def test_ten_thousand_counters_need_no_descriptors(new_files):
    source = """
        import atomics, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        counters = [atomics.Counter(n) for n in range(10_000)]
        print(sum(counter.increment() for counter in counters))
    """
    assert int(run_python(source)) == sum(range(10_001))
    assert not new_files()


def test_a_full_dev_shm_is_an_error_at_creation():
    source = """
        import atomics, os
        try:
            atomics.Ring(capacity_bytes=64 << 20, name="large")
        except OSError as error:
            print(error.errno, os.listdir("/dev/shm"), error)

        ring = atomics.Ring(capacity_bytes=8 << 20)
        counters = []
        try:
            while True:
                counters.append(atomics.Counter())
        except OSError as error:
            print(error.errno)
        with ring.producer() as tx:  # its pages were taken at creation
            tx.put_many([bytes(ring.max_message)] * 2)
    """
    refusal, filled = run_quietly(with_own_shm("16m", python_command(source))).splitlines()
    assert refusal.startswith(f"{errno.ENOSPC} [] ") and filled == str(errno.ENOSPC)
    assert "6710" in refusal and f"{16 << 20} free" in refusal and "--shm-size" in refusal


def test_running_out_of_pins_names_the_cause():
    source = """
        import atomics, pickle
        counter = atomics.Counter()
        try:
            for _ in range(100):
                pickle.dumps(counter)
        except OSError as error:
            print(error)
    """
    output = run_quietly(with_own_shm("1m,nr_inodes=20", python_command(source)))
    assert "no inodes left" in output


def test_an_orphan_keeps_the_memory_of_its_killed_parent(processes, new_files):
    orphan, go, seen = Counter(), AbortFlag(), Counter()

    def parent():
        counter = Counter(13)
        if pid := os.fork():
            orphan.increment(pid)
            die()
        go.wait(PATIENCE)
        seen.increment(pickle.loads(pickle.dumps(counter)).value)

    child = processes.start(parent)
    eventually(lambda: not is_running(child.pid))
    sweep.sweep()
    go.set()
    assert seen.wait_at_least(13, PATIENCE)
    eventually(lambda: not is_running(orphan.value))
    assert len(new_files()) == 3
