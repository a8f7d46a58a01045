import math
import struct

import numpy as np
import pytest
from support import PATIENCE, die, eventually, wait_until_asleep

from atomics import AbortFlag, Atomic, Counter, WaitResult

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
WAITABLE = ["int32", "uint32", "int64", "uint64"]


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_operations_return_the_previous_value(dtype):
    cell = Atomic(5, np.dtype(dtype))
    previous = [
        cell.fetch_add(3),
        cell.fetch_sub(2),
        cell.fetch_min(4),
        cell.fetch_max(9),
        cell.exchange(value=1),
        cell.compare_exchange(2, 7),
        cell.compare_exchange(expected=1, new=7),
        cell.load(),
    ]
    assert previous == [5, 8, 6, 4, 9, 1, 1, 7] and cell.dtype == dtype
    assert {type(value) for value in previous} == {float if dtype in FLOATS else int}
    assert cell.compare_and_set(0, 1) is False and cell.compare_and_set(7, 1) is True


@pytest.mark.parametrize("dtype", INTEGERS)
def test_results_wrap_but_operands_must_fit(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    cell = Atomic(most, dtype)
    assert [cell.fetch_add(1), cell.fetch_sub(1), cell.fetch_add(-1)] == [most, least, most]
    for operand in least - 1, most + 1, 2**200:
        for operation in [
            cell.store,
            cell.exchange,
            cell.fetch_xor,
            cell.fetch_min,
            lambda value: cell.compare_exchange(value, 0),
            lambda value: cell.compare_and_set(most - 1, value),
            lambda value: Atomic(value, dtype),
        ]:
            with pytest.raises(OverflowError, match=f"{operand} does not fit in {dtype}"):
                operation(operand)
    for operand in most + 1, -most - 2:
        with pytest.raises(OverflowError):
            cell.fetch_add(operand)
    assert cell.load() == most - 1


@pytest.mark.parametrize(
    ("dtype", "operand"),
    [("int64", 1.0), ("int8", "1"), ("uint32", None), ("float64", "1"), ("float32", 1j)],
)
def test_an_operand_of_the_wrong_type(dtype, operand):
    cell = Atomic(3, dtype)
    for operation in cell.store, cell.fetch_add, lambda value: Atomic(value, dtype):
        with pytest.raises(TypeError, match=type(operand).__name__):
            operation(operand)
    assert cell == 3


@pytest.mark.parametrize("dtype", ["float16", "bool", "complex64", ">i4", object, None, "nonsense"])
def test_an_unsupported_dtype(dtype):
    with pytest.raises(TypeError, match=r"atomic operations need|not understood"):
        Atomic(0, dtype)


def test_wrong_arguments():
    cell = Atomic(3)
    for call, message in [
        (cell.store, "missing its argument 'value'"),
        (lambda: cell.load(1), "at most 0"),
        (lambda: cell.store(1, value=2), "multiple values"),
        (lambda: cell.fetch_add(n=1), "unexpected keyword"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
    assert cell == 3


def test_numpy_scalars_work_as_numbers():
    cell = Atomic(np.uint8(200), np.uint64)
    cell.fetch_add(np.uint64(2**63))
    assert cell.wait(np.uint64(2**63 + 200), np.float32(0)) == "timed-out"
    assert cell.notify(np.int8(1)) == 0
    assert Atomic(np.float32(0.5), float) == 0.5


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_compare_by_bits_and_have_no_bitwise_operations(dtype):
    cell = Atomic(-0.0, dtype)
    assert not cell.compare_and_set(0.0, 1)
    assert cell.compare_and_set(-0.0, math.nan) and cell.compare_and_set(math.nan, math.inf)
    for operation in cell.fetch_and, cell.fetch_or, cell.fetch_xor:
        with pytest.raises(TypeError, match="integer dtype"):
            operation(1)
    assert cell == math.inf


def test_a_float_too_large_for_float32():
    with pytest.raises(OverflowError, match="float32"):
        Atomic(0, "float32").store(1e39)


@pytest.mark.parametrize("make", [Atomic, Counter])
def test_it_compares_formats_and_tests_by_value(make):
    cell = make(1234)
    assert cell == 1234 == cell == Counter(1234) and cell != "1234"
    assert 1233 < cell <= Atomic(1234.5, "float64") and cell and not make(0)
    assert (str(cell), f"{cell:,}", int(cell), float(cell)) == ("1234", "1,234", 1234, 1234.0)
    assert "1234" in repr(cell)
    with pytest.raises(TypeError, match="unhashable"):
        hash(cell)


def test_the_racy_spellings_are_errors():
    cell = Atomic()
    with pytest.raises(TypeError, match="fetch_add"):
        cell += 1
    with pytest.raises(AttributeError):
        cell.value = 1
    assert cell == 0


def add_by_compare_and_set(cell, amount):
    while not cell.compare_and_set(seen := cell.load(), seen + amount):
        pass


@pytest.mark.parametrize(
    ("dtype", "add"),
    [
        *[(dtype, Atomic.fetch_add) for dtype in ["uint8", "uint16", "int32", "int64", *FLOATS]],
        ("int64", add_by_compare_and_set),
    ],
)
def test_no_update_is_lost(dtype, add, processes):
    cell, ready, steps = Atomic(0, dtype), Counter(), 300_001

    def work():
        ready.increment()
        ready.wait_at_least(3, PATIENCE)
        for _ in range(steps):
            add(cell, 1)

    processes.join(*[processes.start(work) for _ in range(3)])
    assert cell == 3 * steps % 2 ** (8 * np.dtype(dtype).itemsize)


@pytest.mark.parametrize(("dtype", "code"), [("int64", "q"), ("float64", "d")])
def test_a_reader_never_sees_a_torn_value(dtype, code, processes):
    # Both halves of each value change, and they rise as integers and as floats.
    values = [struct.unpack(code, struct.pack("II", n, n + 2**30))[0] for n in range(1, 100_000)]
    cell, reading = Atomic(values[0], dtype), AbortFlag()

    def write():
        reading.wait(PATIENCE)
        for value in values:
            cell.store(value)

    writer, stored, last = processes.start(write), set(values), values[0]
    reading.set()
    while last != values[-1]:
        seen = cell.load()
        assert seen in stored and seen >= last
        last = seen
    processes.join(writer)


def test_only_a_timeout_is_false():
    assert {str(result): bool(result) for result in WaitResult} == {
        "ok": True,
        "not-equal": True,
        "timed-out": False,
    }


@pytest.mark.parametrize("dtype", WAITABLE)
def test_wait_compares_the_whole_cell(dtype):
    most = np.iinfo(dtype).max
    cell = Atomic(most, dtype)
    assert cell.wait(most >> 1) is WaitResult.NOT_EQUAL  # differs only in the top bit
    assert cell.wait(most, 0.001) is WaitResult.TIMED_OUT
    with pytest.raises(OverflowError):
        cell.wait(most + 1)


@pytest.mark.parametrize("dtype", ["int8", "uint16", *FLOATS])
def test_other_dtypes_cannot_wait(dtype):
    for call in Atomic(0, dtype).wait, Atomic(0, dtype).notify:
        with pytest.raises(TypeError, match=f"32- or 64-bit integer dtype, not {dtype}"):
            call(0)


@pytest.mark.parametrize(("count", "error"), [(-1, ValueError), (1.0, TypeError)])
def test_a_bad_count(count, error):
    with pytest.raises(error, match="count must be"):
        Atomic().notify(count)


@pytest.mark.usefixtures("no_rechecks")
@pytest.mark.parametrize("dtype", WAITABLE)
def test_notify_wakes_as_many_as_asked_and_counts_them(dtype, processes):
    start = np.iinfo(dtype).min or np.iinfo(dtype).max
    cell, woken = Atomic(start, dtype), Counter()
    for _ in range(4):
        wait_until_asleep(processes.start(lambda: woken.increment(cell.wait(start) == "ok")).pid)
    assert [cell.notify(0), cell.notify(1)] == [0, 1]
    eventually(lambda: woken == 1)
    assert cell.notify() == 3
    processes.join()
    assert (woken.value, cell.notify(2**70)) == (4, 0)


@pytest.mark.parametrize("new", [1, 1 << 40])
def test_a_waker_that_dies_before_notify_strands_no_one(new, processes):
    cell, woken = Atomic(), Counter()
    sleeper = processes.start(lambda: woken.increment(cell.wait(0) == "ok"))
    wait_until_asleep(sleeper.pid)
    processes.join(processes.start(lambda: (cell.store(new), die())), exitcode=-9)
    assert woken.wait_at_least(1, timeout=2)


@pytest.mark.usefixtures("no_rechecks")
@pytest.mark.parametrize(("dtype", "step"), [("int32", 1), ("int64", 1), ("int64", 1 << 32)])
def test_no_wake_up_is_lost_in_a_rally(dtype, step, processes):
    cell, strokes = Atomic(0, dtype), 4000

    def play(first):
        for stroke in range(first, strokes, 2):
            while (seen := cell.load()) != stroke * step:
                cell.wait(seen)
            cell.fetch_add(step)
            cell.notify()

    processes.join(processes.start(play, 0), processes.start(play, 1))
    assert cell == strokes * step
