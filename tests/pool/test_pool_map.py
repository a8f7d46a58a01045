"""map: its chunks, its failures, and who reads its input."""

import enum
import gc
import itertools
import os
import signal
import sqlite3
import threading
import time
import weakref
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest
from pool_support import echo, fail, forked_pool, occupy, stick_in_c
from support import PATIENCE, die, eventually

from atomics import (
    Aborted,
    AbortFlag,
    AtomicArray,
    Counter,
    ProcessPool,
    TaskTimeout,
    WorkerDied,
    task_flag,
)
from atomics._pool.maps import input as map_input
from atomics._pool.maps import results as map_results


def until_it_raises(results, error_type):
    got = []
    with pytest.raises(error_type):
        for result in results:
            got.append(result)
    return got


@pytest.fixture
def long_input(monkeypatch):
    """Makes every iterator too long for map itself to read."""
    monkeypatch.setattr(map_results, "FIRST_READ_ITEMS", 1)


@pytest.mark.parametrize(
    "options", [{}, {"chunksize": 7}, {"buffersize": 5}, {"chunksize": 3, "buffersize": 1}]
)
def test_results_come_in_order_from_any_kind_of_input(options):
    with forked_pool(2) as pool:
        for make in range, np.arange, lambda n: iter(range(n)), lambda n: dict.fromkeys(range(n)):
            assert list(pool.map(echo, make(500), **options)) == list(range(500))
        squares = [number**2 for number in range(50)]
        assert list(pool.map(pow, range(50), itertools.repeat(2), **options)) == squares
        assert list(pool.map(pow, iter(range(50)), [2] * 99, **options)) == squares
        assert list(pool.map(abs, [], **options)) == list(pool.map(abs, **options)) == []


def of_any_size(number):
    sizes = {0: 20_000, 1: 9_000, 2: 300_000}
    return np.full(900, number) if number % 97 == 3 else (number, bytes(sizes.get(number % 97, 1)))


def test_small_and_large_results_keep_their_places():
    with forked_pool(2) as pool:
        for number, result in enumerate(pool.map(of_any_size, range(3000))):
            np.testing.assert_equal(result, of_any_size(number))
        assert number == 2999


def test_it_returns_at_once_and_sends_few_tasks_for_many_items():
    with forked_pool(max_queue=1) as pool:
        release, _ = occupy(pool)
        results = pool.map(abs, range(100_000))
        assert pool.statistics().queued == 100_000
        release.set()
        assert sum(results) == sum(range(100_000))
        assert next(pool._manager.dispatcher.ids) < 5000
        assert pool.statistics().completed == 100_001


def test_unordered_results_overtake_a_slow_one():
    go = AbortFlag()
    with forked_pool(2) as pool:
        results = pool.map(lambda n: n if n or go.wait() else None, range(50), ordered=False)
        early = list(itertools.islice(results, 49))
        go.set()
        assert (sorted(early), list(results)) == (list(range(1, 50)), [0])


def test_a_slow_item_holds_back_neither_the_results_before_it_nor_the_items_after_it():
    seen, later = AbortFlag(), AbortFlag()

    def work(number):
        if number == 5001:
            later.set()
        return number if number != 5000 or (seen.wait(PATIENCE) and later.wait(PATIENCE)) else None

    with forked_pool(2) as pool:
        results = pool.map(work, range(10_000), timeout=PATIENCE / 2)
        assert list(itertools.islice(results, 5000)) == list(range(5000))
        seen.set()
        assert list(results) == list(range(5000, 10_000))


class RefusesPickling:
    def __reduce__(self):
        raise OSError("cannot go")


class RefusesUnpickling:
    def __reduce__(self):
        return fail, (OSError, "cannot come")


class RefusesSlowly:
    """Its chunk is cut while it is being loaded."""

    def __reduce__(self):
        return max, (Calls(time.sleep, 0.06), RefusesUnpickling())


class Calls(tuple):
    def __new__(cls, *call):
        return super().__new__(cls, call)

    def __reduce__(self):
        return self[0], self[1:]


MISHAPS = {
    "raises": (lambda: 1 / 0, ZeroDivisionError),
    "dies": (die, WorkerDied),
    "sticks": (stick_in_c, TaskTimeout),
    "stops when told": (lambda: task_flag().wait(), TaskTimeout),
    "gives what cannot go": (RefusesPickling, OSError),
    "gives what cannot come": (RefusesUnpickling, OSError),
}


@pytest.mark.parametrize("chunksize", [None, 500])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_the_results_before_a_failing_item_arrive_and_nothing_runs_twice(mishap, chunksize):
    runs, (act, error_type) = AtomicArray(6000), MISHAPS[mishap]

    def work(number):
        runs.fetch_add(number, 1)
        return act() if number == 5432 else number

    with forked_pool(2, task_timeout=0.3 if error_type is TaskTimeout else None, grace=0.1) as pool:
        results = pool.map(work, range(6000), chunksize=chunksize)
        eventually(lambda: runs.array.min())  # The items after it run too, until the error is read.
        assert until_it_raises(results, error_type) == list(range(5432))
    assert runs.array.max() == 1


@pytest.mark.parametrize("bad", [RefusesPickling(), RefusesUnpickling(), RefusesSlowly()])
def test_an_item_that_cannot_travel_fails_in_its_place(bad):
    with forked_pool(2) as pool:
        results = pool.map(echo, [*range(3000), bad, *range(3000)])
        assert until_it_raises(results, OSError) == list(range(3000))
        assert until_it_raises(pool.map(lambda _: bad, [1]), OSError) == []


def test_task_timeout_is_for_each_item_and_not_for_its_chunk():
    pauses = [0] * 3000 + [0.05] * 14
    with forked_pool(task_timeout=0.5) as pool:
        assert list(pool.map(lambda s: s and time.sleep(s), pauses)) == [0] * 3000 + [None] * 14


def test_each_item_counts_towards_max_tasks_per_child():
    with forked_pool(max_tasks_per_child=2) as pool:
        assert len(set(pool.map(lambda _: os.getpid(), range(8)))) == 4


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.usefixtures("long_input")
def test_everything_runs_though_it_is_never_read(wait):
    runs = Counter()
    with ProcessPool(2, "fork") as pool:
        pool.map(runs.increment, [1] * 20_000)
        kept = pool.map(runs.increment, (1 for _ in range(20_000)))
        pool.shutdown(wait)
    assert (runs, len(list(kept))) == (40_000, 20_000)


@pytest.mark.usefixtures("long_input")
def test_whoever_shuts_down_reads_what_nobody_has_and_its_error_is_logged(caplog):
    def numbers():
        for number in range(10):
            readers.add(threading.current_thread())
            yield 1 // (9 - number) or 1

    runs, readers = Counter(), set()
    with ProcessPool(1, "fork") as pool:
        pool.map(runs.increment, numbers())
        assert runs.wait_at_least(1, PATIENCE) and not runs.wait_at_least(2, 0.2)
    assert (runs, readers) == (9, {threading.current_thread()})
    assert "ZeroDivisionError" in caplog.text
    runs.close()  # On Python 3.12 the logged traceback keeps this frame.


@pytest.mark.usefixtures("long_input")
def test_the_readers_own_thread_reads_the_input():
    rows = (database := sqlite3.connect(":memory:")).execute(
        "with recursive n(i) as (select 1 union select i + 1 from n limit 30000) select i from n"
    )
    with forked_pool(2) as pool:
        assert sum(pool.map(sum, rows)) == sum(range(30_001))
    database.close()


def test_a_file_may_be_closed_and_a_buffer_reused_before_the_results_are_read(tmp_path):
    def frames():
        frame = np.zeros(3)
        for number in range(20):
            frame[:] = number
            yield frame

    (tmp_path / "lines").write_text("a\nbb\n")
    with forked_pool() as pool:
        release, _ = occupy(pool)
        with open(tmp_path / "lines") as lines:
            lengths = pool.map(len, lines)
        sums = pool.map(sum, frames())
        sizes = pool.map(len, lists := [[] for _ in range(20)])
        lists[-1].append("too late")
        release.set()
        assert set(sizes) == {0}
        assert (list(lengths), list(sums)) == ([2, 3], list(range(0, 60, 3)))


def test_a_slow_input_is_read_before_map_returns_and_runs_meanwhile(monkeypatch):
    def slowly(number):
        assert runs.wait_at_least(number, PATIENCE)
        time.sleep(0.06)
        return number

    runs = Counter()
    monkeypatch.setattr(map_input, "_MOST_BYTES", 100_000)
    with forked_pool() as pool:
        count = lambda n: runs.increment() and n  # noqa: E731
        maps = [pool.map(count, (slowly(n) * scale for n in range(3))) for scale in (1, 100)]
        assert [*map(sum, maps)] == [3, 300]
        for rows in 10, 100:
            sums = pool.map(np.sum, batch := np.ones((rows, 1000)))
            batch[:] = 0
            assert set(sums) == {1000}


def test_an_error_of_the_input_comes_from_map_or_after_the_results_so_far(monkeypatch):
    with forked_pool() as pool:
        with pytest.raises(ZeroDivisionError):
            pool.map(echo, (1 // 0 for _ in "a"))
        monkeypatch.setattr(map_results, "FIRST_READ_ITEMS", 1)
        results = pool.map(echo, (9 // (3 - n) for n in range(9)))
        assert until_it_raises(results, ZeroDivisionError) == [3, 4, 9]


def test_an_endless_input_is_read_only_so_far_ahead():
    with forked_pool(2) as pool:
        results = pool.map(echo, numbers := itertools.count(), buffersize=4)
        assert list(itertools.islice(results, 1000)) == list(range(1000))
        assert next(numbers) == 1004
        unbuffered = pool.map(echo, itertools.count())
        assert list(itertools.islice(unbuffered, 5)) == list(range(5))
        unbuffered.close()
        pool.shutdown()
        assert until_it_raises(results, RuntimeError) == list(range(1000, 1004))


def test_a_map_that_times_out_or_is_closed_cancels_the_rest():
    runs = Counter()
    with forked_pool(2) as pool:
        release, _ = occupy(pool, 2)
        with pytest.raises(TimeoutError):
            next(pool.map(runs.increment, [1] * 30, timeout=0.02))
        release.set()
        eventually(lambda: pool.statistics().cancelled == 30)
        results = pool.map(lambda _: time.sleep(0.01) or runs.increment(), range(10_000))
        next(results)
        del results
    assert 0 < runs.value < 5000


@pytest.mark.parametrize("error", [CancelledError, Aborted])
def test_the_results_so_far_outlast_a_cancelled_or_aborted_pool(error):
    flag, reached, go = AbortFlag(), AbortFlag(), AbortFlag()

    def work(number):
        if number == 3:
            reached.set()
            go.wait(abort=task_flag())
        return number

    with ProcessPool(1, "fork", abort=flag) as pool:
        results = pool.map(work, range(1000), chunksize=1)
        reached.wait(PATIENCE)
        if error is Aborted:
            flag.set()
        else:
            pool.shutdown(wait=False, cancel_futures=True)
            go.set()
        assert until_it_raises(results, error) == list(range(3 if error is Aborted else 4))


def test_a_result_that_the_caller_drops_is_freed():
    with forked_pool() as pool:
        results = pool.map(np.zeros, [1 << 17] * 3, chunksize=3)
        reference = weakref.ref(next(results))
        eventually(lambda: gc.collect() >= 0 and reference() is None)
        assert len(list(results)) == 2


def test_a_map_keeps_its_pool_alive():
    assert sum(ProcessPool(1, "fork").map(abs, range(500), buffersize=2)) == sum(range(500))
    eventually(lambda: "atomics-pool" not in [each.name for each in threading.enumerate()])


def test_many_threads_map_at_once():
    def add_up(count):
        sums[count] = sum(pool.map(abs, range(count)))

    sums = {}
    with forked_pool(2) as pool:
        threads = [threading.Thread(target=add_up, args=[n]) for n in range(0, 8000, 1000)]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
    assert sums == {n: sum(range(n)) for n in range(0, 8000, 1000)}


def test_a_range_too_long_to_have_a_length():
    with forked_pool(2) as pool:
        assert next(pool.map(abs, range(2**64))) == 0


def test_an_endless_map_that_is_read_late_has_read_no_more_meanwhile(monkeypatch):
    monkeypatch.setattr(map_results, "FIRST_READ_ITEMS", 100)
    with forked_pool(2) as pool:
        results = pool.map(pow, numbers := itertools.count(), itertools.repeat(1))
        eventually(lambda: pool.statistics().completed == 100)
        time.sleep(0.3)
        assert (repr(numbers), next(results)) == ("count(100)", 0)
        results.close()


@pytest.mark.parametrize("ordered", [True, False])
def test_with_return_exceptions_a_failed_item_gives_its_error_and_the_map_goes_on(ordered):
    acts = {40: lambda: 1 / 0, 50: die, 60: stick_in_c, 70: RefusesPickling}
    items = [*range(100), RefusesPickling(), 101]
    with forked_pool(2, task_timeout=0.3, grace=0) as pool:
        work = lambda n: acts[n]() if n in acts else n  # noqa: E731
        results = list(pool.map(work, items, ordered=ordered, return_exceptions=True))
    errors = {at: each for at, each in enumerate(results) if type(each) is not int}
    expected = {40: ZeroDivisionError, 50: WorkerDied, 60: TaskTimeout, 70: OSError, 100: OSError}
    assert {*results} - {*errors.values()} == {*range(102)} - {*expected}
    assert sorted(map(str, map(type, errors.values()))) == sorted(map(str, expected.values()))
    assert not ordered or {at: type(each) for at, each in errors.items()} == expected
    [death] = (each for each in errors.values() if isinstance(each, BrokenProcessPool))
    assert death.index == 50 and "item 50" in str(death)


class Counted:
    def __init__(self):
        self.pickled = 0

    def __reduce__(self):
        self.pickled += 1
        return int, ()


def test_each_item_is_pickled_once_though_its_chunk_is_cut_and_a_worker_dies():
    def work(number, _):
        return die() if number == 700 else time.sleep(0.08) if number == 300 else None

    items = [Counted() for _ in range(1000)]
    with forked_pool(2) as pool:
        results = list(pool.map(work, range(1000), items, return_exceptions=True))
    assert (results.count(None), {each.pickled for each in items}) == (999, {1})


def test_items_and_results_share_only_what_cannot_change():
    class Row:
        def __init__(self, *fields):
            self.fields = fields

    def work(row):
        row.fields[0].append(1)
        row.fields[1].calls = getattr(row.fields[1], "calls", 0) + 1
        return Row(*row.fields, bytes(30_000 * (row.fields[2] % 50 == 0)))

    kind = enum.Enum("Kind", "A")
    common = signal.SIGINT, kind.A, datetime.now(UTC), timezone(timedelta(0), "Z"), Decimal("1.0")
    notes, state = [], SimpleNamespace()
    with ProcessPool(2) as pool:
        rows = list(pool.map(work, [Row(notes, state, n, *common) for n in range(600)]))
    for number, row in enumerate(rows):
        assert type(row) is Row and row.fields[4] is kind.A
        assert repr(row.fields[:-1]) == repr(([1], SimpleNamespace(calls=1), number, *common))


def test_an_item_runs_while_its_input_waits_for_the_result_before():
    def numbers():
        for number in range(50):
            yield number
            assert runs.wait_at_least(number + 1, PATIENCE)

    runs = Counter()
    with forked_pool(2) as pool:
        assert list(pool.map(lambda _: runs.increment(), numbers())) == list(range(1, 51))


def test_reading_stops_at_the_bound_on_bytes_though_small_items_came_first(monkeypatch):
    def items():
        yield from range(20_000)
        yield from (bytes(1 << 20) for _ in large)

    monkeypatch.setattr(map_input, "_MOST_BYTES", 1 << 20)
    large, go = iter(range(500)), AbortFlag()
    with forked_pool() as pool:
        with pytest.raises(TimeoutError, match="room"):
            pool.map(lambda item: type(item) is int or go.wait(), items(), timeout=0.5)
        go.set()
    assert next(large) < 250


def test_a_repeated_string_travels_once_in_a_chunk():
    with forked_pool() as pool:
        ids = pool.map(
            lambda text, _: kept.append(text) or id(text), ["a" * 999] * 9, range(9), chunksize=9
        )
        assert len(set(ids)) == 1


kept = []
