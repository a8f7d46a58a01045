"""What goes to workers and back: any size, arrays, shared objects, and what cannot be pickled."""

import pickle
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from kinds import KINDS, mark_all, marked, one_of_each
from pool_support import echo, fail, forked_pool, occupy
from support import PATIENCE, eventually, python_command, run_quietly, shm_files, with_own_shm

from atomics import Counter, ProcessPool, SharedArray
from atomics._pool.shared.protocol import INLINE_BYTES
from atomics._pool.shared.transfer import PIECE_BYTES, RING_BYTES


def test_every_size_around_each_limit():
    noise = np.random.default_rng(1).bytes(2 * RING_BYTES)
    limits = INLINE_BYTES, 1 << 16, PIECE_BYTES, RING_BYTES
    sizes = [0, len(noise), *(limit + step for limit in limits for step in range(-90, 10, 3))]
    with forked_pool(2) as pool:
        for size, result in zip(sizes, pool.map(echo, (noise[:n] for n in sizes)), strict=True):
            assert result == noise[:size]


@pytest.mark.parametrize("side", [4, 1000])
def test_arrays_arrive_writable_and_as_they_were_at_submit(side):
    def negate(array):
        array *= -1
        return array

    original = np.arange(side * side, dtype=">f4").reshape(side, side)
    with forked_pool() as pool:
        for view in (lambda a: a), (lambda a: a.T), (lambda a: a[::2, 1::3]):
            release, _ = occupy(pool)
            array = original.copy()
            future = pool.submit(negate, view(array))
            array.fill(0)
            release.set()
            np.testing.assert_array_equal(future.result(), -view(original))
            assert future.result().flags.writeable and future.result().dtype == original.dtype


def test_a_shared_array_goes_by_reference():
    shared = SharedArray(1 << 20, "uint8")
    with forked_pool(2) as pool:
        list(pool.map(lambda part, n: part.array.fill(n), [shared[:10], shared[10:]], [1, 2]))
    assert shared.array.sum() == 10 + 2 * ((1 << 20) - 10)


def test_shared_objects_as_initargs_arguments_and_results(start_method):
    for_initializer, for_task = one_of_each(), one_of_each()
    with ProcessPool(1, start_method, mark_all, [for_initializer]) as pool:
        pool.submit(mark_all, for_task).result()
        results = pool.submit(one_of_each).result()
        pool.submit(mark_all, results).result()
    assert marked(for_initializer) == marked(for_task) == marked(results) == set(KINDS)


@pytest.mark.parametrize("ballast", [b"", bytes(1 << 20)], ids=["small", "large"])
def test_shared_objects_outlive_their_senders_and_no_longer(ballast):
    # Not by fork: a new worker would keep whatever this process held at the time.
    with ProcessPool(1, max_tasks_per_child=2) as pool:
        before = shm_files()
        release, _ = occupy(pool)
        with Counter(7) as counter:
            future = pool.submit(lambda sent, rest: (Counter(sent.value), rest), counter, ballast)
        pool.submit(echo, (Counter(), ballast)).cancel()
        release.set()
        assert future.result()[0] == 7
        del future, release
        eventually(lambda: shm_files() <= before)


class RefusesPickling:
    def __reduce__(self):
        raise OSError("cannot go")


class RefusesUnpickling:
    def __reduce__(self):
        return fail, (OSError, "cannot come")


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


@dataclass(frozen=True)
class Frozen(Exception):
    pass


def raise_with_a_lock():
    raise KeyError(threading.Lock())


@pytest.mark.parametrize(
    ("call", "error_type", "text", "remote"),
    [
        ((echo, RefusesPickling()), OSError, "cannot go", None),
        ((echo, RefusesUnpickling()), OSError, "cannot come", "in fail"),
        ((RefusesPickling,), OSError, "cannot go", "in __reduce__"),
        ((RefusesUnpickling,), OSError, "cannot come", None),
        ((raise_with_a_lock,), pickle.PicklingError, "KeyError", "in raise_with_a_lock"),
        ((fail, NeedsTwo, "a", "b"), pickle.UnpicklingError, "NeedsTwo: ab", "in fail"),
        ((fail, Frozen), Frozen, "", "in fail"),
        ((fail, OSError, "long" * 10**5), OSError, "long" * 10**5, "in fail"),
        ((3,), TypeError, "not callable", "TypeError"),
    ],
    ids=range(9),
)
def test_what_cannot_travel_fails_only_its_own_future(call, error_type, text, remote):
    with forked_pool() as pool:
        before, future, after = pool.submit(echo, 1), pool.submit(*call), pool.submit(echo, 2)
        error = future.exception(PATIENCE)
        assert type(error) is error_type and text in str(error)
        assert remote is None or remote in str(error.__cause__)
        assert (before.result(), after.result(), pool.statistics().restarts) == (1, 2, 0)


def test_200_mb_go_there_and_back_through_64_and_an_idle_worker_holds_2():
    source = """
        import shutil, zlib, numpy, atomics
        array = numpy.arange(25_000_000)
        with atomics.ProcessPool(1) as pool:
            checksum, result = pool.submit(lambda a: (zlib.crc32(a), a), array).result()
            assert checksum == zlib.crc32(result) == zlib.crc32(array)
            print(shutil.disk_usage("/dev/shm").used)
        print(shutil.disk_usage("/dev/shm").used)
    """
    idle, after = map(int, run_quietly(with_own_shm("64m", python_command(source))).split())
    assert 0 == after < idle <= 2 << 20


def test_a_pool_too_large_for_dev_shm_says_so_and_leaves_nothing():
    source = """
        import os, atomics
        try:
            atomics.ProcessPool(8).submit(int)
        except OSError as error:
            print(error)
        print(os.listdir("/dev/shm"))
    """
    output = run_quietly(with_own_shm("1m", python_command(source)))
    assert "enlarge it" in output and output.endswith("[]\n")
