"""AtomicDict's `lock`, `modify` and `get_or_compute`."""

import asyncio
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from support import PATIENCE, die

from atomics import Aborted, AbortFlag, AtomicDict, Barrier, Counter


@pytest.fixture
def d():
    with AtomicDict() as shared:
        yield shared


def test_a_lock_is_apart_from_the_value_and_needs_no_room_of_the_entries():
    d = AtomicDict(1024)
    with pytest.raises(OSError):
        for key in range(100):
            d.set(key, 0)
    before = d.statistics()
    with d.lock(0) as owner_died, d.lock("missing"):
        assert owner_died is False and d.statistics() == before and "missing" not in d
        d.clear()
        with ThreadPoolExecutor(1) as threads, pytest.raises(TimeoutError, match="key False"):
            threads.submit(d.lock(False, timeout=0).__enter__).result()


def test_thousands_of_keys_are_held_at_once_and_none_waits_for_another(d, processes):
    def look():
        for key in range(6000):
            try:
                with d.lock(key, timeout=0):
                    assert key % 2
            except TimeoutError:
                assert not key % 2

    with ExitStack() as held:
        for key in range(0, 6000, 2):
            held.enter_context(d.lock(key, timeout=0))
        processes.join(processes.start(look))


def test_exactly_one_of_those_who_try_at_once_gets_it(d, processes):
    start, winners = Barrier(3), Counter()

    def race():
        for key in range(500):
            start.wait()
            with ExitStack() as held:
                try:
                    held.enter_context(d.lock(key, timeout=0))
                    winners.increment()
                except TimeoutError:
                    pass
                start.wait()

    processes.join(*[processes.start(race) for _ in range(3)])
    assert winners == 500


def test_the_next_waiter_gets_a_dead_holders_lock_and_alone_is_told(d, processes):
    holding = AbortFlag()

    def hold():
        with d.lock("a"):
            holding.set()
            signal.pause()

    def wait():
        with d.lock("a") as owner_died:
            return owner_died

    holder = processes.start(hold)
    holding.wait()
    with ThreadPoolExecutor(3) as threads:
        waits = [threads.submit(wait) for _ in range(3)]
        time.sleep(0.05)
        assert not any(each.done() for each in waits)
        processes.kill(holder)
    assert sorted(each.result() for each in waits) == [False, False, True]


def test_threads_may_share_one_block(d):
    block, total = d.lock("a"), [0]

    def add(_):
        with block:
            seen = total[0]
            time.sleep(0.0001)
            total[0] = seen + 1

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(200)))
    assert total == [200]


def test_taking_it_again_raises_through_any_handle_and_in_either_way(d):
    other = pickle.loads(pickle.dumps(d))

    async def again():
        with pytest.raises(RuntimeError, match="already holds the lock of key 'a'"):
            async with other.lock_async("a"):
                pass
        with pytest.raises(RuntimeError, match="already holds"), other.lock("a", timeout=1):
            pass

    async def block_the_thread():
        with pytest.raises(RuntimeError, match="another task of this thread"), d.lock("a"):
            pass

    async def in_a_task():
        with d.lock("a"):
            await again()
        async with d.lock_async("a"):
            await again()
            await asyncio.create_task(block_the_thread())

    with d.lock("a"):
        asyncio.run(again())
    asyncio.run(in_a_task())


def test_a_forked_child_cannot_release_its_parents_lock(d, processes):
    def child():
        with pytest.raises(RuntimeError, match="does not hold"):
            block.__exit__(None, None, None)
        with pytest.raises(TimeoutError), d.lock("a", timeout=0):
            pass

    block = d.lock("a")
    with block:
        processes.join(processes.start(child))


def test_a_block_that_a_child_has_inherited_does_not_release_the_childs_own(d, processes):
    def child():
        with d.lock("a"):
            with pytest.raises(RuntimeError, match="does not hold"):
                block.__exit__(None, None, None)
            with pytest.raises(RuntimeError, match="already holds"), d.lock("a"):
                pass

    block = d.lock("a")
    with block:
        processes.start(child)
    processes.join()


def test_a_block_is_left_although_its_handle_has_been_closed(d):
    other = pickle.loads(pickle.dumps(d))
    with other.lock("a"):
        other.close()
    with d.lock("a", timeout=0), pytest.raises(ValueError, match="closed"), other.lock("b"):
        pass


def test_modify_keeps_the_expiry_and_only_a_missing_key_takes_the_default_and_the_ttl(d):
    with pytest.raises(KeyError, match="'a'"):
        d.modify("a", pytest.fail)
    assert d.modify("a", lambda old: [*old, 1], default=[], ttl=100) == [1]
    assert d.modify("a", lambda old: [*old, 2], default=[], ttl=9000) == d["a"] == [1, 2]
    assert 50 < d.time_left("a") <= 100


def test_modify_gives_fn_a_copy_of_the_default(d):
    empty = {"cart": []}
    for key in "ab":
        d.modify(key, lambda old, key=key: old["cart"].append(key) or old, empty)
    assert d == {"a": {"cart": ["a"]}, "b": {"cart": ["b"]}}


def test_a_modify_that_is_always_overtaken_ends_at_its_timeout_or_abort(d):
    def overtaken(old):
        return d.increment("a") == 50 and flag.set()

    flag = AbortFlag()
    for call in d.modify, lambda *given, **options: asyncio.run(d.modify_async(*given, **options)):
        d.set("a", 0)
        with pytest.raises(Aborted):
            call("a", overtaken, abort=(flag := AbortFlag()))
        with pytest.raises(TimeoutError, match="kept changing"):
            call("a", overtaken, timeout=0.01)


class Plain:
    pass


@pytest.mark.parametrize(
    "value", [float("nan"), {Plain(), Plain()}, np.arange(9999), None, "", 2**70], ids=type
)
def test_modify_takes_one_try_on_any_value(d, value):
    d.set("a", value)
    seen = []
    d.modify("a", lambda old: seen.append(old))
    assert [type(old) for old in seen] == [type(value)] and d["a"] is None


def test_modify_runs_again_after_any_write_and_never_stores_a_stale_result(d):
    writes = [lambda: d.set("a", 10), lambda: d.increment("a"), lambda: d.pop("a")]
    writes += [lambda: d.modify("a", abs, -20), lambda: d.modify("a", lambda old: old * 2)]
    seen = []

    def add_one(old):
        seen.append(old)
        writes and writes.pop(0)()
        return old + 1

    d.set("a", 0)
    assert d.modify("a", add_one, default=-1) == 41 and seen == [0, 10, 11, -1, 20, 40]


def test_processes_append_to_one_list_and_none_is_starved(d, processes):
    def append(index, seconds):
        for number in range(100):
            d.modify("a", lambda old, n=number: time.sleep(seconds) or [*old, (index, n)], [])

    def hurry():
        while not over:
            d.modify("a", lambda old: [*old[1:], *old[:1]], [])

    over = AbortFlag()
    processes.start(hurry)
    processes.join(*[processes.start(append, index, index / 1000) for index in range(3)])
    over.set()
    processes.join()
    assert sorted(d["a"]) == [(index, number) for index in range(3) for number in range(100)]


def test_a_thousand_tasks_modify_and_compute_with_a_few_runs_each(d):
    runs = Counter()

    async def add_one(old=0):
        runs.increment()
        await asyncio.sleep(0)
        return old + 1

    async def main():
        computed = await asyncio.gather(
            *[d.get_or_compute_async("a", add_one) for _ in range(1000)]
        )
        assert computed == [1] * 1000 and runs == 1
        await asyncio.gather(*[d.modify_async("a", add_one) for _ in range(1000)])

    asyncio.run(main())
    assert d["a"] == 1001 and runs < 5000


def test_one_process_computes_while_the_others_wait(d, processes):
    start, runs = Barrier(4), Counter()

    def compute():
        time.sleep(0.002)
        return runs.increment(), None

    def ask():
        for key in range(50):
            start.wait()
            assert d.get_or_compute(key, compute, ttl=100) == (key + 1, None)

    processes.join(*[processes.start(ask) for _ in range(4)])
    assert runs == 50 and d.time_left(0) > 50


def test_a_function_that_fails_or_dies_changes_nothing_and_the_next_caller_tries(d, processes):
    d.set("kept", 1)
    for call, key in (d.modify, "kept"), (d.get_or_compute, "new"):
        with pytest.raises(ZeroDivisionError):
            call(key, lambda *_: 1 / 0)
        with pytest.raises(TypeError, match="pickle"):
            call(key, lambda *_: threading.Lock())
        processes.join(processes.start(call, key, lambda *_: die()), exitcode=-signal.SIGKILL)
        assert d == {"kept": 1}
    assert d.get_or_compute("new", lambda: None, timeout=PATIENCE) is None
    assert d.get_or_compute("new", pytest.fail) is None


def test_both_work_under_the_keys_lock_and_computing_a_key_from_itself_raises(d):
    with d.lock("a"):
        assert (d.get_or_compute("a", os.getpid), d.modify("a", bool)) == (os.getpid(), True)
    with pytest.raises(RuntimeError, match="would wait for itself"):
        d.get_or_compute("b", lambda: d.get_or_compute("b", int))


@pytest.mark.parametrize(
    ("options", "error"),
    [({"fn": 5}, TypeError), ({"ttl": -1}, ValueError), ({"timeout": "1"}, TypeError)],
)
def test_a_mistake_shows_before_the_function_runs_and_also_if_it_would_not(d, options, error):
    d.set("there", 1)
    for call in d.modify, d.get_or_compute:
        for key in "there", "missing":
            with pytest.raises(error, match=next(iter(options))):
                call(key, **{"fn": pytest.fail} | options)
