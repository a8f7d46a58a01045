"""Starting and ending workers, wherever a program finds itself."""

import multiprocessing
import os
import resource
import sys
import threading
import time
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from pool_support import echo, fail, forked_pool, script
from support import (
    PATIENCE,
    eventually,
    python_command,
    run_python,
    run_quietly,
    shm_files,
    with_own_shm,
)

from atomics import Counter, ProcessPool, SharedArray, WorkerDied
from atomics._os import control_groups
from atomics._pool.parent import supervisor
from atomics._pool.shared import transfer


def surroundings():
    return os.environ.get("POOL_MODE"), os.environ.get("POOL_GONE"), os.getcwd()


@pytest.mark.parametrize("context", [None, "forkserver"])
def test_each_pool_sees_the_parent_as_it_was_when_it_started(context, monkeypatch, tmp_path):
    monkeypatch.setenv("POOL_GONE", "here")
    with ProcessPool(1, context, max_tasks_per_child=1) as first:
        before = surroundings()
        monkeypatch.setenv("POOL_MODE", "new")
        monkeypatch.delenv("POOL_GONE")
        monkeypatch.chdir(tmp_path)
        with ProcessPool(1, context) as second:
            look = lambda: (os.environ.get("POOL_MODE"), os.environ.get("POOL_GONE"), os.getcwd())  # noqa: E731
            assert second.submit(look).result() == ("new", None, str(tmp_path))
        seen = [first.submit(look).result() for _ in range(2)]
        # multiprocessing gives its children the directory of the moment.
        assert [each[: 2 if context else 3] for each in seen] == [before[: 2 if context else 3]] * 2


def use_a_pool():
    with ProcessPool(1) as pool:
        assert pool.submit(abs, -7).result(PATIENCE) == 7


def test_a_daemonic_child_of_a_parent_that_has_used_a_pool_can_have_one():
    use_a_pool()
    child = multiprocessing.get_context("fork").Process(target=use_a_pool, daemon=True)
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0


def test_a_pool_leaves_the_default_start_method_unset_and_forks_nothing():
    source = """
        import multiprocessing, os, atomics
        os.register_at_fork(before=lambda: print("forked"))
        with atomics.ProcessPool(1) as pool:
            assert pool.submit(lambda: multiprocessing.parent_process().pid).result() == os.getpid()
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert run_python(source) == "None\n"


def test_a_worker_leaves_its_parents_shared_memory_alone():
    with ProcessPool(1) as pool:
        block = SharedMemory(create=True, size=8)
        pool.submit(lambda name: SharedMemory(name).close(), block.name).result()
    block.close()
    block.unlink()


def test_workers_are_replaced_after_the_temporary_and_working_folders_have_gone(tmp_path):
    source = """
        import os, shutil, atomics
        with atomics.ProcessPool(1, max_tasks_per_child=1) as pool:
            pool.submit(int).result()
            shutil.rmtree(os.getcwd())
            print(list(pool.map(abs, [-1, -2])))
    """
    (folder := tmp_path / "doomed").mkdir()
    assert run_python(source, cwd=folder, env=os.environ | {"TMPDIR": str(folder)}) == "[1, 2]\n"


@pytest.mark.parametrize("context", [None, "spawn"])
def test_a_missing_script_is_named_and_the_pool_heals_when_it_is_back(tmp_path, context):
    source = f"""
        import os, atomics, atomics._pool.parent.supervisor as supervisor
        supervisor.START_ATTEMPTS, table = 2, {{}}

        def look():
            return table

        if __name__ == "__main__":
            os.rename(__file__, "away")
            with atomics.ProcessPool(1, {context!r}) as pool:
                print(pool.submit(look).exception())
                os.rename("away", __file__)
                table["the parent's"] = 1
                print(pool.submit(look).result())
    """
    error, result = run_quietly(script(tmp_path, source), cwd=tmp_path).splitlines()
    assert "FileNotFoundError" in error and str(tmp_path / "script.py") in error
    assert result == "{}"


def test_a_script_without_a_main_guard_is_told_so_after_one_attempt(tmp_path):
    source = """
        import atomics
        print("top level", flush=True)
        error = atomics.ProcessPool(1).submit(int).exception()
        print(type(error) is atomics.CannotStart and error)
    """
    output = run_quietly(script(tmp_path, source))
    assert output.count("top level\n") == 2 and 'under if __name__ == "__main__"' in output


def test_a_pool_heals_once_its_initializer_works(monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_BACKOFF_SECONDS", 0.001)
    mended, runs = Counter(), Counter()
    with forked_pool(2, lambda: mended.value or fail(OSError, "not yet")) as pool:
        for future in [pool.submit(runs.increment) for _ in range(20)]:
            assert "not yet" in str(future.exception(PATIENCE))
        with pytest.raises(WorkerDied, match="not yet"):
            list(pool.map(runs.increment, [1] * 5, timeout=PATIENCE))
        mended += 1
        assert pool.submit(echo, 1).result(PATIENCE) == 1
    assert runs == 0


def test_a_value_of_the_fork_context_in_initargs_names_the_remedy():
    value = multiprocessing.get_context("fork").Value("i")
    with pytest.raises(RuntimeError, match='mp_context="fork"'):
        ProcessPool(1, initializer=echo, initargs=[value])


def test_forked_workers_draw_different_numbers_unless_the_program_has_seeded_numpy():
    source = """
        import numpy.random, atomics
        for _ in range(2):
            with atomics.ProcessPool(3, "fork") as pool:
                print(len({f.result() for f in pool.run_on_each(lambda: numpy.random.random())}))
            numpy.random.seed(1)
    """
    assert run_python(source) == "3\n1\n"


def test_a_workers_name_does_nothing_where_it_is_unpickled():
    with ProcessPool(1) as pool:
        name = pool.submit(lambda: multiprocessing.current_process().name).result()
        assert type(name) is type(multiprocessing.active_children()[0].name) is str


def test_a_pool_starts_in_a_real_thread_under_gevent():
    pytest.importorskip("gevent")
    source = """
        from gevent import monkey; monkey.patch_all()
        import gevent, atomics

        def work():
            with atomics.ProcessPool(1) as pool:
                return pool.submit(abs, -1).result(10)

        print(gevent.get_hub().threadpool.apply(work))
    """
    assert run_python(source) == "1\n"


def test_workers_are_replaced_when_gevent_leaves_threads_alone():
    pytest.importorskip("gevent")
    source = """
        from gevent import monkey; monkey.patch_all(thread=False, select=False)
        import os, atomics

        with atomics.ProcessPool(1) as pool:
            print(pool.submit(os._exit, 3).exception(10).exitcode, pool.submit(abs, -1).result(10))
    """
    assert run_python(source) == "3 1\n"


def test_what_finished_tasks_printed_outlasts_their_worker():
    source = """
        import os, atomics
        with atomics.ProcessPool(1) as pool:
            pool.submit(print, "a task", end=" ").result()
            pool.submit(os._exit, 1).exception()
            pool.map(lambda n: print(n) if n < 500 else os._exit(1), range(501))
    """
    environment = {name: v for name, v in os.environ.items() if name != "PYTHONUNBUFFERED"}
    assert run_python(source, env=environment).split() == ["a", "task", *map(str, range(500))]


def test_a_tasks_thread_is_waited_for_at_a_normal_exit(monkeypatch):
    monkeypatch.setattr(supervisor, "_FAILED_EXIT_SECONDS", 0)
    finished = Counter()
    with forked_pool(grace=0) as pool:
        pool.submit(lambda: threading.Timer(0.4, finished.increment).start())
    assert finished == 1


class Problems(Exception):
    def __len__(self):
        return 0


def test_an_exception_that_tests_false_is_raised():
    with forked_pool() as pool:
        for wait in pool.submit(fail, Problems).result, pool.map(fail, [Problems]).__next__:
            with pytest.raises(Problems):
                wait()


class Response(Exception):
    def __getattr__(self, name):
        return {}[name]


def test_an_exception_that_cannot_be_formatted_spares_its_worker():
    with forked_pool() as pool:
        error = pool.submit(fail, Response).exception()
        assert "Response" in repr(error) and "in fail" in str(error.__cause__)
        assert pool.statistics().restarts == 0


def test_a_callback_that_exits_harms_nothing(caplog):
    with forked_pool() as pool:
        pool.submit(time.sleep, 0.05).add_done_callback(sys.exit)
        assert pool.submit(echo, 1).result() == 1
    assert "SystemExit" in caplog.text


def test_a_message_that_there_is_no_memory_for_fails_only_its_task(monkeypatch):
    blank = transfer.core.blank
    monkeypatch.setattr(transfer.core, "blank", lambda n: blank(n if n < 1 << 20 else 1 << 60))
    with forked_pool() as pool:
        futures = [pool.submit(bytes, 2 << 20), pool.submit(len, bytes(2 << 20))]
        assert pool.submit(echo, bytes(50_000)).result(PATIENCE) == bytes(50_000)
        assert [type(each.exception()) for each in futures] == [MemoryError] * 2
        assert pool.statistics().restarts == 0


def faults_in_reading(shared):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    np.max(shared.array[::4096])
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


@pytest.mark.needs("rusage")
def test_a_large_shared_argument_stays_mapped_between_tasks_and_no_longer():
    with forked_pool() as pool:
        before, shared = shm_files(), SharedArray(32 << 20, "uint8")
        first, *later = [
            f.result() for f in [pool.submit(faults_in_reading, shared) for _ in "abc"]
        ]
        assert min(later) < first / 10
        pool.submit(time.sleep, 0)
        shared.close()
        eventually(lambda: shm_files() <= before)


def test_a_pool_starts_in_a_daemon_that_has_closed_its_descriptors():
    source = """
        import os, warnings, atomics

        warnings.filterwarnings('ignore', '.* fork')  # The pool's thread may still be exiting.

        def use():
            with atomics.ProcessPool(1) as pool:
                print(pool.submit(abs, -1).result(), flush=True)

        use()
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            os.closerange(3, 256)
            use()
    """
    assert run_python(source) == "1\n1\n"


def test_128_workers_fit_in_64_mb():
    source = """
        import atomics
        with atomics.ProcessPool(128, "fork") as pool:
            print(len(pool.submit(bytes.upper, bytes(1 << 20)).result()))
    """
    assert run_quietly(with_own_shm("64m", python_command(source))) == f"{1 << 20}\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, 48),
        ({"cpu.max": "250000 100000"}, 3),
        ({"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 48),
    ],
)
def test_the_default_size_honours_affinity_quotas_and_the_user(
    files, expected, tmp_path, monkeypatch
):
    for name, text in {**files, "own": "3:cpu,cpuacct:/\n0::/a/b\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(control_groups, "ROOT", str(tmp_path))
    monkeypatch.setattr(control_groups, "MEMBERSHIPS", str(tmp_path / "own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(48)))
    assert ProcessPool()._max_workers == expected
    monkeypatch.setenv("PYTHON_CPU_COUNT", "5")
    assert ProcessPool()._max_workers == 5
