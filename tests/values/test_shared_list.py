"""What is particular to SharedList. tests/memory/ has what it shares with every kind."""

import copyreg
import datetime
import errno
import pickle
import random
import struct
import threading
import tracemalloc
from collections.abc import Sequence
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PATIENCE, python_command, run_quietly, shm_files, with_own_shm

from atomics import Corrupt, Counter, Event, ProcessPool, SharedList
from atomics._memory import names, sweep

BOUNDS = st.none() | st.integers(-12, 12) | st.sampled_from([10**30, -(10**30)])
SLICES = st.builds(slice, BOUNDS, BOUNDS, BOUNDS.filter(lambda step: step != 0))


@given(st.integers(0, 9), st.lists(SLICES, max_size=3))
def test_slices_of_slices_are_a_lists_and_travel(count, slices):
    expected = [f"item {number}" for number in range(count)]
    items = SharedList(iter(expected))
    for each in slices:
        items, expected = items[each], expected[each]
    for handle in items, pickle.loads(pickle.dumps(items)):
        assert (len(handle), [*handle], [*reversed(handle)]) == (
            len(expected), expected, expected[::-1],
        )  # fmt: skip
        assert [handle[-n - 1] for n in range(len(expected))] == expected[::-1]
        for index in len(expected), -len(expected) - 1, 10**30:
            with pytest.raises(IndexError):
                handle[index]


def test_it_is_a_sequence_whose_items_are_copies():
    plain = [{"on": datetime.date(2025, 3, 14), "tags": ["a"]}, None, b"", "é" * 70_000, 2**80]
    items = SharedList[object](plain)
    items[0]["tags"].clear()
    assert isinstance(items, Sequence) and items == plain == items[:] != plain[1:]
    assert items.index(None) == items.count(b"") == 1 and 2**80 in items and not SharedList()
    assert items[np.int64(1)] is None and random.Random(0).choice(items) in plain
    with pytest.raises(TypeError, match="integers or slices, not str"):
        items["0"]


def test_a_large_array_is_a_writable_copy():
    items = SharedList([np.ones(100_000), bytearray(100_000)])
    items[0][:] = items[1][0] = 2
    assert items[0].sum() == 100_000 and items[1] == bytearray(100_000)


@pytest.mark.parametrize("statement", ["x[0] = 1", "x[:] = []", "del x[0]", "x += [1]", "x *= 2"])
def test_changing_it_raises(statement):
    items = SharedList([0])
    with pytest.raises(TypeError, match="read-only"):
        exec(statement, {"x": items})
    assert items == [0]


@pytest.mark.parametrize(
    ("make", "why"), [(threading.Lock, "lock"), (Counter, "shared object"), (lambda: lambda: 0, "")]
)
def test_an_item_that_cannot_be_pickled_names_its_index_and_leaves_no_list(make, why, name):
    bad, before = make(), shm_files()
    with pytest.raises(Exception, match=f"^item 3 cannot be pickled: .*{why}"):
        SharedList([bytes(1 << 20)] * 3 + [bad], name=name)
    assert shm_files() == before


@pytest.mark.parametrize("number", [errno.EEXIST, errno.ENOENT, errno.EACCES, errno.ENOSPC])
def test_the_iterables_own_error_comes_out_as_it_is(number, name):
    def items():
        yield bytes(1 << 20)
        raise error

    error, before = OSError(number, "the caller's"), shm_files()
    with pytest.raises(OSError) as raised:
        SharedList(items(), name=name)
    assert raised.value is error and shm_files() == before


def test_a_name_that_exists_is_attached_without_reading_the_items(name):
    with SharedList("abc", name=name) as first, SharedList(rest := iter("xy"), name=name) as second:
        assert (first.created, second.created, second, [*rest]) == (True, False, [*"abc"], [*"xy"])


def test_a_rival_that_comes_and_goes_does_not_cost_the_items(name, monkeypatch):
    refusals = [False]
    give = names._give_name
    monkeypatch.setattr(names, "_give_name", lambda *a: refusals.pop() if refusals else give(*a))
    assert SharedList(iter("abc"), name=name) == SharedList.open(name) == [*"abc"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_nobody_opens_it_before_it_is_complete(is_killed, name, processes):
    def items():
        yield bytes(3 << 20)
        halfway.set()
        yield go.wait_at_least(1)

    halfway, go = Event(), Counter()
    before, maker = shm_files(), processes.start(lambda: SharedList(items(), name=name))
    assert halfway.wait(PATIENCE)
    sweep.sweep()
    with pytest.raises(FileNotFoundError):
        SharedList.open(name)
    if is_killed:
        maker.kill(), maker.join(), sweep.sweep()
        assert shm_files() == before
    else:
        go.increment(), processes.join(maker)
        assert SharedList.open(name) == [bytes(3 << 20), True]


def test_a_generator_is_not_gathered_in_private_memory():
    tracemalloc.start()
    items = SharedList(bytes([number]) * 100_000 for number in range(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert items[199][-1] == 199 and peak < 4 << 20


def test_a_list_that_does_not_fit_raises_and_leaves_nothing():
    source = """
        import atomics, itertools, os, pytest
        with pytest.raises(OSError, match="bytes of shared memory are wanted"):
            atomics.SharedList(itertools.repeat(bytes(1000)))
        assert len(atomics.SharedList([bytes(1000)] * 5000)) == 5000
    """
    run_quietly(with_own_shm("8m", python_command(source)))


class Loading:
    def __init__(self, action):
        self.action = action

    def __reduce__(self):
        return self.action, ()


handles = []


def close_it():
    handles.pop().close()


def test_an_item_may_close_the_list_or_raise_what_would_end_a_loop():
    handles.append(SharedList([[Loading(close_it), "rest"]]))
    assert handles[0][0] == [None, "rest"]
    with pytest.raises(IndexError, match="pop from empty list"):
        [*SharedList([1, Loading(close_it), 3])]
    with pytest.raises(IndexError, match="pop from empty list"):
        SharedList([1, Loading(close_it), 3]).index(3)
    copyreg.add_extension(__name__, "close_it", 240)
    try:
        with pytest.raises(IndexError, match="pop from empty list"):
            SharedList([Loading(close_it)])[0]
    finally:
        copyreg.remove_extension(__name__, "close_it", 240)


def test_an_iterable_may_fork():
    source = """
        import atomics, os, pytest, sys
        def items():
            yield 1
            if not os.fork():
                sys.exit()
            os.wait()
            if not os.fork():
                os.close(write), os.read(read, 1), os._exit(0)
            yield 2
        (read, write), name = os.pipe(), f"forks-{os.getpid()}"
        with atomics.SharedList(items(), name=name, persist=False) as made:
            assert made == [1, 2]
        pytest.raises(FileNotFoundError, atomics.SharedList.open, name)
        os.close(write), os.wait()
    """
    run_quietly(python_command(source))


def test_slices_go_to_a_pools_workers():
    with SharedList(range(100)) as items, ProcessPool(1) as pool:
        assert [*pool.map(sum, [items[::2], items[1::2]])] == [2450, 2500]
        assert [*pool.map(partial(pow, exp=2), items[:3])] == [0, 1, 4]


def test_the_stored_bytes_and_damage_to_them():
    whole = b"\x80\x05K\x07.\x80\x05N.".ljust(16, b"\0") + struct.pack("<4Q", 0, 5, 9, 2)
    items = SharedList([7, None])
    memory = memoryview(items._memory)
    assert bytes(memory) == whole
    for at in range(len(whole)):
        for byte in 0, 1, 3, 200, 255:
            memory[at] = byte
            try:
                assert len([*items[:]]) <= 4
            except Corrupt:
                pass
            else:
                assert byte != 255 or at == 3 or 9 <= at < 16
            memory[at] = whole[at]
