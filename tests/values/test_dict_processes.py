"""AtomicDict between processes and threads, some of which are stopped or killed as they write."""

import os
import signal
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import die, eventually

from atomics import AbortFlag, AtomicDict, Barrier, Counter
from atomics._dict import atomic_dict
from atomics._os.folder import own_token

MIB = 1 << 20


def contend(d, start, won, taken):
    start.wait()
    for number in range(3000):
        d.increment("count")
        d.increment("drained")
        taken.increment(d.pop("drained", 0) if number % 7 == 0 else 0)
        won.increment(d.try_increment(("limited", number // 10), limit=25))
        mine = [os.getpid(), threading.get_ident()]
        won.increment(d.setdefault(("first", number), mine) == mine)
        while not d.compare_and_set("text", seen := d["text"], str(int(seen) + 1)):
            pass


@pytest.mark.parametrize("how", ["processes", "threads"])
def test_every_call_is_atomic(processes, how):
    d, won, taken = AtomicDict(capacity_bytes=MIB), Counter(), Counter()
    d.set("text", "0")
    arguments = d, Barrier(4), won, taken
    if how == "threads":
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda _: contend(*arguments), range(4)))
    else:
        processes.join(*[processes.start(contend, *arguments) for _ in range(4)])
    assert d["count"] == int(d["text"]) == taken.value + d.get("drained", 0) == 12_000
    assert won.value == 300 * 25 + 3000


def rewrite(d, key, size, writes, over=()):
    values = [bytes([letter]) * (size - letter) for letter in range(3)]
    while not over:
        d.set(key, values[writes.increment() % 3])


def is_whole(value, size):
    return value.count(value[0]) == len(value) == size - value[0]


def test_large_values_are_read_whole_and_written_in_turn_by_busy_processes(processes):
    d, size, over = AtomicDict(capacity_bytes=4 * MIB), 3 * MIB // 2, AbortFlag()
    d.set("a", bytes(size))
    writes = [Counter() for _ in range(3)]
    for each in writes:
        processes.start(rewrite, d, "a", size, each, over)
    for _ in range(50):
        assert is_whole(d["a"], size) and len(d) == 1 and list(d) == ["a"]
    eventually(lambda: min(writes) >= 30)
    over.set()
    processes.join()


def lanes_with_room(d):
    lanes = memoryview(d._memory)[256 : 256 + 64 * 128]
    return sum(any(lists) for lists in struct.iter_unpack("24xII96x", lanes))


def stop_in_a_write(processes, d, size):
    writes = Counter()
    child = processes.start(rewrite, d, "a", size, writes)

    def caught():
        writes.wait_at_least(writes.value + 2)
        os.kill(child.pid, signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        held = sum(struct.unpack_from("16xI", d._memory, 8448 + 128 * i)[0] for i in range(64))
        in_passage = 32 * held - d.statistics().used_bytes
        return in_passage > size - 1000 or os.kill(child.pid, signal.SIGCONT)

    eventually(caught)
    return child


@pytest.fixture
def large_homes(monkeypatch):
    """All of a dict is then in its payload, with 64 zones at known places."""
    monkeypatch.setattr(atomic_dict, "HOME_BYTES", MIB)


def test_a_writer_killed_with_half_the_room_in_hand_loses_none(processes, large_homes):
    d, size = AtomicDict(capacity_bytes=63 * 16384), 500_000
    for _ in range(5):
        child = stop_in_a_write(processes, d, size)
        assert is_whole(d["a"], size) and len(d) == 1
        with ThreadPoolExecutor(1) as threads:
            waiting = threads.submit(d.set, "b", bytes(size))
            time.sleep(0.03)
            assert not waiting.done()
            processes.kill(child)
        assert is_whole(d["a"], size) and waiting.result() is None
        del d["b"]


def test_a_death_inside_pickling_or_comparing_changes_nothing(processes):
    class Fatal:
        __reduce__ = __eq__ = lambda *_: die()

    d = AtomicDict(capacity_bytes=1024)
    d.set("a", 1)
    processes.join(processes.start(d.set, "a", Fatal()), exitcode=-signal.SIGKILL)
    processes.join(processes.start(d.compare_and_set, "a", Fatal(), 5), exitcode=-signal.SIGKILL)
    assert d.increment("a") == 2


@pytest.fixture
def locked(processes):
    """A dict with the key "a", and a child that holds the locks of both its buckets."""
    d, ready = AtomicDict(capacity_bytes=1024), AbortFlag()
    d.set("a", 1)

    def hold():
        for bucket in range(2):
            struct.pack_into("Q", d._memory, 8448 + 2 * 128 + 64 * bucket, own_token())
        ready.set()
        signal.pause()

    child = processes.start(hold)
    ready.wait()
    with d, ready:
        yield d, child


def test_readers_do_not_wait_for_a_lock(locked):
    d, _ = locked
    assert (d["a"], "b" in d, len(d), list(d.items()), d.time_left("a")) == (
        1,
        False,
        1,
        [("a", 1)],
        None,
    )


def test_writers_wait_without_the_gil_and_go_on_when_the_holder_dies(processes, locked):
    d, holder = locked
    with ThreadPoolExecutor(2) as threads:
        calls = threads.submit(d.increment, "a"), threads.submit(d.set, "b", "text")
        time.sleep(0.05)
        assert not any(call.done() for call in calls)
        processes.kill(holder)
    assert d == {"a": 2, "b": "text"}


def test_a_signal_handler_can_use_the_dict_and_end_a_wait_with_nothing_held(processes, locked):
    d, holder = locked

    def handler(*_):
        assert d["a"] == 1
        raise KeyboardInterrupt

    def interrupt_each():
        signal.signal(signal.SIGALRM, handler)
        for call in d.increment, d.pop, lambda key: d.set(key, "text"), lambda _: d.clear():
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                call("a")
            assert not lanes_with_room(d)

    processes.join(processes.start(interrupt_each))
    processes.kill(holder)
    assert d.increment("a") == 2


def hold_zone(d, zone, token):
    struct.pack_into("Q", d._memory, 8448 + 128 * zone, token)


def test_eviction_passes_over_what_a_stopped_writer_holds(large_homes):
    d = AtomicDict(capacity_bytes=63 * 8192, evict=True)
    for key in range(20_000):
        d.set(key, key)
        if key == 9000:
            hold_zone(d, 3, own_token())
            hold_zone(d, 40, own_token())
    assert d[19_999] == 19_999 and not lanes_with_room(d)


def test_a_cache_that_is_not_full_waits_for_a_busy_writer_and_evicts_nothing(large_homes):
    d = AtomicDict(capacity_bytes=63 * 8192, evict=True)
    for zone in range(2, 64):
        hold_zone(d, zone, own_token())
    with ThreadPoolExecutor(1) as threads:
        filling = threads.submit(lambda: [d.set(key, 0) for key in range(1000)])
        eventually(lambda: len(d) > 100)
        time.sleep(0.05)
        for zone in range(2, 64):
            hold_zone(d, zone, 0)
    assert len(filling.result()) == len(d) == 1000 and d.statistics().evictions == 0


def test_writers_that_race_for_the_last_room_stay_within_the_capacity(processes):
    d, start = AtomicDict(capacity_bytes=4 * MIB), Barrier(3)

    def fill(index):
        for _ in range(30):
            start.wait()
            with pytest.raises(OSError):
                for key in range(100):
                    d.set((index, key), bytes(60_000))
            if start.wait() == 0:
                assert 4 * MIB - 61_000 < d.statistics().used_bytes <= 4 * MIB
                d.clear()

    processes.join(*[processes.start(fill, index) for index in range(3)])


def test_closing_a_handle_under_a_large_copy_in_another_thread_is_safe():
    for _ in range(10):
        d, writes = AtomicDict(capacity_bytes=4 * MIB), Counter()
        with ThreadPoolExecutor(1) as threads:
            writing = threads.submit(rewrite, d, "a", MIB, writes)
            writes.wait_at_least(3)
            d.close()
        assert "closed" in str(writing.exception())
