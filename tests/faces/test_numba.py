"""Whatever starts Numba's threads runs in a program of its own: forking after that is unsafe."""

import os

import numpy as np
import pytest
from support import run_python

from atomics import AtomicArray

numba = pytest.importorskip("numba")
jitted = pytest.importorskip("atomics.numba")


@numba.njit
def exercise(array, index, value):
    jitted.store(array, index, value)
    added = jitted.fetch_add(array, index, value)
    missed = jitted.compare_exchange(array, index, 1, 2)
    swapped = jitted.compare_exchange(array, index, missed, 5)
    return added, missed, swapped, jitted.load(array, index)


@pytest.mark.parametrize(
    ("dtype", "value", "doubled"),
    [("int8", 100, -56), ("uint32", 2**31 + 3, 6), ("int64", -9, -18), ("float32", 0.75, 1.5)],
)
def test_operations_give_previous_values_and_wrap(dtype, value, doubled):
    cells = AtomicArray((2, 4), dtype)
    results = exercise(cells.unsafe_array[:, ::-2], (-1, 1), value)
    assert results == (value, doubled, doubled, 5)
    assert cells.array.tolist() == [[0, 0, 0, 0], [0, 5, 0, 0]]


def test_bad_indices_and_operands_raise_and_write_nothing():
    array = np.zeros(4, "uint8")
    for index in 4, -5, 2**62:
        with pytest.raises(IndexError):
            jitted.fetch_add(array, index, 1)
    for operate, value in (jitted.fetch_add, 256), (jitted.fetch_add, -256), (jitted.store, -1):
        with pytest.raises(OverflowError, match="uint8"):
            operate(array, 0, value)
    assert not array.any()
    jitted.fetch_add(array, 0, -1)
    assert array[0] == 255


def test_a_float_that_does_not_fit_raises_as_in_python():
    array = np.zeros(1, "float32")
    with pytest.raises(OverflowError, match="float32"):
        jitted.store(array, 0, -1e300)
    assert array[0] == 0
    jitted.store(array, 0, np.inf)
    assert array[0] == np.inf


def test_a_misaligned_element_raises():
    with pytest.raises(ValueError, match="misaligned"):
        jitted.load(np.zeros(17, "u1")[1:].view("i8"), 0)


def test_bad_types_fail_to_compile():
    array, read_only = np.zeros(2, "i8"), np.frombuffer(bytes(8), "i8")
    for arguments, cause in [
        ((read_only, 0, 1), "unsafe_array"),
        ((array, 0, 0.5), "without loss"),
        ((array, (0, 0), 1), "1 integer indices"),
        ((np.zeros(2, complex), 0, 1), "need an array of"),
    ]:
        with pytest.raises(numba.TypingError, match=cause):
            jitted.fetch_add(*arguments)
    assert jitted.load(read_only, 0) == 0


def test_parallel_loops_are_atomic_against_a_python_process():
    run_python("""
        import multiprocessing
        import numba
        from atomics import AbortFlag, AtomicArray
        from atomics.numba import compare_exchange, fetch_add, load

        cells, stop = AtomicArray(3), AbortFlag()

        def add_from_python():
            while not stop:
                for index in range(3):
                    cells.fetch_add(index, 1)

        @numba.njit(parallel=True)
        def add(array, count):
            for _ in numba.prange(count):
                fetch_add(array, 0, 1)
                seen = load(array, 1)
                while compare_exchange(array, 1, seen, seen + 1) != seen:
                    seen = load(array, 1)

        add.compile("void(int64[::1], int64)")
        rival = multiprocessing.get_context("fork").Process(target=add_from_python, daemon=True)
        rival.start()
        cells.wait(2, 0)
        add(cells.unsafe_array, 3_000_000)
        stop.set()
        rival.join()
        assert list(cells) == [cells[2] + 3_000_000] * 2 + [cells[2]], list(cells)

    """)


def test_they_stay_atomic_with_the_compiler_disabled():
    source = """
        import multiprocessing, numba, numpy as np, pytest
        from atomics import AtomicArray
        from atomics.numba import compare_exchange, fetch_add, load, store

        @numba.njit
        def count(array):
            for _ in range(10_000):
                fetch_add(array, (1, -1), 1)

        cells = AtomicArray((2, 3), "int32")
        start = multiprocessing.get_context("fork").Process
        workers = [start(target=count, args=(cells.unsafe_array,)) for _ in range(2)]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
        column = cells.unsafe_array[:, 2]
        store(column, 0, 5)
        print(compare_exchange(column, 0, 5, 6), load(cells.array, (0, 2)), load(column, 1))
        for error, arguments in [
            (IndexError, (column, 2, 1)),
            (OverflowError, (column, 0, 2**31)),
            (TypeError, (column, 0, 0.5)),
            (TypeError, (cells.array, (0, 0), 1)),
            (ValueError, (np.frombuffer(bytearray(9), "i8", offset=1), 0, 1)),
        ]:
            pytest.raises(error, fetch_add, *arguments)
    """
    assert run_python(source, env={**os.environ, "NUMBA_DISABLE_JIT": "1"}) == "5 6 20000\n"
