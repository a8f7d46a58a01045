"""An AtomicDict as it grows and shrinks, changes its bounds, and meets the end of its host."""

import json
import os
import pickle
import random
import signal
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from support import die, python_command, run_quietly, with_own_shm

from atomics import AbortFlag, AtomicDict, Barrier, Corrupt
from atomics._dict import parts
from atomics._memory import sweep


def paths_of(d):
    return [Path(*each) for each in d._folder().contents()]


def memory_of(d):
    return d._memory.size + sum(512 * path.stat().st_blocks for path in paths_of(d))


def another_handle(d):
    return pickle.loads(pickle.dumps(d))


@pytest.mark.parametrize("capacity", [None, 1 << 35])
def test_it_starts_small_and_stays_near_what_its_entries_need(capacity):
    d, chance = AtomicDict(capacity), random.Random(1)
    reader = another_handle(d)
    assert memory_of(d) < 256 << 10
    for key in range(60_000):
        d.set(key, key if key < 40_000 else bytes(chance.randrange(300)))
        if key > 10_000 and key % 997 == 0:
            assert memory_of(d) < 1.5 * d.statistics().used_bytes and reader[key] == d[key]
    assert sorted(reader) == [*range(60_000)] and len(reader) == 60_000


@pytest.mark.parametrize("largest", [100, 3000, 100_000])
def test_replacing_and_expiring_do_not_make_it_grow_for_ever(largest):
    d, chance, keys = AtomicDict(), random.Random(1), 2_000_000 // largest
    for number in range(max(10 * keys, 3000)):
        d.set(number % keys, bytes(chance.randrange(largest)))
        d.set(("brief", number), bytes(chance.randrange(largest)), ttl=0)
    assert memory_of(d) < 1.5 * d.statistics().used_bytes + 6 * largest


def test_a_value_may_be_larger_than_all_that_came_before():
    d, value = AtomicDict(), random.Random(1).randbytes(40 << 20)
    d.set("small", 1)
    d.set("large", value)
    assert another_handle(d) == {"small": 1, "large": value} and memory_of(d) < 1.3 * len(value)


def test_processes_that_grow_it_together_lose_nothing_and_a_listing_has_each_key_once(processes):
    d, over = AtomicDict(), AbortFlag()

    def fill(index):
        for key in range(60_000):
            d.increment((index, key))
            d.increment(("shared", key))
        over.set()

    for key in range(1000):
        d.set(key, key)
    fillers = [processes.start(fill, index) for index in range(2)]
    while not over:
        listed = list(d)
        assert len(set(listed)) == len(listed) <= len(d) and set(listed) >= set(range(1000))
    processes.join(*fillers)
    assert len(d) == 181_000 and all(d["shared", key] == 2 for key in range(60_000))


def test_clearing_gives_the_memory_back_and_other_handles_follow():
    d = AtomicDict()
    other, empty = another_handle(d), memory_of(d)
    for round_ in range(3):
        for key in range(20_000):
            d.set(key, round_)
        assert other[19_999] == round_
        (d, other)[round_ % 2].clear()
        assert memory_of(d) == empty and not d and not other and 19_999 not in other
        assert ".part" not in Path("/proc/self/maps").read_text()


def test_clearing_beside_writers_and_readers_shows_no_old_value(processes):
    d, start, over = AtomicDict(), Barrier(3), AbortFlag()

    def write(index):
        start.wait()
        for number in count():
            d.set(key := (index, number % 40), value := number.to_bytes(8) * 2000)
            assert d.get(key, value) == value
            if over.wait(number % 40 == 0 and 0.002):
                return

    for index in range(2):
        processes.start(write, index)
    start.wait()
    while d._facts().generation < 50:
        d.clear()
    over.set()
    processes.join()
    d.clear()
    assert not paths_of(d)


@pytest.mark.parametrize("step", ["mkdir", "fchmod", "link", "unlink", "fstat", "rmdir"])
def test_a_kill_while_it_grows_or_shrinks_loses_no_entry_and_no_room(step, processes):
    d = AtomicDict()
    d.set("kept", 1)

    def victim():
        sys.setprofile(lambda _, event, called: event == "c_return" and called is fatal and die())
        d.set("large", bytes(1 << 20))
        d.clear()

    fatal = getattr(os, step)
    processes.join(processes.start(victim), exitcode=-signal.SIGKILL)
    assert d == {"kept": 1} or d._facts().generation
    d.set("large", bytes(1 << 20))
    sweep.sweep()
    assert d["large"] == bytes(1 << 20) and not parts.strays(d) and memory_of(d) < 1.5 * (1 << 20)


def fill(d, numbers):
    for key in numbers:
        d.set(key, 0)


def test_a_larger_bound_serves_the_handles_that_have_stated_the_old_one(name):
    old = AtomicDict(1024, name=name)
    with pytest.raises(OSError, match="state a larger capacity_bytes"):
        fill(old, range(17))
    AtomicDict(64 * 50_000, name=name)
    fill(old, range(50_000))
    with pytest.raises(OSError, match="capacity_bytes of 3200000"):
        old.set("one more", 0)


def test_a_smaller_bound_drops_entries_only_if_the_dict_evicts(name):
    d = AtomicDict(name=name)
    fill(d, range(20_000))
    AtomicDict(64 * 1000, name=name)
    with pytest.raises(OSError):
        d.set("new", 0)
    d.set(0, "text")
    assert d.increment(1) == 1 and len(d) == 20_000
    AtomicDict(evict=True, name=name)
    d.set(-100, 0)
    assert len(d) > 19_000  # No call evicts it all.
    fill(d, range(-100, 0))
    assert 900 < len(d) <= 1000


def test_writers_that_race_stay_within_a_bound_that_has_been_lowered(name, processes):
    d, start = AtomicDict(name=name), Barrier(4)
    d.set("large", bytes(20 << 20))
    del d["large"]
    AtomicDict(4 << 20, name=name)

    def write(index):
        for _ in range(20):
            start.wait()
            with suppress(OSError):
                d.set(index, bytes(3 << 20))
            start.wait()
            assert len(d) == 1
            start.wait()
            d.pop(index, None)

    processes.join(*[processes.start(write, index) for index in range(4)])


def test_what_a_killed_process_has_allocated_serves_the_next_on_a_small_host():
    source = """
        import atomics, os
        from atomics._dict import growth
        d, extend = atomics.AtomicDict(), growth._extend
        if not os.fork():
            growth._extend = lambda *arguments: (extend(*arguments), os._exit(0))
            d.set("large", bytes(8 << 20))
        os.wait()
        d.set("large", bytes(8 << 20))
    """
    run_quietly(with_own_shm("16m", python_command(source)))


def test_a_full_dict_that_has_grown_replaces_a_value_of_a_sixty_fourth_of_it():
    d = AtomicDict(4 << 20)
    d.set("large", bytes(64 << 10))
    with pytest.raises(OSError):
        fill(d, count())
    for letter in b"abc":
        d.set("large", bytes([letter]) * 65_000)
    assert d["large"] == b"c" * 65_000 and d.statistics().used_bytes <= 4 << 20


def test_the_end_of_the_host():
    source = """
        import atomics, itertools, pytest, shutil
        dicts = [atomics.AtomicDict(evict=evict) for evict in (False, True, False, False)]
        strict, cache = dicts[:2]
        with pytest.raises(OSError, match=r"cannot grow.*/dev/shm has.*shm-size") as raised:
            for key in itertools.count():
                strict.set(key, bytes(1000))
        assert len(strict) == key > 5000 and shutil.disk_usage("/dev/shm").free > 900_000
        for key in range(1000):
            cache.set(key, bytes(1000))
        with pytest.raises(OSError, match="cannot grow"):
            cache.set("large", bytes(2_000_000))
        assert 999 in cache and 50 < len(cache) < 1000
        strict.clear()
        cache.set("large", bytes(2_000_000))
    """
    run_quietly(with_own_shm("8m", python_command(source)))


def test_a_cache_stops_evicting_as_soon_as_the_host_has_room_again():
    source = """
        import atomics, shutil
        cache = atomics.AtomicDict(4 << 20, evict=True)
        with atomics.SharedArray(shutil.disk_usage("/dev/shm").free - 20_000, "u1"):
            for key in range(5000):
                cache.set(key, key)
        assert (evictions := cache.statistics().evictions) > 3000 and len(cache) > 1000
        for key in range(5000, 10_000):
            cache.set(key, key)
        assert cache.statistics().evictions == evictions
    """
    run_quietly(with_own_shm("8m", python_command(source)))


def test_a_bound_that_the_host_can_hold_may_use_all_of_it():
    source = """
        import atomics, itertools, pytest
        d = atomics.AtomicDict(6_400_000)
        with pytest.raises(OSError, match="capacity_bytes of 6400000"):
            for key in itertools.count():
                d.set(key, 0)
    """
    run_quietly(with_own_shm("8m", python_command(source)))


def test_it_grows_and_follows_in_a_process_that_has_no_descriptor_left():
    source = """
        import atomics, contextlib, os, pickle, resource
        cache = atomics.AtomicDict(evict=True)
        reader = pickle.loads(pickle.dumps(cache))
        resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
        with contextlib.suppress(OSError):
            while True:
                os.dup(1)
        for key in range(20_000):
            cache.set(key, key)
            assert reader[key] == key
        assert len(reader) == 20_000
        os.closerange(40, 50)
    """
    run_quietly(python_command(source))


@pytest.mark.needs("proc")
def test_a_growth_that_cannot_be_mapped_leaves_the_dict_as_it_was():
    source = """
        import atomics, itertools, pytest, resource
        strict, cache = atomics.AtomicDict(), atomics.AtomicDict(1 << 30, evict=True)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (30 << 20),) * 2)
        with pytest.raises(OSError, match="cannot grow.*ulimit -v"):
            for key in itertools.count():
                strict.set(key, bytes(1000))
        for number in range(30_000):
            cache.set(number, bytes(1000))
        assert len(strict) == key and strict.pop(0) and cache.statistics().evictions
    """
    run_quietly(python_command(source))


def test_a_missing_or_short_file_raises_corrupt_and_keeps_the_folder_secret():
    d = AtomicDict()
    d.set("large", bytes(100_000))
    [path] = paths_of(d)
    for damage in lambda: os.truncate(path, 100), path.unlink:
        damage()
        with pytest.raises(Corrupt, match="damaged or gone") as raised:
            another_handle(d).get("large")
        assert path.parent.name not in str(raised.value) and not raised.value.__context__


def test_len_removes_what_has_expired_so_that_the_next_one_need_not_look():
    d = AtomicDict()
    for key in range(30_000):
        d.set(key, 0, ttl=1000 if key % 3 else None)
    for key in range(2, 30_000, 3):  # If they expired during the fill, it would grow less.
        d.set(key, 0, ttl=0.05)
    time.sleep(0.06)
    assert len(d) == 20_000 and d.statistics().used_bytes == 64 * 20_000
    before = memory_of(d)
    fill(d, range(-9000, 0))
    assert memory_of(d) == before


def test_ls_counts_its_files_as_one_object(name):
    d = AtomicDict(name=name)
    for key in range(20_000):
        d.set(key, 0, ttl=None if key % 2 else 0.05)
    time.sleep(0.06)
    listed = json.loads(run_quietly([sys.executable, "-m", "atomics", "ls", "--json"]))
    [entry] = [each for each in listed if d._id in each["segment"] or each["name"] == name]
    assert entry["state"]["entries"] == 10_000 and 0 < entry["bytes"] - memory_of(d) < 4096
