"""atomics.multiprocessing: its names, and where it does more than the standard library."""

import abc
import copy
import ctypes
import multiprocessing
import multiprocessing.pool
import multiprocessing.queues
import multiprocessing.synchronize
import os
import pickle
import queue
import signal
import sys
import textwrap
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib import import_module

import numpy as np
import pytest
from support import PATIENCE, ROOT, die, eventually, run_python, run_quietly, with_own_shm

import atomics
import atomics.multiprocessing as mp
from atomics import Aborted, Counter, OwnerDied, WorkerDied

FORK = mp.get_context("fork")
OURS = """
    Array Barrier BoundedSemaphore Condition Event JoinableQueue Lock Pool Queue RLock RawArray
    RawValue Semaphore SimpleQueue Value get_context
""".split()  # noqa: SIM905


class Point(ctypes.Structure):
    _fields_ = (("x", ctypes.c_int), ("rest", ctypes.c_double * 2))


def test_every_name_is_ours_or_the_standard_librarys_own():
    assert mp.__all__ == multiprocessing.__all__
    assert sorted(n for n in mp.__all__ if getattr(mp, n) != getattr(multiprocessing, n)) == OURS
    assert mp.SUBDEBUG == multiprocessing.SUBDEBUG and not hasattr(mp, "Nonsense")


def test_submodules():
    for name in "connection", "managers", "shared_memory", "dummy", "util", "process":
        standard = import_module(f"multiprocessing.{name}")
        assert getattr(mp, name) is import_module(f"atomics.multiprocessing.{name}") is standard
    assert mp.spawn is multiprocessing.spawn
    assert mp.pool.ThreadPool is multiprocessing.pool.ThreadPool
    assert mp.pool.AsyncResult is mp.pool.ApplyResult is not multiprocessing.pool.ApplyResult
    assert type(mp.Queue()) is mp.queues.Queue and type(mp.Lock()) is mp.synchronize.Lock
    assert type(mp.Value("i")) is mp.sharedctypes.Synchronized
    assert type(FORK) is mp.context.ForkContext and isinstance(FORK, mp.context.BaseContext)
    assert isinstance(mp.Queue(), multiprocessing.queues.Queue)


def test_importing_changes_nothing_and_the_start_method_is_shared():
    run_python("""
        import multiprocessing, sys
        before = {name: getattr(multiprocessing, name) for name in multiprocessing.__all__}
        from atomics.multiprocessing import *
        from atomics.multiprocessing.pool import Pool as PoolClass

        assert get_start_method(allow_none=True) is None
        set_start_method("spawn")
        Value("i"), Queue(), JoinableQueue(), Lock()
        assert before == {name: getattr(multiprocessing, name) for name in before}
        assert "numpy" not in sys.modules
        assert get_context() is get_context("spawn") is get_context().get_context()
        assert get_context().Process is multiprocessing.get_context().Process
    """)


def use_all(inbox, outbox):
    lock, rlock, condition, semaphore, event, barrier, simple, tasks, values = inbox.get()
    with lock, rlock, condition, semaphore:
        event.set()
    simple.put(tasks.get())
    tasks.task_done()
    number, raw, grid, point, text = values
    number.value += 1
    raw.value = 2.5
    grid[1][2] = 7
    point.x, text.value = 3, b"hi"
    outbox.put(barrier.wait())


def test_objects_travel_in_messages_and_across_start_methods(processes, start_method):
    inbox, outbox, event, simple, tasks = (
        FORK.Queue(), FORK.Queue(), FORK.Event(), FORK.SimpleQueue(), FORK.JoinableQueue()
    )  # fmt: skip
    multiprocessing.RawValue("d")  # This registers the standard library's reducer for that type.
    values = number, raw, grid, point, text = (
        mp.Value("q", 1), mp.RawValue("d"), mp.RawArray(ctypes.c_int * 3, 2),
        mp.Value(Point, lock=mp.Lock()), mp.Array("c", 4),
    )  # fmt: skip
    locks = mp.Lock(), mp.RLock(), mp.Condition(mp.Lock()), mp.BoundedSemaphore()
    processes.start(use_all, inbox, outbox, method=start_method)
    inbox.put((*locks, event, mp.Barrier(1, int), simple, tasks, values))
    tasks.put("task")
    tasks.join()
    assert (outbox.get(), simple.get(), event.is_set()) == (0, "task", True)
    assert (number.value, raw.value, grid[1][2], point.x, text.value) == (2, 2.5, 7, 3, b"hi")
    processes.join()


def test_raw_objects_are_ctypes_objects():
    array, number = mp.RawArray("d", [1, 2, 3]), mp.RawValue("i", 5)
    np.ctypeslib.as_array(array)[0] = np.frombuffer(array)[2]
    assert array[:] == [3, 2, 3] and repr(number) == "c_int(5)" and len(mp.RawArray("b", 0)) == 0
    assert pickle.loads(pickle.dumps(type(number)(6))).value == 6
    assert mp.sharedctypes.copy(number).value == mp.RawArray(type(number), [5])[0] == 5
    copy.copy(number).value = 6
    assert number.value == 5


def test_a_hundred_thousand_values_fit_and_a_child_gets_its_own(processes):
    values = [mp.RawValue("i", number) for number in range(100_000)]
    processes.join(processes.start(mp.RawValue, "i", 1))
    assert mp.RawValue("i").value == 0 and values[-1].value == 99_999


def test_a_value_takes_any_lock_and_releases_it_after_an_error():
    for lock in True, mp.Lock(), mp.Condition(), multiprocessing.Lock():
        number = mp.Value("i", lock=lock)
        with pytest.raises(TypeError):
            number.value = "one"
        with ExitStack() as stack:
            assert stack.enter_context(number)


def test_any_process_releases_a_lock_that_another_left_by_exiting(processes, start_method):
    lock = mp.Lock()
    processes.join(processes.start(lock.acquire, method=start_method))
    assert not lock.acquire(timeout=0.01)
    processes.join(processes.start(lock.release))
    assert lock.acquire(False)


@pytest.mark.parametrize("make", [mp.Lock, mp.RLock, mp.Condition])
def test_waiting_for_a_killed_holder_raises(processes, make):
    lock = make()
    processes.join(processes.start(lambda: lock.acquire() and die()), exitcode=-9)
    assert lock.acquire(False) is lock.acquire(0) is False
    with pytest.raises(OwnerDied):
        lock.acquire()
    with lock.recover() as owner_died:
        assert owner_died


@pytest.mark.parametrize("make", [mp.Semaphore, mp.BoundedSemaphore])
@pytest.mark.parametrize("noticed", [False, True])
def test_releasing_for_a_killed_holder_makes_no_extra_permit(processes, make, noticed):
    semaphore = make()
    processes.join(processes.start(lambda: semaphore.__enter__() and die()), exitcode=-9)
    if noticed:
        assert semaphore.acquire(False)
        semaphore.release()
    semaphore.release()
    assert [semaphore.acquire(timeout=0.06) for _ in range(2)] == [True, False]


def test_join_waits_for_a_task_that_was_passed_on(processes):
    tasks = mp.JoinableQueue()
    tasks.put(1)
    processes.join(processes.start(tasks.get))
    processes.start(lambda: (time.sleep(0.8), tasks.task_done()))
    tasks.join()
    processes.join()


def test_closing_a_queue_concerns_only_later_calls_in_this_process(processes):
    (closed_here := mp.Queue()).close()
    processes.join(processes.start(closed_here.put, 1))
    assert pickle.loads(pickle.dumps(closed_here)).get() == 1


def test_join_raises_if_the_dead_have_the_last_tasks(processes):
    tasks = mp.JoinableQueue()
    for number in range(3):
        tasks.put(number)
    processes.join(processes.start(lambda: (tasks.get(), die())), exitcode=-9)
    processes.start(lambda: [(tasks.get(), time.sleep(0.4), tasks.task_done()) for _ in range(2)])
    with pytest.raises(OwnerDied, match="1 task"):
        tasks.join()
    tasks.task_done()
    tasks.close()
    tasks.join()


def test_a_queues_reader_can_be_waited_on(processes):
    first, second, threads = mp.Queue(), mp.SimpleQueue(), threading.active_count()
    readers = [first._reader, second._reader]
    assert mp.connection.wait(readers, 0) == []
    processes.join(processes.start(second.put, 2))
    assert mp.connection.wait(readers, PATIENCE) == [second._reader] and second.get() == 2
    first.put(1)
    assert atomics.wait([first, second], 0) == [first]
    assert mp.connection.wait(readers, PATIENCE) == [first._reader] and first._reader.recv() == 1
    del first, second, readers
    eventually(lambda: threading.active_count() <= threads)


class CountingQueue(mp.queues.Queue):
    """A well-known recipe."""

    def __init__(self):
        super().__init__(ctx=mp.get_context("fork"))
        self.size = mp.Value("i")
        self.name, self.maxsize, self.closed = "counting", 5, False
        self.created, self._sent = time.time(), 0

    def __getstate__(self):
        return (*super().__getstate__(), self.size)

    def __setstate__(self, state):
        super().__setstate__(state[:-1])
        self.size = state[-1]

    def put(self, *args):
        self.size.value += 1
        super().put(*args)


def test_a_subclass_of_queue():
    counting = CountingQueue()
    pickle.loads(pickle.dumps(counting)).put_nowait("x")
    assert (counting.get(), counting.size.value) == ("x", 1)


def test_the_standard_librarys_classes_take_our_context_and_locks():
    with ProcessPoolExecutor(2, FORK) as executor:
        assert list(executor.map(abs, range(-20, 0))) == list(range(20, 0, -1))
    with multiprocessing.pool.Pool(1, context=FORK) as pool:
        assert pool.apply(abs, [-1]) == 1
    with FORK.Manager() as manager:
        assert manager.dict(a=1)["a"] == 1
    standard = multiprocessing.get_context("fork")
    for condition in standard.Condition(mp.RLock()), mp.Condition(standard.Lock()):
        with condition:
            assert not condition.wait(0)


def closed(make):
    (made := make()).close()
    return made


@pytest.mark.parametrize(
    "mistake",
    [
        lambda mp: mp.Semaphore(-1),
        lambda mp: mp.Semaphore("1"),
        lambda mp: mp.BoundedSemaphore().release(),
        lambda mp: mp.Lock().release(),
        lambda mp: mp.Lock().acquire(timeout="1"),
        lambda mp: mp.RLock().release(),
        lambda mp: mp.Condition().wait(),
        lambda mp: mp.Condition().notify(),
        lambda mp: mp.Queue(None),
        lambda mp: mp.Queue().get(timeout=-1),
        lambda mp: mp.Queue().join_thread(),
        lambda mp: closed(mp.Queue).put(1),
        lambda mp: closed(mp.SimpleQueue).get(),
        lambda mp: mp.SimpleQueue().put(sys.stdout),
        lambda mp: mp.JoinableQueue().task_done(),
        lambda mp: mp.Value("x"),
        lambda mp: mp.Value("i", "one"),
        lambda mp: mp.Value(int),
        lambda mp: mp.Array("i", -1),
        lambda mp: mp.Array("i", 2)[2],
        lambda mp: mp.Array("i", iter([1])),
        lambda mp: mp.Pool(0),
        lambda mp: mp.Pool("2"),
        lambda mp: mp.Pool(1, initializer=1),
        lambda mp: mp.get_context("thread"),
        lambda mp: mp.set_start_method("spawn"),
    ],
)
def test_bad_input_raises_what_the_standard_library_raises(mistake):
    def error_from(context):
        try:
            mistake(context)
        except Exception as error:
            return type(error)

    assert error_from(FORK) is error_from(multiprocessing.get_context("fork")) is not None


def fragile(number):
    return die() if number == 50 else 1 / (number - 60)


def test_a_task_whose_worker_dies_fails_alone(processes, request):
    request.node.add_marker("needs_sweep")
    with FORK.Pool(2) as pool:
        errors = []
        with pytest.raises(WorkerDied):
            pool.apply_async(fragile, [50], error_callback=errors.append).get()
        with pytest.raises(WorkerDied):
            pool.map(fragile, range(55))
        results, failed = pool.imap(fragile, range(100)), {}
        for number in range(100):
            try:
                assert results.next(PATIENCE) == 1 / (number - 60)
            except (WorkerDied, ZeroDivisionError) as error:
                failed[number] = type(error)
        assert failed == {50: WorkerDied, 60: ZeroDivisionError} and len(errors) == 1


def next_ticket(counter, _=None):
    return next(counter)


def test_a_pool_starts_work_in_the_order_of_the_calls():
    with Counter() as counter, FORK.Pool(1) as pool:
        take = partial(next_ticket, counter)
        first, second = pool.map_async(take, range(300), 1), pool.apply_async(take)
        pool.map_async(lambda _: 1 / 0, [0])
        third, fourth = pool.imap(take, range(300)), pool.starmap_async(take, [()] * 9)
        last = pool.apply(take)
        tickets = [*first.get(PATIENCE), second.get(PATIENCE), *third, *fourth.get(PATIENCE), last]
    assert tickets == list(range(611))


def test_later_work_does_not_wait_for_an_input_without_a_length():
    more = threading.Event()
    with FORK.Pool(1) as pool:
        results = pool.imap(abs, iter(more.wait, True))
        assert pool.apply_async(abs, [-1]).get(PATIENCE) == 1
        more.set()
        assert list(results) == []


def test_stop_iteration_does_not_shorten_a_map():
    with FORK.Pool(1) as pool, pytest.raises(RuntimeError, match="StopIteration"):
        pool.map(next, [iter([1]), iter([])])


def test_a_pool_returns_an_instance_of_a_class_that_travelled_as_a_copy():
    class Local:
        pass

    with FORK.Pool(1) as pool:
        found = pool.apply(Local), *pool.map(copy.copy, [Local()]), *pool.imap(copy.copy, [Local()])
        assert [*map(type, found)] == [Local] * 3
        with pytest.raises(multiprocessing.pool.MaybeEncodingError):
            pool.apply(threading.Lock)


def test_imap_gives_each_item_its_own_objects():
    with FORK.Pool(1) as pool:
        assert set(pool.imap(list.pop, [[1]] * 300)) == set(pool.imap([1].pop, [0] * 300)) == {1}
        assert set(pool.imap(pop_first, [([1], 0)] * 300)) == {1}


def pop_first(pair):
    return pair[0].pop()


def test_a_task_that_exits_does_not_end_the_parent():
    with FORK.Pool(1) as pool, pytest.raises(WorkerDied, match=r"SystemExit\(3\)") as caught:
        pool.apply(sys.exit, [3])
    assert caught.value.exitcode == 3


@pytest.mark.needs_sweep
def test_a_forked_worker_handles_sigterm_as_its_parent_would():
    cleaned_up = mp.Event()
    usual = signal.signal(signal.SIGTERM, lambda *_: (cleaned_up.set(), os._exit(0)))
    try:
        with FORK.Pool(1) as pool:
            pool.apply(int)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert cleaned_up.is_set()


@pytest.mark.needs_sweep
def test_initargs_in_a_fresh_interpreter():
    run_python("""
        import atomics.multiprocessing as mp

        shared = [mp.Value("i"), mp.JoinableQueue(), mp.get_context()]
        with mp.get_context("spawn").Pool(1, len, [shared]) as pool:
            assert pool.apply(abs, [-1]) == 1
    """)


def remember(value):
    global remembered
    remembered = value


def describe_worker():
    process = mp.current_process()
    with remembered.get_lock():
        remembered.value += 1
    return type(process).__name__, process.daemon, "PoolWorker" in process.name


@pytest.mark.needs_sweep
def test_a_pool_is_started_by_its_contexts_method(start_method):
    context, count = mp.get_context(start_method), mp.Value("i")
    with context.Pool(1, remember, [count]) as pool:
        assert pool.apply(describe_worker) == (context.Process.__name__, True, True)
    assert count.value == 1


@pytest.mark.needs_sweep
def test_a_callback_may_terminate_the_pool_and_nothing_hangs_afterwards():
    errors, inbox = [], queue.Queue()
    with FORK.Pool(2) as pool:
        stuck = pool.apply_async(signal.pause, error_callback=errors.append)
        results = pool.imap(abs, iter(inbox.get, None))
        inbox.put(-1)
        assert results.next(PATIENCE) == 1
        with pytest.raises(mp.TimeoutError):
            results.next(0.01)
        pool.apply_async(os.getpid, callback=lambda _: pool.terminate())
        for call in stuck.get, results.next:
            with pytest.raises(Aborted, match="terminated"):
                call(PATIENCE)
    inbox.put(None)
    assert not errors


def test_a_closed_pool_finishes_an_input_that_is_still_coming():
    def slowly():
        for number in range(3):
            time.sleep(0.05)
            yield -number

    pool = FORK.Pool(1)
    results = pool.imap_unordered(abs, slowly())
    pool.close()
    pool.join()
    assert sorted(results) == [0, 1, 2]


@pytest.mark.needs_sweep
def test_exiting_terminates_a_pool_with_work():
    run_python("""
        import signal
        import atomics.multiprocessing as mp

        pool = mp.get_context("fork").Pool(1)
        pool.apply_async(signal.pause)
        pool.close()
    """)


def test_a_host_without_dev_shm(tmp_path):
    program = """if True:
        import atomics.multiprocessing as mp

        count, queue = mp.Value("i", 2), mp.Queue()
        with mp.get_context("fork").Pool(1) as pool, mp.Lock():
            pool.apply(queue.put, [count])
        print(queue.get().value)
    """
    script = 'mount -o remount,ro /dev/shm && exec "$@"'
    python = ["env", f"ATOMICS_DIR={tmp_path}", sys.executable, "-c", program]
    assert run_quietly(with_own_shm("1m", ["sh", "-c", script, "sh", *python])) == "2\n"


def test_a_typed_program_still_passes_mypy(tmp_path):
    pytest.importorskip("mypy")
    program = """
        from __future__ import annotations

        from typing import assert_type

        import MODULE as mp
        from MODULE.connection import Connection, wait
        from MODULE.context import SpawnContext
        from MODULE.pool import AsyncResult, Pool
        from MODULE.sharedctypes import Synchronized
        from MODULE.synchronize import Barrier, Lock

        def use(pool: Pool, inbox: mp.Queue[int], count: Synchronized[int]) -> AsyncResult[int]:
            assert_type(pool.map(str, [inbox.get(), count.value]), list[str])
            return pool.apply_async(len, ["x"])

        context: SpawnContext = mp.get_context("spawn")
        locks: tuple[Lock, Barrier] = context.Lock(), mp.Barrier(2)
        ends: tuple[Connection[int, int], ...] = mp.Pipe()
        use(mp.Pool(), context.Queue(), mp.Value("i"))
        process: mp.process.BaseProcess = mp.Process(target=wait, args=(ends,))
        mp.Lock(1)  # type: ignore[call-arg]
    """
    source = textwrap.dedent(program).replace("MODULE", "atomics.multiprocessing")
    (tmp_path / "program.py").write_text(source)
    options = ["--strict", "--follow-imports=silent", "--config-file="]
    environment = os.environ | {"MYPYPATH": str(ROOT)}
    run_quietly(
        [sys.executable, "-m", "mypy", *options, "program.py"], cwd=tmp_path, env=environment
    )


class DiesInLoading:
    def __reduce__(self):
        return die, ()


class FailsInLoading:
    def __reduce__(self):
        return int, ("no",)


@pytest.mark.parametrize(("task", "status"), [(DiesInLoading(), -9), (FailsInLoading(), 0)])
@pytest.mark.parametrize("beside", [int, mp.Event])
def test_join_does_not_wait_for_a_task_that_get_never_gave(processes, task, status, beside):
    def work():
        with pytest.raises(ValueError):
            tasks.get()

    tasks = FORK.JoinableQueue()
    tasks.put((task, beside()))
    processes.join(processes.start(work), exitcode=status)
    with pytest.raises(OwnerDied, match="1 task"):
        tasks.join()
    tasks.task_done()
    tasks.join()


def test_a_pool_that_is_dropped_is_terminated():
    source = """
        import threading, time, atomics.multiprocessing as mp

        def leave_a_thread():
            threading.Thread(target=time.sleep, args=[999]).start()

        def main():
            mp.get_context("fork").Pool(1, time.sleep, [999])
            mp.get_context("fork").Pool(1).apply(leave_a_thread)

        main()
        while mp.active_children():
            time.sleep(0.01)
    """
    assert run_python(source) == ""


def test_a_simple_queue_holds_back_its_sender():
    channel = mp.SimpleQueue()
    sender = threading.Thread(target=lambda: [*map(channel.put, [bytes(1000)] * 4000)])
    sender.start()
    sender.join(0.2)
    assert sender.is_alive()
    assert {channel.get() for _ in range(4000)} == {bytes(1000)}
    sender.join()


def test_standard_objects_are_instances_of_our_classes():
    class Mine(mp.queues.Queue, abc.ABC):
        pass

    context = multiprocessing.get_context("fork")
    with context.Pool(1) as pool:
        theirs = [
            pool,
            pool.apply_async(int),
            pool.map_async(int, [1]),
            pool.imap(int, []),
            context,
        ]
        theirs += context.Value("i"), context.Array("i", 1), context.Barrier(1)
        theirs += (getattr(context, name)() for name in OURS if "Queue" in name or "Lock" in name)
        for each in theirs:
            module = import_module(f"atomics.{type(each).__module__}")
            assert isinstance(each, getattr(module, type(each).__name__))
            assert not isinstance(each, Mine | mp.synchronize.Event)
        theirs[2].wait()
    assert not isinstance(mp.Queue(), Iterable)


def test_what_progress_bars_and_wrappers_expect_of_a_pool():
    class Wrapper(mp.pool.Pool):
        _executor = property(lambda _: "its own")

    go = mp.Semaphore(0)
    with Wrapper(1, context=FORK) as pool:
        result = pool.map_async(mp.synchronize.Semaphore.acquire, [go] * 5, 2)
        assert (result._number_left, result._chunksize, pool._cache) == (
            3,
            2,
            {result._job: result},
        )
        go.release(), go.release()
        eventually(lambda: result._number_left == 2)
        go.release(), go.release(), go.release()
        assert (result.get(PATIENCE), result._number_left, pool._cache) == ([True] * 5, 0, {})


def test_making_a_lock_fixes_the_start_method():
    source = "import atomics.multiprocessing as mp; mp.Lock(); print(mp.get_start_method(True))"
    assert run_python(source) == run_python(source.replace("atomics.", ""))


def test_install_reaches_every_factory_and_every_kind_of_child(tmp_path):
    source = """
        import concurrent.futures, multiprocessing, multiprocessing.pool
        import atomics, atomics.multiprocessing

        if __name__ == "__main__":
            assert "atomics" not in type(multiprocessing.Lock()).__module__
            atomics.multiprocessing.install()
            multiprocessing.set_forkserver_preload(["__main__", "library"])

        from library import Queue

        def is_installed(_=None):
            made = Queue(), multiprocessing.Value("i"), multiprocessing.get_context("spawn").Event()
            return all(type(each).__module__.startswith("atomics") for each in made)

        if __name__ == "__main__":
            found = [is_installed(), atomics.ProcessPool(1).submit(is_installed).result()]
            for context in map(multiprocessing.get_context, ["fork", "spawn", "forkserver"]):
                with context.Pool(1) as pool:
                    found += pool.apply(is_installed), "atomics" in type(pool).__module__
                with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
                    found += executor.map(is_installed, [0])
            with multiprocessing.pool.ThreadPool(1) as threads:
                print(found == [True] * 11, threads.apply(is_installed))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(source))
    (tmp_path / "library.py").write_text("from multiprocessing import Queue")
    assert run_quietly([sys.executable, "script.py"], cwd=tmp_path) == "True True\n"
