"""What workers use: threads, memory, and their copies of a large function."""

import mmap
import os
import resource
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from pool_support import echo, forked_pool, script
from support import PATIENCE, eventually, run_quietly, shm_files

from atomics import Counter, ProcessPool, WorkerDied, worker_index
from atomics._os import cpus, room, usage

MIB = 1 << 20
kept = []


@pytest.mark.parametrize("option", ["threads_per_worker", "max_memory_per_worker"])
@pytest.mark.parametrize("bad", [0, -1, 1.5, "2", True, 1 << 64])
def test_a_count_that_is_no_positive_integer_is_refused_at_once(option, bad):
    with pytest.raises((TypeError, ValueError), match=option):
        ProcessPool(**{option: bad})


def test_the_cpus_are_shared_out_unless_the_user_has_chosen(monkeypatch):
    def variables(**options):
        with ProcessPool(2, "fork", **options) as pool:
            return list(pool.map(os.getenv, ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]))

    monkeypatch.setattr(cpus, "usable", lambda: 7)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "5")
    assert (variables(), variables(threads_per_worker=4)) == (["3", "5"], ["4", "4"])
    assert "OMP_NUM_THREADS" not in os.environ


def test_numpy_obeys_however_its_worker_started(tmp_path):
    source = """
        import atomics, numpy, threadpoolctl

        def threads():
            return {each["num_threads"] for each in threadpoolctl.threadpool_info()}

        if __name__ == "__main__":
            before = threads()
            for context in None, "fork", "spawn", "forkserver":
                with atomics.ProcessPool(1, context, threads_per_worker=1) as pool:
                    print(pool.submit(threads).result(), threads() == before)
    """
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert run_quietly(script(tmp_path, source), env=environment) == "{1} True\n" * 4


def leak(mebibytes, pause=0):
    """With malloc, it might get free memory that the worker has inherited, and not grow."""
    kept.append(pages := mmap.mmap(-1, mebibytes * MIB, mmap.MAP_PRIVATE))
    pages[:: mmap.PAGESIZE] = b"x" * (len(pages) // mmap.PAGESIZE)
    time.sleep(pause)
    return os.getpid()


@pytest.mark.needs("proc")
def test_a_worker_that_has_grown_is_replaced_and_no_task_fails_for_that():
    with forked_pool(max_memory_per_worker=50 * MIB) as pool:
        pids = list(pool.map(leak, [30] * 6))
    assert [*map(pids.count, pids)] == [2] * 6


@pytest.mark.needs("proc")
@pytest.mark.parametrize("pause", [0, 2 * PATIENCE])
def test_a_task_that_adds_too_much_is_killed_and_told_why(pause):
    with forked_pool(max_memory_per_worker=20 * MIB) as pool:
        greedy, modest = pool.submit(leak, 40, pause), pool.submit(leak, 1)
        with pytest.raises(WorkerDied, match=f"max_memory_per_worker, {20 * MIB} bytes"):
            greedy.result(PATIENCE)
        assert modest.result(PATIENCE)
        assert "max_memory" not in str(pool.submit(os._exit, 1).exception(PATIENCE))


def test_a_task_that_uses_up_its_resource_limit_in_small_objects():
    def fill():
        nodes = []
        while True:
            nodes.append([len(nodes)] * 10)

    for limit in 36 * MIB, 44 * MIB, 52 * MIB:
        with ProcessPool(
            1, None, resource.setrlimit, (resource.RLIMIT_DATA, (limit, limit))
        ) as pool:
            assert isinstance(pool.submit(fill).exception(PATIENCE), MemoryError | WorkerDied)
            assert pool.submit(abs, -1).result(PATIENCE) == 1


class Model:
    def __init__(self, size):
        self.weights, self.loads = np.ones(size), Counter()

    def __setstate__(self, state):
        vars(self).update(state)
        self.loads.increment()

    def score(self, number):
        time.sleep(0.001)
        return number * self.weights[-1]


@pytest.mark.parametrize("size", [1, 10_000, 500_000])
def test_a_maps_function_is_loaded_once_in_each_worker_unless_chunksize_is_given(size):
    with forked_pool(2) as pool:
        for chunksize, loads in (None, {1, 2}), (10, {10}):
            results = pool.map((model := Model(size)).score, range(100), chunksize=chunksize)
            model.weights[:] = 0
            assert sum(results) == 4950 and model.loads.value in loads


def mark(table, _=None):
    table[worker_index()] = 7
    time.sleep(0.02)
    return worker_index(), table[:2].tolist(), table.sum(), usage.private_bytes(os.getpid())


@pytest.mark.needs("proc")
@pytest.mark.parametrize("has_room", [True, False])
def test_large_buffers_exist_once_and_a_workers_writes_stay_its_own(has_room, monkeypatch):
    table = np.ones(64 * MIB // 8)
    with ProcessPool(2, None, kept_in_worker, [table]) as pool:
        if not has_room:
            monkeypatch.setattr(room, "measure", lambda _: SimpleNamespace(free=MIB))
        found = [each.result() for each in pool.run_on_each(lambda: mark(kept_in_worker()))]
        assert max(size for *_, size in found) < 60 * MIB
        before = shm_files()
        found += pool.map(partial(mark, table.view(np.memmap)), range(8))
        for index, start, total, _ in found:
            assert (start, total) == ([[7, 1], [1, 7]][index], len(table) + 6)
        assert (max(size for *_, size in found) < 60 * MIB) == has_room and table[0] == 1
        eventually(lambda: shm_files() <= before)


def kept_in_worker(*value):
    kept.extend(value)
    return kept[-1]


def test_workers_drop_the_function_of_a_map_that_has_ended():
    class Noting:
        def __del__(self):
            drops.increment()

    drops = Counter()
    with forked_pool() as pool:
        assert list(pool.map(function := partial(echo_second, Noting()), [1])) == [1]
        assert drops.wait_at_least(1, PATIENCE) and function


def echo_second(_, value):
    return echo(value)
